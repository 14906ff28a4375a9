"""Giving a formula another gradient than its steps imply. It costs nothing in inference."""

from collections.abc import Callable, Sequence

from opweave import dtypes
from opweave.core.tensor import Tensor, is_concrete
from opweave.core.trace import context
from opweave.primitives.gradients import CustomGradient, StopGradient


def may_need_gradient(x: Tensor) -> bool:
    """Tell whether x is a traced float in a function that will be differentiated."""
    if context.trace is None or not context.trace.is_differentiated:
        return False
    return not is_concrete(x) and dtypes.kind(x.dtype) in "fc"


def stop_gradient(x: Tensor) -> Tensor:
    return StopGradient()(x) if may_need_gradient(x) else x


def with_gradients(
    results: Sequence[Tensor], inputs: Sequence[Tensor], backward: Callable[..., Sequence[Tensor]]
) -> Sequence[Tensor]:
    """Return `results`, with `backward(*their gradients)` as the gradients of `inputs`.

    Each of those has its input's shape, or one to which that broadcasts.
    """
    if not any(map(may_need_gradient, inputs)):
        return results
    assert context.trace is not None
    with context.trace.child().active() as trace:
        graph = trace.finish(backward(*[trace.input(result.type) for result in results]))
    return CustomGradient(graph).apply(*results, *inputs)


def with_gradient(result: Tensor, x: Tensor, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """The same for one result of one input."""
    return with_gradients([result], [x], lambda grad: [backward(grad)])[0]
