"""Starting both listeners on one event loop, and draining them."""

import asyncio
import contextlib
import os
import signal
import socket
import ssl
from collections.abc import Iterator

import grpc
import uvicorn
import uvloop

from opweave.errors import OpweaveError
from opweave.serve.listener import address, http_config, listen
from opweave.serve.models.registry import Registry
from opweave.serve.models.rest import RestApp
from opweave.serve.models.rpc import RpcMethods
from opweave.serve.models.rpc_support import StandardServices
from opweave.serve.models.service import Service
from opweave.serve.models.settings import Certificates, Settings
from opweave.serve.models.status import log

_GRPC_OPTIONS = {
    "grpc.so_reuseport": 0,  # Or a second server would silently share the port.
    # A call that waits to be accepted buffers its window, which probing would grow to 4 MB and
    # more. This fixed one takes an image in one round trip, and widens once the call is read.
    "grpc.http2.bdp_probe": 0,
    "grpc.http2.lookahead_bytes": 1 << 20,
    # grpcio answers CANCELLED to calls that wait beyond these, and clients do not retry that.
    "grpc.server.max_pending_requests": 4000,
    "grpc.server.max_pending_requests_hard_limit": 4000,
    "grpc.server_max_unrequested_time_in_server": 600,
    # A client that stalls in its greeting, or later in the middle of a frame, is dropped.
    "grpc.server_handshake_timeout_ms": 20_000,
    "grpc.keepalive_time_ms": 300_000,
    "grpc.keepalive_permit_without_calls": 1,
    "grpc.http2.max_pings_without_data": 0,
}


class _HttpServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave the signals to us, since gRPC must drain as well."""
        yield


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT, and then until the requests under way are answered."""
    _check_tls(settings)
    for port in filter(None, (settings.grpc_port, settings.rest_port)):
        listen(settings.host, port).close()  # Fail now, rather than after a long load.
    _check_socket(settings.grpc_socket)
    registry = Registry(settings)
    registry.load()
    with registry.watching():
        uvloop.run(_serve(settings, registry))


async def _serve(settings: Settings, registry: Registry) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    service = Service(settings, registry)
    with contextlib.closing(service.scheduler):
        listeners = [
            (settings.grpc_port or settings.grpc_socket, _serve_grpc),
            (settings.rest_port, _serve_rest),
        ]
        tasks = [asyncio.create_task(run(service, stop)) for port, run in listeners if port]
        for task in tasks:
            task.add_done_callback(lambda _: stop.set())
        await stop.wait()
        log.info("Stopping, with %d requests under way.", service.held_requests)
        service.is_draining = True
        await asyncio.wait(tasks)
        # Requests that outlasted the drain have been cancelled; let them stop their native work.
        while service.held_requests:
            await asyncio.sleep(0.01)
        for task in tasks:
            task.result()


async def _serve_rest(service: Service, stop: asyncio.Event) -> None:
    settings = service.settings
    certificate, key = settings.tls or (None, None)
    config = http_config(
        RestApp(service),
        ssl_certfile=certificate,
        ssl_keyfile=key,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    server, listener = _HttpServer(config), listen(settings.host, settings.rest_port)
    log.info("REST and the page: %s://%s/", "https" if key else "http", address(listener))
    stopping = asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    await server.serve([listener])


async def _serve_grpc(service: Service, stop: asyncio.Event) -> None:
    settings = service.settings
    limit = {"grpc.max_receive_message_length": settings.max_request_bytes}
    options = {**_GRPC_OPTIONS, **limit, **settings.grpc_arguments}
    handlers = [*RpcMethods(service).handlers(), *StandardServices(service).handlers()]
    server = grpc.aio.server(handlers=handlers, options=list(options.items()))
    targets = [f"unix:{settings.grpc_socket}"] if settings.grpc_socket else []
    if settings.grpc_port:
        with listen(settings.host, settings.grpc_port) as probe:
            targets.insert(0, address(probe))
    credentials = _credentials(settings)
    for target in targets:
        try:
            if credentials:
                server.add_secure_port(target, credentials)
            else:
                server.add_insecure_port(target)
        except RuntimeError:
            hint = " Check the key and the certificates, which must be PEM." if credentials else ""
            raise OpweaveError(f"gRPC cannot listen on {target}.{hint}") from None
    await server.start()
    log.info("gRPC: %s", ", ".join(targets))
    await stop.wait()
    await server.stop(settings.drain_seconds)


def _credentials(settings: Settings) -> grpc.ServerCredentials | None:
    given = settings.grpc_certificates
    if given is None and settings.tls:
        certificate, key = settings.tls
        given = Certificates(certificate.read_bytes(), key.read_bytes())
    if given is None:
        return None
    pairs = [(given.key, given.chain)]
    return grpc.ssl_server_credentials(pairs, given.authorities, bool(given.authorities))


def _check_socket(path: str) -> None:
    """gRPC would unlink the socket of a server that is still running."""
    if path and os.path.exists(path):
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(path) == 0:
                raise OpweaveError(f"Cannot listen on '{path}': another server does.")


def _check_tls(settings: Settings) -> None:
    if settings.tls:
        certificate, key = settings.tls
        try:  # Without a password, an encrypted key would prompt for one.
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
        except OSError as error:
            raise OpweaveError(
                f"'{certificate}' and '{key}' must be a PEM certificate and its unencrypted key: "
                f"{error}"
            ) from None
