"""GetObject and HeadObject."""

import mimetypes
import os
import re
from collections.abc import Iterator, Mapping
from email.utils import formatdate, mktime_tz, parsedate_tz
from typing import BinaryIO

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from opweave.serve.s3.faults import S3Error
from opweave.serve.s3.store import etag
from opweave.sql.readers.stability import FileState

_BLOCK_BYTES = 1024 * 1024
_MAX_PARTS = 10_000
_RANGE = re.compile(r"bytes=([0-9]{0,30})-([0-9]{0,30})")
# A parameter such as `response-content-type` replaces the header.
_REPLACEABLE = (
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
    "expires",
)


def download(request: Request, key: str, file: BinaryIO) -> Response:
    """The file must stay open until the response has been sent."""
    state, status = FileState(file), os.fstat(file.fileno())
    tag, modified = etag(status), int(status.st_mtime)
    headers = {"etag": tag, "last-modified": formatdate(modified, usegmt=True)}
    if _same_version(request.headers, "if-match", "if-unmodified-since", tag, modified) is False:
        raise S3Error("PreconditionFailed", "The object is not the version that was asked for.")
    if _same_version(request.headers, "if-none-match", "if-modified-since", tag, modified):
        return Response(status_code=304, headers=headers)
    part = None
    if "partNumber" in request.query_params:
        _check_only_part(request)
        part = range(status.st_size)
        headers["x-amz-mp-parts-count"] = "1"
    elif request.headers.get("if-range", tag) in headers.values():
        part = _requested_part(request.headers.get("range", ""), status.st_size)
    if part:
        headers["content-range"] = f"bytes {part.start}-{part.stop - 1}/{status.st_size}"
    span = part or range(status.st_size)
    kind, compression = mimetypes.guess_type("/" + key)
    headers |= {
        "accept-ranges": "bytes",
        "content-length": str(len(span)),
        "content-type": kind if kind and not compression else "application/octet-stream",
        **_replacements(request.query_params),
    }
    code = 206 if part else 200
    if request.method == "HEAD":
        return Response(status_code=code, headers=headers)
    return StreamingResponse(_blocks(file, span, state), code, headers)


def _check_only_part(request: Request) -> None:
    """Every object is one part, as its ETag says."""
    number = request.query_params["partNumber"]
    if not re.fullmatch("[0-9]{1,5}", number) or not 1 <= int(number) <= _MAX_PARTS:
        raise S3Error("InvalidArgument", f"partNumber must be from 1 to {_MAX_PARTS}.")
    if "range" in request.headers:
        raise S3Error("InvalidRequest", "A request cannot have both Range and partNumber.")
    if int(number) > 1:
        raise S3Error("InvalidPartNumber", "The object has only one part.")


def _same_version(
    headers: Mapping[str, str], tags_header: str, date_header: str, tag: str, modified: int
) -> bool | None:
    """Return None if the request does not say. ETags outrank dates; a bad date is ignored."""
    if tags := headers.get(tags_header):
        listed = {each.strip().removeprefix("W/").strip('"') for each in tags.split(",")}
        return not listed.isdisjoint(["*", tag.strip('"')])
    try:
        date = parsedate_tz(headers.get(date_header, ""))
        return modified <= mktime_tz(date) if date else None
    except (ValueError, OverflowError):
        return None


def _requested_part(text: str, size: int) -> range | None:
    """Like S3, answer several ranges, or one that makes no sense, with the whole object."""
    found = _RANGE.fullmatch(text)
    first, last = found.groups() if found else ("", "")
    if not (first or last) or (first and last and int(first) > int(last)):
        return None
    if first:
        part = range(int(first), min(int(last) + 1, size) if last else size)
    else:
        part = range(max(size - int(last), 0), size)
    if not part:
        raise S3Error("InvalidRange", f"The range {text} is outside the object's {size} bytes.")
    return part


def _replacements(query: Mapping[str, str]) -> dict[str, str]:
    headers = {}
    for name in _REPLACEABLE:
        if value := query.get(f"response-{name}", "").strip():
            if not (value.isascii() and value.isprintable()):
                raise S3Error("InvalidArgument", f"response-{name} must be printable ASCII.")
            headers[name] = value
    return headers


def _blocks(file: BinaryIO, span: range, state: FileState) -> Iterator[bytes]:
    file.seek(span.start)
    for start in span[::_BLOCK_BYTES]:
        block = file.read(min(_BLOCK_BYTES, span.stop - start))
        state.check()
        yield block
