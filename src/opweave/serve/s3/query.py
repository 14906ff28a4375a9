"""SelectObjectContent: running a query on worker threads and streaming its events."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, closing
from typing import BinaryIO

from starlette.types import Receive, Send

from opweave.models.model import Model
from opweave.runtime import cancel
from opweave.serve.s3 import events, select_request
from opweave.serve.s3.faults import as_s3_error
from opweave.sql.request import Chunk
from opweave.sql.response import respond

KEEP_ALIVE_SECONDS = 1.0
# A step gathers output for this long, so that a short query crosses threads only once, and then
# gives up its thread, so that long queries take turns.
_STEP_SECONDS = 0.25


class Query:
    """`start`, `step` and `close` block. `stop` does not, and may come from any thread."""

    def __init__(
        self, body: bytes, open_object: Callable[[], BinaryIO], models: Mapping[str, Model]
    ) -> None:
        self._body, self._open_object, self._models = body, open_object, models
        self._stopped, self._token = threading.Event(), cancel.Token()
        self._lock, self._resources = threading.Lock(), ExitStack()
        self._chunks: Iterator[Chunk] = iter(())
        self._latest = Chunk(b"", 0, 0, 0)
        self._delimiter, self._wants_progress = b"", False
        self.finished = False

    def start(self) -> None:
        with self._lock, cancel.using(self._token):
            request, self._wants_progress = select_request.parse(self._body)
            self._delimiter = request.output.record_delimiter.encode()
            file = self._resources.enter_context(self._open_object())
            chunks = respond(request, file, self._models, self._stopped)
            self._chunks = self._resources.enter_context(closing(chunks))

    def step(self) -> bytes:
        """Return the next messages, perhaps none. A failure is the last message."""
        messages: list[bytes] = []
        try:
            with self._lock, cancel.using(self._token):
                self._gather(messages)
        except Exception as error:
            messages.append(events.failure(as_s3_error(error)))
            self.finished = True
        return b"".join(messages)

    def _gather(self, messages: list[bytes]) -> None:
        deadline, size = time.monotonic() + _STEP_SECONDS, 0
        for chunk in self._chunks:
            self._latest = chunk
            messages += events.records(chunk.payload, self._delimiter)
            size += len(chunk.payload)
            if size >= events.MAX_PAYLOAD or time.monotonic() > deadline:
                break
        else:
            self.finished = True
        if self._wants_progress:
            messages.append(events.counts("Progress", self._latest))
        if self.finished:
            messages += [events.counts("Stats", self._latest), events.END]

    def stop(self) -> None:
        self._stopped.set()
        self._token.cancel()

    def close(self) -> None:
        with self._lock:
            self._resources.close()


async def stream(query: Query, workers: Executor, receive: Receive, send: Send) -> None:
    """Answer with the query's events, or raise, with nothing sent, if it cannot start."""
    loop = asyncio.get_running_loop()
    # The body has been read, so the only message left to receive is the client's hanging up.
    hang_up = asyncio.ensure_future(receive())
    hang_up.add_done_callback(lambda _: query.stop())

    async def write(data: bytes, *, more: bool = True) -> None:
        await send({"type": "http.response.body", "body": data, "more_body": more})

    try:
        await loop.run_in_executor(workers, query.start)
        headers = [(b"content-type", b"application/octet-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while not query.finished:
            step = loop.run_in_executor(workers, query.step)
            while not (await asyncio.wait([step], timeout=KEEP_ALIVE_SECONDS))[0]:
                await write(events.KEEP_ALIVE)
            await write(step.result() or events.KEEP_ALIVE, more=not query.finished)
    finally:
        query.stop()
        hang_up.cancel()
        workers.submit(query.close)
