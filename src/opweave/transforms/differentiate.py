"""`ow.grad` and its kin, over nested arguments and results."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import optree

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor, Traced
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.primitives.shape import Reshape
from opweave.transforms.closure import close_over
from opweave.transforms.flow import active_values
from opweave.transforms.gradient_sums import GradientSums
from opweave.transforms.peeking import PeekingTrace
from opweave.transforms.tape import Tape
from opweave.transforms.trees import flatten, flatten_like

Function = Callable[..., Any]


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """Return a function that gives the gradient of a real scalar by the arguments at `argnums`.

    With `has_aux`, `function` returns `(scalar, aux)`, and the new one `(gradient, aux)`.
    """
    both = value_and_grad(function, argnums, has_aux)

    @functools.wraps(function, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, grads = both(*args, **kwargs)
        return (grads, value[1]) if has_aux else grads

    return gradient


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Function:
    """Like `grad`, but the new function gives `(what function returns, gradient)`."""
    numbers = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not callable(function):
        raise OpweaveError(f"Only a function has a gradient, not {function!r:.60}.")
    if not all(isinstance(number, int) for number in numbers):
        raise OpweaveError(f"argnums must be an integer or a sequence of them, not {argnums!r}.")

    @functools.wraps(function, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        indices = _places(numbers, len(args))

        def of_chosen(*chosen: Any) -> Any:
            given = dict(zip(indices, chosen, strict=True))
            return function(*[given.get(index, x) for index, x in enumerate(args)], **kwargs)

        value, pullback, *aux = vjp(of_chosen, *[args[index] for index in indices], has_aux=has_aux)
        grads = pullback(_unit_like(value))
        return (value, *aux) if has_aux else value, grads[0] if isinstance(argnums, int) else grads

    return value_and_gradient


def _places(numbers: Sequence[int], count: int) -> list[int]:
    if not all(-count <= number < count for number in numbers):
        raise OpweaveError(f"argnums is {numbers}, but the call has {count} positional arguments.")
    indices = [number % count for number in numbers]
    if len(set(indices)) < len(indices):
        raise OpweaveError(f"argnums {numbers} names an argument twice.")
    return indices


def _unit_like(value: Any) -> Tensor:
    if not isinstance(value, Tensor) or value.ndim:
        got = value.type if isinstance(value, Tensor) else f"a {type(value).__name__}"
        raise ShapeError(
            f"A gradient needs a function that returns a scalar, not {got}. "
            "Sum the result, return the rest with has_aux=True, or use ow.vjp."
        )
    if dtypes.kind(value.dtype) != "f":
        raise DTypeError(f"A gradient needs a function that returns a float, not {value.type}.")
    return ops.full((), 1, dtype=value.dtype)


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """Return `function(*primals)`, its pullback, and with `has_aux` the second part of its result.

    The pullback takes a gradient for the result, and returns a tuple of one for each primal.
    """
    inputs, nesting = flatten(primals)
    for x in inputs:
        if dtypes.kind(x.dtype) not in "fc":
            raise DTypeError(f"There is no gradient by {x.type}; the argument must hold floats.")
    seen: dict[str, Any] = {}

    def flat_function(*tensors: Tensor) -> list[Tensor]:
        result = function(*nesting.unflatten(tensors))
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise OpweaveError("With has_aux=True the function must return a pair (result, aux).")
        result, seen["aux"] = result if has_aux else (result, None)
        outputs, seen["nesting"] = flatten(result)
        return outputs + [x for x in optree.tree_leaves(seen["aux"]) if isinstance(x, Traced)]

    closure = close_over(flat_function, [x.type for x in inputs], PeekingTrace(inputs), inputs)
    inputs = closure.placed(inputs)
    graph, count = closure.graph, seen["nesting"].num_leaves
    tape = Tape(closure.captured, active_values(graph, graph.outputs[:count])).enter(graph, inputs)
    tape.run(graph.nodes)
    closure.assign(tape.fetch(closure.assigned))
    results = closure.placed(tape.fetch(closure.results))
    outputs, rest = results[:count], iter(results[count:])

    def pullback(cotangent: Any) -> Any:
        sums = GradientSums()
        tape.pull(graph, flatten_like(cotangent, outputs, seen["nesting"], "The cotangent"), sums)
        return nesting.unflatten(closure.placed(tape.take(graph.inputs, sums)))

    aux = optree.tree_map(lambda x: next(rest) if isinstance(x, Traced) else x, seen["aux"])
    return seen["nesting"].unflatten(outputs), pullback, *([aux] if has_aux else [])


def stop_gradient(x: Any) -> Any:
    """Return a tensor, or nested tensors, as constants through which no gradient flows."""
    tensors, nesting = flatten(x)
    return nesting.unflatten(map(ops.stop_gradient, tensors))


def custom_gradient(function: Function) -> Function:
    """Decorate a function that returns `(result, backward)`, so that it returns the result.

    `backward` takes the result's gradient. It returns the gradient of the only positional argument,
    or a tuple with one for each, where None stands for zeros. Keyword arguments get no gradient.
    """

    @functools.wraps(function, updated=())
    def customised(*args: Any, **kwargs: Any) -> Any:
        inputs, nesting = flatten(args)
        # An argument gets a value of its own, to tell it from the same tensor seen from outside.
        inputs = [Reshape(x.type.shape)(x) if ops.may_need_gradient(x) else x for x in inputs]
        arguments: Any = nesting.unflatten(inputs)
        pair = function(*arguments, **kwargs)
        if not (isinstance(pair, tuple) and len(pair) == 2 and callable(pair[1])):
            raise OpweaveError("A function with a custom gradient must return (result, backward).")
        outputs, result_nesting = flatten(pair[0])

        def backward(*grads: Tensor) -> list[Tensor]:
            given = pair[1](result_nesting.unflatten(grads))
            given = tuple(given) if len(args) > 1 and isinstance(given, list) else given
            given = (given,) if len(args) == 1 else given
            return flatten_like(given, inputs, nesting, "The custom gradient")

        return result_nesting.unflatten(ops.with_gradients(outputs, inputs, backward))

    return customised
