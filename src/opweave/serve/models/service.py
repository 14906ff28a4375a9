"""What the REST and gRPC sides share: who may ask, how much is held at once, and the counting."""

import hmac
import time

from grpc import StatusCode

from opweave.dtypes import Array
from opweave.serve.models import examples
from opweave.serve.models.metrics import Metrics
from opweave.serve.models.registry import Registry
from opweave.serve.models.scheduler import Scheduler
from opweave.serve.models.servable import Servable
from opweave.serve.models.settings import Settings
from opweave.serve.models.signature import Arrays, Signature
from opweave.serve.models.status import (
    OverloadedError,
    RequestError,
    TooLargeError,
    UnauthenticatedError,
    as_request_error,
)

# All requests under way may together be this many times the size of the largest allowed, up to
# this many bytes. A request that is alone may always have its full size.
_HELD_BYTES_FACTOR, _MAX_HELD_BYTES = 4, 1 << 30


class Service:
    """It belongs to the thread of the event loop."""

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self.settings, self.registry = settings, registry
        self.metrics = Metrics(registry.metrics)
        self.metrics.held.set_function(lambda: self.held_requests)
        self.scheduler = Scheduler(settings.loading.batching, self.metrics)
        self.held_requests = self.held_bytes = 0
        self.is_draining = False

    @property
    def is_ready(self) -> bool:
        return self.registry.is_ready and not self.is_draining

    def check_method(self, method: str, servable: Servable, signature: Signature) -> None:
        """Refuse a signature that does not suit predict, classify or regress."""
        if self.settings.checks_method_names:
            found = servable.definitions[signature.name].method_name
            suitable = examples.METHODS if method == "predict" else [method]
            if found not in (f"tensorflow/serving/{each}" for each in (method, *suitable)):
                raise RequestError(
                    f"The signature {signature.name!r} is for {found!r}, not {method}."
                )
        if method != "predict":
            examples.check_signature(method, signature)

    def authenticate(self, authorization: bytes) -> None:
        if (token := self.settings.token) is None:
            return
        scheme, _, given = authorization.partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given.strip(), token.encode()):
            raise UnauthenticatedError("Send the server's token as 'Authorization: Bearer TOKEN'.")


class Request:
    """A slot in the bounded queue, taken before the body is read. Leaving counts the outcome."""

    __slots__ = ("_bytes", "_method", "_service", "_side", "_start", "model")

    def __init__(self, service: Service, side: str, method: str, model: str = "") -> None:
        self._service, self._side, self._method, self.model = service, side, method, model
        self._bytes, self._start = 0, time.perf_counter()

    def __enter__(self) -> "Request":
        service = self._service
        if service.held_requests >= service.settings.max_requests:
            self._record(OverloadedError.code)
            raise OverloadedError("The server's queue is full. Try again later.")
        service.held_requests += 1
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._service.held_requests -= 1
        self._service.held_bytes -= self._bytes
        self._record(StatusCode.OK if error is None else as_request_error(error).code)

    def expect(self, size: int) -> None:
        """Fail if a body of this size is too large."""
        if size > (limit := self._service.settings.max_request_bytes):
            raise TooLargeError(f"The request is larger than the limit of {limit} bytes.")

    def hold(self, size: int) -> None:
        """Count the request as holding `size` bytes, unless it has held more."""
        service, more = self._service, size - self._bytes
        if more <= 0:
            return
        limit = min(_HELD_BYTES_FACTOR * service.settings.max_request_bytes, _MAX_HELD_BYTES)
        if service.held_bytes + more > limit and service.held_bytes > self._bytes:
            raise OverloadedError("The server holds too many large requests. Try again later.")
        service.held_bytes += more
        self._bytes = size

    async def run(self, signature: Signature, inputs: Arrays) -> Arrays:
        self.hold(sum(map(_size, inputs.values())))
        if self._method != "predict":
            self._service.metrics.record_examples(self.model, len(inputs["inputs"]))
        return await self._service.scheduler.run(signature, inputs, self.model, self._method)

    def _record(self, code: StatusCode) -> None:
        # Clients choose names, so only those of real models may become labels.
        model = self.model if self.model in self._service.registry.models else ""
        seconds = time.perf_counter() - self._start
        self._service.metrics.record(model, self._method, self._side, code, seconds)


def _size(array: Array) -> int:
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)
