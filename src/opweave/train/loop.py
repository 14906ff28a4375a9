"""`fit`: the training loop."""

import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from opweave.core.primitive import context
from opweave.core.variable import Variable
from opweave.errors import OpweaveError
from opweave.models.model import Model
from opweave.train.arguments import expect_at_least
from opweave.train.checkpoints import Checkpoints
from opweave.train.data import Arrays, Stream, as_batch, is_arrays
from opweave.train.history import History, Means, Progress
from opweave.train.layers import Dense
from opweave.train.optimizers import Adam, Optimizer
from opweave.train.steps import Loss, Steps

Variables = Model | Dense | str | Variable | Iterable[str | Variable] | Mapping[str, Variable]


def fit(
    model: Model | Callable[[Any], Any],
    inputs: Any,
    targets: Any = None,
    loss: Loss | None = None,
    *,
    optimizer: Optimizer | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int = 0,
    frozen: Variables = (),
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    progress: bool = True,
    variables: Variables | None = None,
    validation: Any = None,
    metrics: Mapping[str, Loss] | Iterable[Loss] = (),
    steps_per_epoch: int | None = None,
) -> History:
    """Train a model or a function to lower `loss(outputs, targets)`; return each epoch's mean loss.

    `inputs` and `targets` hold all the examples. Or `inputs` alone is an iterable of batches
    `(inputs, targets)`, or a function that returns one. `validation` is such a pair, or batches.
    It trains the `variables`, by default all that the model reads, except those `frozen`; both may
    be names or shell patterns. `metrics` are functions like the loss. `checkpoint` is a folder to
    resume from, and to save to every `checkpoint_every` steps, or else epoch, and on any exit.
    """
    optimizer = Adam() if optimizer is None else optimizer
    _check_arguments(model, optimizer)
    if loss is None and callable(targets):  # As in fit(model, batches, loss).
        targets, loss = None, targets
    measures = _measures(loss, metrics)
    expect_at_least(0, epochs=epochs, seed=seed)
    expect_at_least(1, batch_size=batch_size)
    if checkpoint_every is not None:
        expect_at_least(1, checkpoint_every=checkpoint_every)
    data: Arrays | Stream
    if is_arrays(inputs, targets):
        if steps_per_epoch is not None:
            raise OpweaveError("steps_per_epoch goes with an iterable of batches, not with arrays.")
        data = Arrays(as_batch(model, inputs, targets), batch_size, seed if shuffle else None)
        settings = {
            "examples": data.count,
            "batch_size": batch_size,
            "shuffle": shuffle,
            "seed": seed,
        }
    else:
        data = Stream(model, inputs, "inputs", epochs, steps_per_epoch)
        settings = {"steps_per_epoch": steps_per_epoch or 0}
    held_out = _validation_data(model, validation, batch_size, epochs)
    steps = Steps(model, measures, optimizer, data.sample)
    steps.choose(variables, frozen)

    done, store = Progress(), None
    if checkpoint is not None:
        state = {f"model/{name}": variable for name, variable in steps.variables.items()}
        state |= {f"optimizer/{k}": slot for k, slot in optimizer.state(steps.trained).items()}
        store = Checkpoints(Path(checkpoint), state, settings)
        if saved := store.restore():
            done = Progress.from_arrays(saved, settings)
        else:
            store.save(done.to_arrays())  # A folder that cannot be written shows before any work.

    is_saved = True
    with _progress_bar(progress) as bar, _interrupts_deferred() as interrupted:
        total = data.steps_per_epoch and epochs * data.steps_per_epoch
        task = bar.add_task("Compiling", total=total, completed=done.steps)
        try:
            for has_ended in _advance(steps, data, held_out, done, epochs):
                is_saved = False
                if has_ended and progress:
                    bar.console.out(_report(len(done.epochs), done.epochs[-1]), highlight=False)
                elif not has_ended:
                    text = _report(len(done.epochs) + 1, done.current.result())
                    bar.update(task, advance=1, description=text)
                if interrupted.is_set():
                    break
                is_due = done.steps % checkpoint_every == 0 if checkpoint_every else has_ended
                if store and is_due:
                    store.save(done.to_arrays())
                    is_saved = True
        except KeyboardInterrupt:
            store = None  # It was not deferred, so it may have cut a step in two.
            raise
        finally:
            if store and not is_saved:
                store.save(done.to_arrays())
    return done.history()


def _advance(
    steps: Steps,
    data: Arrays | Stream,
    held_out: Arrays | Stream | None,
    done: Progress,
    epochs: int,
) -> Iterator[bool]:
    """Yield wherever the run can be saved: False after a step, and True after an epoch."""
    for epoch in range(len(done.epochs), epochs):
        for batch in data.epoch(epoch, done.steps_in_epoch):
            # A short last batch gets its own code, so no result depends on which size came first.
            key = batch.size if isinstance(data, Arrays) else None
            done.add(batch.size, steps.train(batch, key))
            yield False
        means = Means()
        for batch in held_out.epoch(0) if held_out else ():
            means.add(batch.size, steps.measure(batch))
        done.end_epoch(means.result())
        yield True


def _validation_data(
    model: object, given: Any, batch_size: int, epochs: int
) -> Arrays | Stream | None:
    is_list_of_arrays = isinstance(given, list) and given and is_arrays(given[0], None)
    if (isinstance(given, tuple) or is_list_of_arrays) and len(given) == 2:
        return Arrays(as_batch(model, *given), batch_size, None)
    return None if given is None else Stream(model, given, "validation", epochs)


def _measures(loss: Any, metrics: Any) -> dict[str, Loss]:
    if not isinstance(metrics, Mapping):
        listed = (
            metrics if isinstance(metrics, Iterable) and not isinstance(metrics, str) else [metrics]
        )
        pairs = [(getattr(metric, "__name__", "metric"), metric) for metric in listed]
    else:
        pairs = [(str(name), metric) for name, metric in metrics.items()]
    measures: dict[str, Loss] = {}
    for name, measure in [("loss", loss), *pairs]:
        if not callable(measure):
            raise OpweaveError(
                f"{name} must be a function of outputs and targets, not {measure!r:.60}."
            )
        if name in measures:
            raise OpweaveError(f"Two measures are called {name!r}. Name the metrics in a dict.")
        measures[name] = measure
    return measures


def _check_arguments(model: object, optimizer: object) -> None:
    if context.trace is not None:
        raise OpweaveError("fit compiles its own steps, so it cannot run in a traced function.")
    if not callable(model):
        raise OpweaveError(f"fit needs a model from ow.load or a function, not {model!r:.60}.")
    if not isinstance(optimizer, Optimizer):
        raise OpweaveError(f"optimizer must be one such as ow.train.Adam(), not {optimizer!r:.60}.")


def _report(epoch: int, means: Mapping[str, float]) -> str:
    return ", ".join([f"Epoch {epoch}", *(f"{name} {mean:.4g}" for name, mean in means.items())])


def _progress_bar(is_shown: bool) -> bars.Progress:
    columns = *bars.Progress.get_default_columns(), bars.MofNCompleteColumn()
    console = Console(stderr=True)
    return bars.Progress(*columns, console=console, disable=not is_shown, redirect_stdout=False)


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
