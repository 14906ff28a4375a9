"""Training mode, in which dropout drops and batch normalisation uses the batch's statistics."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from opweave.core.primitive import context
from opweave.errors import OpweaveError

is_training: ContextVar[bool] = ContextVar("is_training", default=False)


@contextmanager
def training(enabled: bool = True) -> Iterator[None]:
    """Call Keras models and `Dropout` in training mode, or not, in a step of your own.

    It goes inside the function that `ow.function` or `ow.grad` traces. `fit` sets it itself.
    """
    # Set around a compiled function, the mode would be built into its program for good.
    if enabled and context.trace is None:
        raise OpweaveError(
            "Put ow.train.training() inside the function that ow.function or ow.grad traces."
        )
    token = is_training.set(enabled)
    try:
        yield
    finally:
        is_training.reset(token)
