"""Failures, under S3's names for them."""

import logging

from opweave.errors import OpweaveError
from opweave.sql.request import SelectError

_MAX_MESSAGE = 2000
# Every other code has the status 400. None is a 5xx, which SDKs would retry.
_STATUSES = {
    "AccessDenied": 403,
    "InvalidAccessKeyId": 403,
    "RequestTimeTooSkewed": 403,
    "SignatureDoesNotMatch": 403,
    "NoSuchBucket": 404,
    "NoSuchKey": 404,
    "NoSuchVersion": 404,
    "MethodNotAllowed": 405,
    "PreconditionFailed": 412,
    "InvalidPartNumber": 416,
    "InvalidRange": 416,
}


class S3Error(OpweaveError):
    def __init__(self, code: str, message: str) -> None:
        # A message may quote a query or a record, and has to fit in XML and in an event's header.
        super().__init__("".join(c if c.isprintable() else " " for c in message[:_MAX_MESSAGE]))
        self.code = code
        self.status = _STATUSES.get(code, 400)


def as_s3_error(error: Exception) -> S3Error:
    """Return what the client is told of any failure."""
    match error:
        case S3Error():
            return error
        case SelectError():
            return S3Error(error.code, str(error))
        case OpweaveError():
            return S3Error("ExternalEvalException", str(error))
        case PermissionError():
            return S3Error("AccessDenied", "The server is not allowed to read this.")
    logging.getLogger(__name__).error("A request failed.", exc_info=error)
    return S3Error("InternalError", f"The request failed with {type(error).__name__}; see the log.")
