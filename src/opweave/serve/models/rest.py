"""The routes of the HTTP side."""

import asyncio
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import parse_qs, unquote

from google.protobuf import json_format as proto_json

from opweave.serve.models import examples, json_format, overview
from opweave.serve.models.exchange import Answer, Exchange, Receive, Send
from opweave.serve.models.registry import Choice
from opweave.serve.models.service import Request, Service
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import (
    NotFoundError,
    RequestError,
    UnavailableError,
    reported,
)

_VERSION = "/versions/(?P<number>[0-9]{1,19})|/labels/(?P<label>[^/:]+)"
_MODEL = f"(?i)/v1/models/(?P<name>[^/:]+)({_VERSION})?"
_CALL = re.compile(_MODEL + ":(?P<method>predict|classify|regress)")
_QUERY = re.compile(_MODEL + "(?P<metadata>/metadata)?")
_PROTOCOL = re.compile("(?i)/v1/.*")
_GRAPH = re.compile("/opweave/models/([^/]+)/graph")
_METRICS_PATHS = ("/metrics", "/monitoring/prometheus/metrics")
_CORS_HEADERS = [
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-methods", b"POST, GET"),
    (b"access-control-allow-headers", b"Content-Type, Authorization"),
]
# A few thousand numbers, which take less than Python's switch interval to convert.
_INLINE_BYTES = 1 << 16

T = TypeVar("T")


class RestApp:
    """An ASGI application."""

    def __init__(self, service: Service) -> None:
        self._service, self._settings = service, service.settings
        # One thread, as parsed JSON is many times the size of its text.
        self._converter = ThreadPoolExecutor(1, "opweave-json")

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            answer = await self._route(exchange)
        except asyncio.CancelledError:  # If the client has left, this goes nowhere.
            answer = _failure(UnavailableError("The server is stopping."))
        except Exception as error:
            answer = _failure(reported(error))
        if self._settings.allows_any_origin and exchange.path.lower().startswith("/v1/"):
            answer = answer._replace(headers=[*answer.headers, *_CORS_HEADERS])
        await exchange.send(answer)

    async def _route(self, exchange: Exchange) -> Answer:
        path, is_get = exchange.path, exchange.method in ("GET", "HEAD")
        if is_get and (answer := self._open_route(path)):
            return answer
        if exchange.method == "OPTIONS" and _PROTOCOL.fullmatch(path):
            if b"origin" not in exchange.headers:
                raise RequestError("Origin header is missing in CORS preflight")
            return Answer(b"")
        self._service.authenticate(exchange.headers.get(b"authorization", b""))
        if exchange.method == "POST" and (match := _CALL.fullmatch(path)):
            return await self._call(exchange, match["method"].lower(), *_model(match))
        if is_get and (match := _QUERY.fullmatch(path)):
            return self._query(*_model(match), metadata=bool(match["metadata"]))
        if is_get and path in (*_METRICS_PATHS, self._settings.metrics_path):
            text = self._service.metrics.text()
            return Answer(text, content_type=b"text/plain; version=0.0.4; charset=utf-8")
        if is_get and path == "/opweave/models":
            return Answer(json_format.dump(overview.models(self._service)))
        if is_get and (match := _GRAPH.fullmatch(path)):
            servable = self._service.registry.find(unquote(match[1]), None)
            wanted = parse_qs(exchange.query.decode("latin-1")).get("signature", [""])[0]
            return Answer(await asyncio.to_thread(overview.graph, servable, wanted))
        kind = RequestError if path.lower().startswith("/v1/") else NotFoundError
        raise kind(f"Malformed request: {exchange.method} {path:.200}")

    def _open_route(self, path: str) -> Answer | None:
        """These hold no secrets, and neither a browser nor a probe can be given the token."""
        if path == "/":
            return Answer(overview.page().encode(), content_type=b"text/html; charset=utf-8")
        if path == "/readyz" and not self._service.is_ready:
            raise UnavailableError("A model has no version to serve, or the server is stopping.")
        return Answer(b'{"status":"ok"}') if path in ("/healthz", "/readyz") else None

    def _query(self, name: str, choice: Choice, *, metadata: bool) -> Answer:
        if not metadata:
            return Answer(json_format.dump(_plain(self._service.registry.status(name, choice))))
        servable = self._service.registry.find(name, choice)
        definitions = {key: _plain(each) for key, each in servable.definitions.items()}
        document = {
            "model_spec": {"name": name, "signature_name": "", "version": str(servable.version)},
            "metadata": {"signature_def": {"signature_def": definitions}},
        }
        return Answer(json_format.dump(document))

    async def _call(self, exchange: Exchange, method: str, name: str, choice: Choice) -> Answer:
        with Request(self._service, "REST", method, name) as request:
            async with asyncio.timeout(self._settings.rest_timeout_seconds or None):
                body = await exchange.read(request, self._settings.max_request_bytes)
                with exchange.cancelled_on_disconnect():
                    version, signature, inputs, by_row = await self._convert(
                        len(body), self._decode, method, name, choice, body
                    )
                    del body
                    outputs = await request.run(signature, inputs)
                    size = sum(array.nbytes for array in outputs.values())
                    answer = await self._convert(size, _encode, method, inputs, outputs, by_row)
            return answer._replace(headers=[(b"opweave-model-version", b"%d" % version)])

    async def _convert(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Much JSON would keep the event loop from refusing requests and answering probes."""
        if size <= _INLINE_BYTES:
            return function(*arguments)
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._converter, function, *arguments)

    def _decode(
        self, method: str, name: str, choice: Choice, body: bytes
    ) -> tuple[int, Signature, Arrays, bool]:
        """Return the version, the signature, its inputs, and whether they came row by row."""
        document = (json_format.parse_prediction if method == "predict" else json_format.parse)(
            body
        )
        servable = self._service.registry.find(name, choice)
        signature = servable.signature(document.get("signature_name", ""))
        self._service.check_method(method, servable, signature)
        if method == "predict":
            inputs = json_format.read_inputs(document, signature)
        else:
            inputs = json_format.read_examples(
                document, signature, self._settings.max_request_bytes
            )
        return servable.version, signature, inputs, "instances" in document


def _model(match: re.Match[str]) -> tuple[str, Choice]:
    label = match["label"] and unquote(match["label"])
    return unquote(match["name"]), int(match["number"]) if match["number"] else label


def _encode(method: str, inputs: Arrays, outputs: Arrays, by_row: bool) -> Answer:
    if method == "predict":
        return Answer(json_format.write_outputs(outputs, by_row=by_row))
    count = len(inputs["inputs"])
    if method == "regress":
        results = json_format.values(examples.regressions(outputs, count))
    else:
        rows = examples.classifications(outputs, count)
        results = [[(label, json_format.number(score)) for label, score in row] for row in rows]
    return Answer(json_format.dump({"results": results}))


def _plain(message: Any) -> dict[str, Any]:
    return proto_json.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _failure(error: RequestError) -> Answer:
    # A message may quote the request, and JSON can spell halves of characters.
    message = str(error).encode(errors="replace").decode()
    return Answer(json_format.dump({"error": message}), error.http_status)
