"""ListBuckets, and both versions of ListObjects."""

import base64
import hashlib
import itertools
import os
import re
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from opweave.serve.s3.documents import document
from opweave.serve.s3.faults import S3Error
from opweave.serve.s3.store import Store, etag

MAX_KEYS = 1000
MAX_BUCKETS = 10_000
# An ID has the form of a canonical user's. Files have no owner that S3 would know.
_OWNER = {"ID": hashlib.sha256(b"opweave").hexdigest(), "DisplayName": "opweave"}


def list_buckets(store: Store, query: Mapping[str, str]) -> bytes:
    limit = query.get("max-buckets", str(MAX_BUCKETS))
    if not re.fullmatch(r"[0-9]{1,5}", limit) or not 1 <= int(limit) <= MAX_BUCKETS:
        raise S3Error("InvalidArgument", f"max-buckets must be from 1 to {MAX_BUCKETS}.")
    prefix, after = query.get("prefix", ""), _decode_token(query.get("continuation-token", ""))
    found = [
        {"Name": name, "CreationDate": _time(status)}
        for name, status in store.buckets()
        if name.startswith(prefix) and name > after
    ]
    page = found[: int(limit)]
    result = {
        "Owner": _OWNER,
        "Buckets": {"Bucket": page},
        "ContinuationToken": _encode_token(page[-1]["Name"]) if page != found else None,
        "Prefix": prefix or None,
    }
    return document("ListAllMyBucketsResult", result)


def list_objects(store: Store, bucket: str, query: Mapping[str, str]) -> bytes:
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter", "")
    encoding = query.get("encoding-type")
    if encoding not in (None, "url"):
        raise S3Error("InvalidArgument", "encoding-type can only be url.")
    if not re.fullmatch(r"[0-9]{1,10}", limit := query.get("max-keys", str(MAX_KEYS))):
        raise S3Error("InvalidArgument", "max-keys must be a whole number from 0.")
    count = min(int(limit), MAX_KEYS)

    def shown(name: str | None) -> str | None:
        return quote(name) if name and encoding else name

    second_version = query.get("list-type") == "2"
    token = query.get("continuation-token")
    start = query.get("start-after" if second_version else "marker")
    after = _decode_token(token) if token else start or ""
    found = list(itertools.islice(_entries(store, bucket, prefix, delimiter, after), count + 1))
    page = found[:count]
    last = page[-1][0] if page and len(found) > count else None
    owner = _OWNER if not second_version or query.get("fetch-owner", "").lower() == "true" else None
    result: dict[str, Any] = {
        "Name": bucket,
        "Prefix": shown(prefix),
        "Delimiter": shown(delimiter or None),
        "MaxKeys": count,
        "EncodingType": encoding,
        "IsTruncated": last is not None,
        "Contents": [
            {"Key": shown(key), **_details(status), "Owner": owner}
            for key, status in page
            if status
        ],
        "CommonPrefixes": [{"Prefix": shown(name)} for name, status in page if not status],
    }
    if second_version:
        result |= {
            "KeyCount": len(page),
            "StartAfter": shown(start),
            "ContinuationToken": token,
            "NextContinuationToken": last and _encode_token(last),
        }
    else:
        result |= {"Marker": shown(after), "NextMarker": shown(last)}
    return document("ListBucketResult", result)


def _encode_token(name: str) -> str:
    return base64.urlsafe_b64encode(name.encode()).decode()


def _decode_token(token: str) -> str:
    try:
        return base64.b64decode(token, altchars="-_", validate=True).decode()
    except ValueError:
        raise S3Error("InvalidArgument", "The continuation token is not valid.") from None


def _entries(
    store: Store, bucket: str, prefix: str, delimiter: str, after: str
) -> Iterator[tuple[str, os.stat_result | None]]:
    """Yield the keys, and without a status the common prefixes, that sort behind `after`."""

    def group(key: str) -> str | None:
        cut = key.find(delimiter, len(prefix)) if delimiter else -1
        return key[: cut + len(delimiter)] if cut >= 0 else None

    def wanted(key: str) -> bool:
        is_folder = key.endswith("/")
        if not key.startswith(prefix) and not (is_folder and prefix.startswith(key)):
            return False
        if common := group(key):
            return common > after
        return key > after or (is_folder and after.startswith(key))

    for key, status in store.walk(bucket, wanted):
        common = group(key)
        after = common or key
        yield after, None if common else status


def _details(status: os.stat_result) -> dict[str, Any]:
    return {
        "LastModified": _time(status),
        "ETag": etag(status),
        "Size": status.st_size,
        "StorageClass": "STANDARD",
    }


def _time(status: os.stat_result) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(status.st_mtime))
