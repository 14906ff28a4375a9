"""Listening on a port, and running an ASGI application there."""

import asyncio
import ipaddress
import socket
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from opweave.errors import OpweaveError

_GRACE_SECONDS = 2
# Longer than the 60 seconds for which load balancers commonly keep an idle connection.
_KEEP_ALIVE_SECONDS = 75
_MAX_HEAD_BYTES = 1 << 20
# A request may fall this far behind the slowest rate, counted from its first byte.
_STALL_SECONDS = 20.0
_SLOWEST_BYTES_PER_SECOND = 500
# A client may well do other work between two reads of a long answer.
_UNREAD_SECONDS = 300.0


class _HttpProtocol(HttpToolsProtocol):
    """Limits the size of a request's head, and the time for which a client may stall.

    uvicorn limits only the silence after an answer. One timer for each connection looks at all the
    other waits, so that a request pays for none.
    """

    _head_bytes: int | None = None
    _is_arriving = False
    _unsent = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._due = self.loop.time() + self.timeout_keep_alive
        self._last_read = self.loop.time()
        self._timer = self.loop.call_later(_STALL_SECONDS / 4, self._watch)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes, self._is_arriving = 0, True
        self._due = self.loop.time() + _STALL_SECONDS

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_arriving = False
        self._due = self.loop.time() + self.timeout_keep_alive
        super().on_message_complete()

    def on_response_complete(self) -> None:
        if not self._is_arriving:
            self._due = self.loop.time() + self.timeout_keep_alive
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._is_arriving:
            earned = self._due + len(data) / _SLOWEST_BYTES_PER_SECOND
            self._due = min(earned, self.loop.time() + _STALL_SECONDS)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self.transport.close()

    def _watch(self) -> None:
        now, unsent = self.loop.time(), self.transport.get_write_buffer_size()
        if not unsent or unsent != self._unsent:
            self._last_read, self._unsent = now, unsent
        is_answering = self.cycle is not None and not self.cycle.response_complete
        is_in_body = self._is_arriving and self._head_bytes is None
        if unsent or self.flow.read_paused or (is_answering and not is_in_body):
            self._due = max(self._due, now + _STALL_SECONDS)  # The client waits for us.
        if now > min(self._due, self._last_read + _UNREAD_SECONDS):
            self.transport.abort()
        else:
            self._timer = self.loop.call_later(_STALL_SECONDS / 4, self._watch)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def listen(host: str, port: int) -> socket.socket:
    """The port 0 means any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise OpweaveError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
    # Connections inherit this. Without it a body waits for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def url(listener: socket.socket) -> str:
    return f"http://{address(listener)}"


def http_config(app: Any, **options: Any) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        http=_HttpProtocol,
        ws="none",
        lifespan="off",
        interface="asgi3",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        **options,
    )


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """A request that outlasts the grace period ends as if its client had hung up."""
        asyncio.get_running_loop().call_later(_GRACE_SECONDS, self._drop_connections)
        await super().shutdown(sockets)

    def _drop_connections(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM."""
    _Server(http_config(app)).run([listener])
