"""One HTTP request and its answer, directly on ASGI: a framework would cost more than a model."""

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opweave.serve.models.service import Request
from opweave.serve.models.status import AbandonedError, RequestError

Receive: TypeAlias = Callable[[], Awaitable[Mapping[str, Any]]]
Send: TypeAlias = Callable[[Any], Awaitable[None]]

# Watching for a disconnect takes a task, which requests that end sooner than this are spared.
_WATCH_AFTER_SECONDS = 0.05
_DISCARD_SECONDS = 5


class Answer(NamedTuple):
    body: bytes
    status: int = 200
    content_type: bytes = b"application/json"
    headers: Sequence[tuple[bytes, bytes]] = ()


_EXTRA_HEADERS = {401: [(b"www-authenticate", b"Bearer")], 429: [(b"retry-after", b"1")]}


class Exchange:
    __slots__ = ("_is_unread", "_receive", "_send", "headers", "method", "path", "query")

    def __init__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        # Still quoted, since a model's name may hold "%2F".
        self.path: str = scope["raw_path"].decode("latin-1")
        self.query: bytes = scope["query_string"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self._receive, self._send = receive, send
        self._is_unread = self.method == "POST"

    async def read(self, request: Request, max_bytes: int) -> bytes:
        request.expect(int(self.headers.get(b"content-length", 0)))
        chunks, size = [], 0
        while self._is_unread:
            chunks.append(await self._next_chunk())
            size += len(chunks[-1])
            request.expect(size)
            request.hold(size)
        body = b"".join(chunks)
        if self.headers.get(b"content-encoding") == b"gzip":
            try:
                body = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(body, max_bytes + 1)
            except zlib.error as error:
                raise RequestError(f"The body is not valid gzip: {error}") from None
            request.expect(len(body))
            request.hold(len(body))
        return body

    async def _next_chunk(self) -> bytes:
        message = await self._receive()
        self._is_unread = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise AbandonedError("The client left before it had sent the whole body.")
        return message["body"]

    @contextlib.contextmanager
    def cancelled_on_disconnect(self) -> Iterator[None]:
        """Cancel the current task if the client leaves. The body must have been read."""
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        pending: asyncio.Handle | asyncio.Task[None]

        async def watch() -> None:
            while (await self._receive())["type"] != "http.disconnect":
                pass
            task.cancel()

        def begin() -> None:
            nonlocal pending
            pending = loop.create_task(watch())

        pending = loop.call_later(_WATCH_AFTER_SECONDS, begin)
        try:
            yield
        finally:
            pending.cancel()

    async def send(self, answer: Answer) -> None:
        headers = [
            (b"content-type", answer.content_type),
            (b"content-length", b"%d" % len(answer.body)),
            *answer.headers,
            *_EXTRA_HEADERS.get(answer.status, ()),
        ]
        is_unread = self._is_unread
        await self._send(
            {"type": "http.response.start", "status": answer.status, "headers": headers}
        )
        await self._send(
            {"type": "http.response.body", "body": answer.body, "more_body": is_unread}
        )
        if is_unread:
            # Many clients read nothing until they have sent everything. Closing now would reset
            # the connection, and they would never see the answer.
            with contextlib.suppress(TimeoutError, AbandonedError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while self._is_unread:
                        await self._next_chunk()
            await self._send({"type": "http.response.body"})
