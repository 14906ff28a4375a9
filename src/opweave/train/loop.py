"""`fit`: the training loop."""

import fnmatch
import functools
import numbers
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from opweave import dtypes
from opweave import operations as ops
from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.errors import OpweaveError, suggest
from opweave.execution.function import function
from opweave.models.model import Model
from opweave.train.checkpoints import Checkpoints
from opweave.train.examples import Examples
from opweave.train.optimizers import Adam, Optimizer
from opweave.transforms.differentiate import value_and_grad

Loss = Callable[[dict[str, Any], Any], Tensor]


@dataclass
class _History:
    """The steps taken, and for each epoch that they reach, the sum of its examples' losses."""

    steps: int = 0
    totals: list[float] = field(default_factory=list)

    def add(self, epoch: int, total: float) -> None:
        if epoch == len(self.totals):
            self.totals.append(0.0)
        self.totals[epoch] += total
        self.steps += 1


def fit(
    model: Model,
    inputs: Mapping[str, Any],
    targets: Any,
    loss: Loss,
    *,
    optimizer: Optimizer | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    frozen: str | Iterable[str] = (),
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    progress: bool = True,
) -> list[float]:
    """Train the model's variables to lower `loss(outputs, targets)`; return each epoch's mean loss.

    `frozen` holds names or shell patterns of variables to leave alone. `checkpoint` is a folder to
    resume from, and to save to every `checkpoint_every` steps, or else epoch, and on any exit.
    """
    optimizer = Adam() if optimizer is None else optimizer
    _check_arguments(model, loss, optimizer)
    _expect_at_least(0, epochs=epochs, seed=seed)
    _expect_at_least(1, batch_size=batch_size)
    examples = Examples(model, inputs, targets, batch_size)
    per_epoch = examples.batches_per_epoch
    interval = per_epoch if checkpoint_every is None else checkpoint_every
    _expect_at_least(1, checkpoint_every=interval)
    variables = _trained_variables(model, [frozen] if isinstance(frozen, str) else frozen)

    history, store = _History(), None
    if checkpoint is not None:
        state = {f"model/{name}": variable for name, variable in model.variables.items()}
        state |= {f"optimizer/{name}": slot for name, slot in optimizer.state(variables).items()}
        settings = {"examples": examples.count, "batch_size": batch_size}
        store = Checkpoints(Path(checkpoint), state, settings | {"shuffle": shuffle, "seed": seed})
        if saved := store.restore():
            history = _History(int(saved["steps"]), saved["totals"].tolist())
        else:
            store.save(vars(history))  # A folder that cannot be written shows before any work.

    # A short last batch gets code of its own, so that no result depends on which size came first.
    step = functools.partial(_step, model, variables, loss, optimizer)
    compiled = functools.cache(lambda size: _compiled_like(model, step))
    steps = range(history.steps, epochs * per_epoch)
    saved_steps = history.steps
    with _progress_bar(progress) as bar, _interrupts_deferred() as interrupted:
        task = bar.add_task("Compiling", total=steps.stop, completed=steps.start)
        try:
            for size, *batch in examples.batches(steps, seed if shuffle else None):
                epoch, place = divmod(history.steps, per_epoch)
                history.add(epoch, size * float(compiled(size)(*batch)))
                mean = history.totals[epoch] / (place * batch_size + size)
                bar.update(task, advance=1, description=f"Epoch {epoch + 1}, loss {mean:.4g}")
                if interrupted.is_set():
                    break
                if store and history.steps % interval == 0:
                    store.save(vars(history))
                    saved_steps = history.steps
        except KeyboardInterrupt:
            store = None  # It was not deferred, so it may have cut a step in two.
            raise
        finally:
            if store and history.steps != saved_steps:
                store.save(vars(history))
    return [total / examples.count for total in history.totals]


def _step(
    model: Model,
    variables: Mapping[str, Variable],
    loss: Loss,
    optimizer: Optimizer,
    inputs: dict[str, Any],
    targets: Any,
) -> Tensor:
    weights = {name: variable.read() for name, variable in variables.items()}
    value, gradients = value_and_grad(lambda w: loss(model.apply(w, inputs), targets))(weights)
    message = "The loss is {}, so the step was not taken. Check the data and the learning rate."
    ops.check(ops.abs(value) < np.inf, message, value)
    optimizer.update(variables, gradients)
    return value


def _compiled_like(model: Model, step: Callable[..., Tensor]) -> Callable[..., Tensor]:
    options = model.instance.options
    return function(step, backend=options.backend, strict=options.strict)


def _trained_variables(model: Model, frozen: Iterable[str]) -> dict[str, Variable]:
    variables = model.variables
    left_out = set()
    for pattern in map(str, frozen):
        names = [
            name for name in variables if name == pattern or fnmatch.fnmatchcase(name, pattern)
        ]
        if not names:
            raise OpweaveError(f"No variable matches {pattern!r}.{suggest(pattern, variables)}")
        left_out.update(names)
    trained = {
        name: variable
        for name, variable in variables.items()
        if variable.trainable and dtypes.kind(variable.dtype) == "f" and name not in left_out
    }
    if not trained:
        reason = "All its variables are frozen or not trainable" if variables else "It has none"
        raise OpweaveError(f"The model has no variable to train. {reason}.")
    return trained


def _check_arguments(model: object, loss: object, optimizer: object) -> None:
    if context.trace is not None:
        raise OpweaveError("fit compiles its own steps, so it cannot run in a traced function.")
    if not isinstance(model, Model):
        raise OpweaveError(f"fit needs a model from ow.load, not {model!r:.60}.")
    if not callable(loss):
        raise OpweaveError(f"loss must be a function of outputs and targets, not {loss!r:.60}.")
    if not isinstance(optimizer, Optimizer):
        raise OpweaveError(f"optimizer must be one such as ow.train.Adam(), not {optimizer!r:.60}.")


def _expect_at_least(least: int, **settings: Any) -> None:
    for name, value in settings.items():
        if not (isinstance(value, numbers.Integral) and least <= int(value) < 2**63):
            raise OpweaveError(f"{name} must be an integer from {least} up, not {value!r:.60}.")


def _progress_bar(is_shown: bool) -> Progress:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    console = Console(stderr=True)
    return Progress(*columns, console=console, disable=not is_shown, redirect_stdout=False)


@contextmanager
def _interrupts_deferred() -> Iterator[threading.Event]:
    """Hold the first Ctrl-C back until the end. A second one takes effect at once."""
    interrupted = threading.Event()
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield interrupted
        return

    def note(*details: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt
