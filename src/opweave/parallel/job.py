"""Running one call for each component, on threads of their own, until all end or one fails.

No thread is shared or waits for another, so jobs can nest and overlap without deadlock.
"""

import atexit
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from opweave.errors import CancelledError, OpweaveError
from opweave.runtime import cancel

# How long a cancelled job is waited for. Native code stops far sooner; Python code that waits for
# a failed component never does.
GRACE_SECONDS = 2.0
# How soon a waiting thread notices that it has itself been cancelled.
_POLL_SECONDS = 0.02


class _Current(threading.local):
    job: "Job | None" = None


_current = _Current()
_running: "set[Job]" = set()


class Job:
    """Whichever comes first decides how it ends: a failure, `cancel`, or the last result."""

    def __init__(self, call: Callable[[int], Any], names: Sequence[str]) -> None:
        self._parent, self._token = _current.job, cancel.Token()
        self._results: list[Any] = [None] * len(names)
        self._pending = set(range(len(names)))
        # Only the first entry counts. There is no lock, as a finaliser may cancel at any moment.
        self._endings: list[tuple[BaseException | None, float]] = []
        self.stopped = threading.Event()
        threads = [
            threading.Thread(
                target=self._work, args=(call, index, name), name=f"opweave-{name}", daemon=True
            )
            for index, name in enumerate(names)
        ]
        try:
            _running.add(self)
            cancel.check()  # A parent that was cancelled before the line above has missed this job.
            for thread in threads:
                thread.start()
        except BaseException:
            self.cancel()
            for index, thread in enumerate(threads):
                if thread.ident is None:
                    self._leave(index)
            raise

    def cancel(self) -> None:
        self._end(CancelledError("The parallel work was cancelled."))

    def results(self, timeout: float | None) -> list[Any]:
        """Wait, and return a result for each component or raise the first failure."""
        if _current.job is not None and _current.job._is_within(self):
            raise OpweaveError("A component cannot join the work that it is part of.")
        try:
            self._wait(time.monotonic() + (float("inf") if timeout is None else timeout))
        except BaseException:  # Ctrl-C, or this thread is a component that has been cancelled.
            self.cancel()
            self.stopped.wait(GRACE_SECONDS)
            raise
        if not self._endings:
            raise TimeoutError(f"The parallel work is still running after {timeout} s.")
        if (error := self._endings[0][0]) is not None:
            raise error
        return self._results

    def _wait(self, deadline: float) -> None:
        while not self.stopped.wait(min(_POLL_SECONDS, deadline - time.monotonic())):
            cancel.check()
            if self._endings:
                deadline = min(deadline, self._endings[0][1] + GRACE_SECONDS)
            if time.monotonic() >= deadline:
                return

    def _work(self, call: Callable[[int], Any], index: int, name: str) -> None:
        _current.job = self
        try:
            with cancel.using(self._token):
                self._results[index] = call(index)
        except BaseException as error:
            if not self._endings:
                self._end(_blamed(error, f"component {index} ({name})"))
        finally:
            self._leave(index)

    def _leave(self, index: int) -> None:
        self._pending.discard(index)
        if not self._pending:
            self._end(None)
            _running.discard(self)
            self.stopped.set()

    def _end(self, error: BaseException | None) -> None:
        if self._endings:
            return
        self._endings.append((error, time.monotonic()))
        if self._endings[0][0] is not None:
            self._token.cancel()
            for job in _running.copy():
                if job._parent is self:
                    job.cancel()

    def _is_within(self, other: "Job") -> bool:
        return self is other or (self._parent is not None and self._parent._is_within(other))


def _blamed(error: BaseException, component: str) -> BaseException:
    """Name the component, and keep the error's type and traceback."""
    if isinstance(error, OpweaveError):
        error.message = f"In {component}: {error.message}"
        error.args = (error.message,)
    else:
        error.add_note(f"Raised in {component} of a ParallelDevice.")
    return error


def _cancel_all() -> set[Job]:
    jobs = _running.copy()
    for job in jobs:
        job.cancel()
    return jobs


def _stop_all() -> None:
    deadline = time.monotonic() + GRACE_SECONDS
    for job in _cancel_all():
        job.stopped.wait(deadline - time.monotonic())


def stop_at_exit() -> None:
    """Stop all jobs before the exit handlers registered so far, such as JAX's, free their code."""
    atexit.unregister(_stop_all)
    atexit.register(_stop_all)


def _abandon_all() -> None:
    """A forked child has none of the threads, and one of them may have held an event's lock."""
    for job in _cancel_all():
        job.stopped = threading.Event()
        job.stopped.set()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_all)
