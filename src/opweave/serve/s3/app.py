"""The ASGI application: who may ask, and which operation a request means."""

import functools
import logging
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import unquote

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from opweave.models.model import Model
from opweave.serve.listener import is_loopback
from opweave.serve.s3 import listing, signature
from opweave.serve.s3.documents import document
from opweave.serve.s3.download import download
from opweave.serve.s3.faults import S3Error, as_s3_error
from opweave.serve.s3.query import Query, stream
from opweave.serve.s3.store import Store
from opweave.sql.request import MAX_EXPRESSION_BYTES, SelectError

# Escaping can make an expression six times as long.
MAX_BODY_BYTES = 8 * MAX_EXPRESSION_BYTES
MAX_RUNNING_QUERIES = 16
# Any other parameter without a value names an operation, as in `?acl`.
_MAY_BE_EMPTY = ("prefix", "delimiter", "marker", "start-after", "continuation-token")


class Application:
    """Without `keys` it accepts any signature, but only in requests addressed to loopback."""

    def __init__(
        self, store: Store, models: Mapping[str, Model], keys: signature.Keys | None
    ) -> None:
        self._store, self._models, self._keys = store, models, keys
        self._workers = ThreadPoolExecutor(MAX_RUNNING_QUERIES, "opweave-select")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with ExitStack() as files:
            try:
                self._authorize(request)
                bucket, key = _address(request)
                if request.method == "POST" and key and "select" in request.query_params:
                    open_object = functools.partial(self._store.open, bucket, key)
                    query = Query(await self._body(request), open_object, self._models)
                    return await stream(query, self._workers, receive, send)
                response = await run_in_threadpool(self._read, request, bucket, key, files)
            except ClientDisconnect:
                return None
            except Exception as error:
                fault = as_s3_error(error)
                details = {"Code": fault.code, "Message": fault.message}
                response = _xml(document("Error", details, namespace=None), fault.status)
            try:
                await response(scope, receive, send)
            except SelectError as error:
                # The server then drops the connection, and the client finds the body too short.
                logging.getLogger(__name__).warning("%r: %s", request.url.path, error)

    def _authorize(self, request: Request) -> None:
        if self._keys:
            signature.verify(request, self._keys)
        elif not is_loopback(_host_name(request.headers.get("host", "localhost"))):
            # A web page could otherwise read the folder by pointing its own name at 127.0.0.1.
            raise S3Error("AccessDenied", "Without keys, use the host 127.0.0.1 or localhost.")

    async def _body(self, request: Request) -> bytes:
        body = bytearray()
        async for part in request.stream():
            body += part
            if len(body) > MAX_BODY_BYTES:
                message = f"The request is longer than {MAX_BODY_BYTES} bytes."
                raise S3Error("MaxMessageLengthExceeded", message)
        if self._keys:
            signature.verify_body(request, bytes(body))
        return bytes(body)

    def _read(self, request: Request, bucket: str, key: str, files: ExitStack) -> Response:
        query = request.query_params
        if request.method not in ("GET", "HEAD"):
            raise S3Error("MethodNotAllowed", "This server is read-only.")
        if "location" in query and not key:
            self._store.require_bucket(bucket)
            return _xml(document("LocationConstraint", ""))
        for name, value in query.items():
            if name == "uploadId" or not (value or name in _MAY_BE_EMPTY):
                raise S3Error("MethodNotAllowed", f"This server does not support ?{name}.")
        if query.get("versionId", "null") != "null":
            raise S3Error("NoSuchVersion", "This server keeps no versions.")
        if key:
            return download(request, key, files.enter_context(self._store.open(bucket, key)))
        if not bucket:
            return _xml(listing.list_buckets(self._store, query))
        if request.method == "HEAD":
            self._store.require_bucket(bucket)
            return Response()
        return _xml(listing.list_objects(self._store, bucket, query))


def _host_name(header: str) -> str:
    return re.sub(r":[0-9]+$", "", header).strip("[]").lower()


def _address(request: Request) -> tuple[str, str]:
    try:
        path = unquote(request.scope["raw_path"].decode(), errors="strict")
    except UnicodeError:
        raise S3Error("InvalidURI", "The path is not UTF-8.") from None
    bucket, _, key = path.removeprefix("/").partition("/")
    return bucket, key


def _xml(body: bytes, status: int = 200) -> Response:
    return Response(body, status, media_type="application/xml")
