"""How a request fails, in the terms of both gRPC and HTTP."""

import logging

from grpc import StatusCode

from opweave.errors import OpweaveError, UnsupportedError

log = logging.getLogger("opweave.serve")


class RequestError(OpweaveError):
    """A request that gets no result. Subclasses pair the codes as TensorFlow Serving does."""

    code, http_status = StatusCode.INVALID_ARGUMENT, 400


class NoSignatureError(RequestError):
    code, http_status = StatusCode.FAILED_PRECONDITION, 400


class UnauthenticatedError(RequestError):
    code, http_status = StatusCode.UNAUTHENTICATED, 401


class ForbiddenError(RequestError):
    code, http_status = StatusCode.PERMISSION_DENIED, 403


class NotFoundError(RequestError):
    code, http_status = StatusCode.NOT_FOUND, 404


class TooLargeError(RequestError):
    code, http_status = StatusCode.RESOURCE_EXHAUSTED, 413


class OverloadedError(RequestError):
    code, http_status = StatusCode.RESOURCE_EXHAUSTED, 429


class AbandonedError(RequestError):
    code, http_status = StatusCode.CANCELLED, 499


class InternalError(RequestError):
    code, http_status = StatusCode.INTERNAL, 500


class LoadError(RequestError):
    code, http_status = StatusCode.UNKNOWN, 500


class UnimplementedError(RequestError):
    code, http_status = StatusCode.UNIMPLEMENTED, 501


class UnavailableError(RequestError):
    code, http_status = StatusCode.UNAVAILABLE, 503


class DeadlineError(RequestError):
    code, http_status = StatusCode.DEADLINE_EXCEEDED, 504


def as_request_error(error: BaseException) -> RequestError:
    """Return what the client is told."""
    match error:
        case RequestError():
            return error
        case UnsupportedError():
            return UnimplementedError(str(error))
        case OpweaveError():
            return RequestError(str(error))
        case TimeoutError():
            return DeadlineError("The request did not finish before its deadline.")
        case MemoryError():
            return OverloadedError("There is not enough memory for the request.")
        case Exception():
            return InternalError("The server failed; its log has the cause.")
    return AbandonedError("The request was cancelled.")


def reported(error: Exception) -> RequestError:
    """The same, and a fault of ours is logged."""
    if isinstance(failure := as_request_error(error), InternalError):
        log.error("A request failed inside the server.", exc_info=error)
    return failure
