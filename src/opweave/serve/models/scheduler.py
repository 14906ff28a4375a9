"""Running requests on worker threads, alone or in batches, and stopping those nobody waits for."""

import asyncio
import itertools
import queue
import threading
import time
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from opweave import config
from opweave.runtime import cancel, pool
from opweave.serve.models.metrics import Metrics
from opweave.serve.models.settings import Batching
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import OverloadedError


@dataclass(slots=True, eq=False)
class _Job:
    inputs: Arrays | None  # None once it is abandoned.
    rows: int
    future: asyncio.Future[Arrays] | None  # None once it is settled.
    token: cancel.Token = field(default_factory=cancel.Token)
    started: float = 0
    ended: float = 0


@dataclass(slots=True, eq=False)
class _Batch:
    """Jobs may join one that has a `key` until a worker takes it."""

    signature: Signature
    jobs: list[_Job]
    key: Hashable = None
    rows: int = 0
    abandoned: int = 0
    timer: asyncio.TimerHandle | None = None
    token: cancel.Token | None = None


class Scheduler:
    """Its public methods belong to the thread of the event loop."""

    def __init__(self, batching: Batching | None, metrics: Metrics) -> None:
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()
        self._ready: queue.SimpleQueue[_Batch | None] = queue.SimpleQueue()
        self._lock = threading.Lock()  # Guards the two below.
        self._open: dict[Hashable, _Batch] = {}
        self._waiting: Counter[Signature] = Counter()
        self._unfinished = 0
        # With two, one long request does not hold up all others.
        count = (batching and batching.threads) or max(2, config.thread_count())
        self._workers = [
            threading.Thread(target=self._work, name="opweave-requests")
            for _ in range(min(count, config.MAX_THREADS))
        ]
        for worker in self._workers:
            worker.start()

    def close(self) -> None:
        for _ in self._workers:
            self._ready.put(None)
        for worker in self._workers:
            worker.join()

    async def run(self, signature: Signature, inputs: Arrays, model: str, method: str) -> Arrays:
        """Return the outputs. Cancelling the task that awaits this stops the work."""
        limits, arrived = signature.batching, time.perf_counter()
        rows = _joinable_rows(signature, inputs) if limits else 0
        job = _Job(inputs, rows, self._loop.create_future())
        if limits and 0 < rows < limits.max_rows:
            batch = self._join(signature, inputs, job, limits)
        else:
            batch = _Batch(signature, [job])
            self._ready.put(batch)
        self._unfinished += 1
        try:
            assert job.future is not None
            outputs = await job.future
            waited = job.started - arrived if batch.key else None
            self._metrics.record_run(model, method, waited, job.ended - job.started)
            return outputs
        except asyncio.CancelledError:
            job.inputs = None
            job.token.cancel()
            batch.abandoned += 1
            if batch.token and batch.abandoned == len(batch.jobs):
                self._close(batch)
                self._release(batch)
                batch.token.cancel()
            raise
        finally:
            self._unfinished -= 1

    def _join(self, signature: Signature, inputs: Arrays, job: _Job, limits: Batching) -> _Batch:
        key = signature, *(inputs[name].shape[1:] for name in signature.inputs)
        with self._lock:
            batch = self._open.get(key)
            if batch is None or batch.rows + job.rows > limits.max_rows:
                if batch is not None:
                    self._release(batch)
                if self._waiting[signature] >= limits.max_waiting_batches:
                    raise OverloadedError("The queue of batches is full. Try again later.")
                self._waiting[signature] += 1
                batch = self._open[key] = _Batch(signature, [], key, token=cancel.Token())
                batch.timer = self._loop.call_later(limits.wait_seconds, self._release, batch)
            batch.jobs.append(job)
            batch.rows += job.rows
        if batch.rows == limits.max_rows:
            self._release(batch)
        return batch

    def _release(self, batch: _Batch) -> None:
        """Stop waiting for more requests, and queue the batch, unless that is done already."""
        if batch.timer:
            batch.timer.cancel()
            batch.timer = None
            self._ready.put(batch)

    def _close(self, batch: _Batch) -> None:
        with self._lock:
            if self._open.get(batch.key) is batch:
                del self._open[batch.key]

    def _work(self) -> None:
        while batch := self._ready.get():
            if batch.key:
                self._close(batch)
                with self._lock:
                    self._waiting -= Counter([batch.signature])
            # With a request for each worker, the pool's spinning would only take time from them.
            pool.work_alone(self._unfinished - len(batch.jobs) >= len(self._workers) - 1)
            self._run_batch(batch)
            del batch  # An idle worker must not keep an unloaded version alive.

    def _run_batch(self, batch: _Batch) -> None:
        live = {job: inputs for job in batch.jobs if (inputs := job.inputs) is not None}
        if len(live) > 1 and self._run_joined(batch, live):
            return
        for job, inputs in live.items():
            job.started = time.perf_counter()
            try:
                with cancel.using(job.token):
                    outputs = batch.signature.run(inputs)
            except Exception as error:
                self._loop.call_soon_threadsafe(_settle, job, error)
            else:
                job.ended = time.perf_counter()
                self._loop.call_soon_threadsafe(_settle, job, outputs)

    def _run_joined(self, batch: _Batch, live: dict[_Job, Arrays]) -> bool:
        """Return False if it fails; running each job alone then shows whose fault that is."""
        assert batch.token is not None
        started = time.perf_counter()
        try:
            joined = {
                name: np.concatenate([inputs[name] for inputs in live.values()])
                for name in batch.signature.inputs
            }
            with cancel.using(batch.token):
                outputs = batch.signature.run(joined)
        except Exception:
            return False
        self._metrics.batch_requests.observe(len(live))
        for job, stop in zip(live, itertools.accumulate(job.rows for job in live), strict=True):
            job.started, job.ended = started, time.perf_counter()
            own = {name: array[stop - job.rows : stop] for name, array in outputs.items()}
            self._loop.call_soon_threadsafe(_settle, job, own)
        return True


def _joinable_rows(signature: Signature, inputs: Arrays) -> int:
    """Return the number of rows, or 0 if the proof that rows do not mix says nothing of these."""
    if signature.traits.why_not_batched or len(inputs) != len(signature.inputs):
        return 0
    if signature.misfits(inputs) or not all(array.size for array in inputs.values()):
        return 0
    counts = {len(array) for array in inputs.values()}
    return counts.pop() if len(counts) == 1 else 0


def _settle(job: _Job, outcome: Arrays | Exception) -> None:
    # A traceback leads to the job. Were that a cycle, large inputs would wait for the collector.
    future, job.future = job.future, None
    if future is None or future.cancelled():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)
