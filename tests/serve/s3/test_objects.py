"""Downloading and listing, and staying inside the served folder."""

import datetime
import http.client
import itertools
import os
import random

import pytest

KEYS = ["a-b", "a.txt", "a/b/c", "a/b/d-e", "a/x", "a0", "b c/é+%20&<.csv", "b c/\r\x01", "z/y/x"]


def fill(bucket, keys):
    for key in keys:
        (bucket / key).parent.mkdir(parents=True, exist_ok=True)
        (bucket / key).write_bytes(key.encode())


def test_objects_of_any_name_and_size(s3, bucket, tmp_path):
    fill(bucket, KEYS)
    for key in KEYS:
        assert s3.get_object(Bucket=bucket.name, Key=key)["Body"].read() == key.encode()
    for size in (0, 9_000_000):  # The second is fetched in ranges.
        data = random.Random(0).randbytes(size)
        (bucket / "data").write_bytes(data)
        s3.download_file(bucket.name, "data", tmp_path / "copy")
        assert (tmp_path / "copy").read_bytes() == data
    head = s3.head_object(Bucket=bucket.name, Key="a.txt")
    assert (head["ContentLength"], head["ContentType"]) == (5, "text/plain")


def test_ranges(s3, bucket, refusal):
    (bucket / "k").write_bytes(b"0123456789")
    where = {"Bucket": bucket.name, "Key": "k"}
    for text, body, header in [
        ("2-4", b"234", "bytes 2-4/10"),
        ("8-", b"89", "bytes 8-9/10"),
        ("7-99", b"789", "bytes 7-9/10"),
        ("-2", b"89", "bytes 8-9/10"),
        ("-99", b"0123456789", "bytes 0-9/10"),
        ("4-2", b"0123456789", None),
        ("0-1,4-5", b"0123456789", None),
    ]:
        reply = s3.get_object(**where, Range=f"bytes={text}")
        assert (reply["Body"].read(), reply.get("ContentRange")) == (body, header)
    for text in ("10-", "-0", "9" * 25 + "-"):
        assert refusal(s3.get_object, **where, Range=f"bytes={text}") == "InvalidRange"


def test_conditions(s3, bucket, refusal):
    (bucket / "k").write_bytes(b"old")
    where = {"Bucket": bucket.name, "Key": "k"}
    head = s3.head_object(**where)
    tag, then = head["ETag"], head["LastModified"]
    before = then - datetime.timedelta(seconds=1)
    assert refusal(s3.get_object, **where, IfNoneMatch=tag) == "304"
    assert refusal(s3.get_object, **where, IfModifiedSince=then) == "304"
    assert refusal(s3.get_object, **where, IfUnmodifiedSince=before) == "PreconditionFailed"
    for passing in (
        {"IfMatch": tag, "IfUnmodifiedSince": before},
        {"IfModifiedSince": before},
        {"IfNoneMatch": '"other"', "IfModifiedSince": then},
    ):
        assert s3.get_object(**where, **passing)["Body"].read() == b"old"
    (bucket / "k").write_bytes(b"newer")
    assert refusal(s3.get_object, **where, IfMatch=tag) == "PreconditionFailed"


@pytest.mark.parametrize("operation", ["list_objects_v2", "list_objects"])
def test_listing_in_pages(s3, bucket, operation):
    fill(bucket, KEYS)
    (bucket / "empty").mkdir()
    start = "StartAfter" if operation.endswith("v2") else "Marker"
    for prefix, delimiter, after in itertools.product(
        ["", "a", "a/b/", "b c/é"], ["", "/", "-"], ["", "a/b/c"]
    ):
        names = set()
        for key in KEYS:
            if key.startswith(prefix):
                rest = key[len(prefix) :]
                names.add(prefix + "".join(rest.partition(delimiter)[:2]) if delimiter else key)
        options = {"Prefix": prefix, "Delimiter": delimiter, start: after, "MaxKeys": 2}
        listed = []
        for page in s3.get_paginator(operation).paginate(Bucket=bucket.name, **options):
            keys = [item["Key"] for item in page.get("Contents", [])]
            listed += sorted(keys + [item["Prefix"] for item in page.get("CommonPrefixes", [])])
        assert listed == sorted(name for name in names if name > after), options


def test_buckets(s3, bucket, refusal):
    assert bucket.name in [item["Name"] for item in s3.list_buckets()["Buckets"]]
    assert s3.get_bucket_location(Bucket=bucket.name)["LocationConstraint"] is None
    assert s3.head_bucket(Bucket=bucket.name)["ResponseMetadata"]["HTTPStatusCode"] == 200
    assert refusal(s3.head_bucket, Bucket="absent") == "404"
    assert refusal(s3.list_objects_v2, Bucket="absent") == "NoSuchBucket"
    assert refusal(s3.get_object, Bucket="absent", Key="k") == "NoSuchBucket"


def test_nothing_outside_the_folder_is_served(server, s3, bucket, root, tmp_path):
    (tmp_path / "private").write_text("private")
    fill(bucket, ["folder/file"])
    (bucket / "out").symlink_to(tmp_path / "private")
    (bucket / "outside").symlink_to(tmp_path)
    (root / "linked").symlink_to(tmp_path)
    (bucket / "inside").symlink_to(bucket / "folder")
    (bucket / "folder/up").symlink_to("..")
    (bucket / "loop").symlink_to("loop")
    os.mkfifo(bucket / "pipe")
    climb = f"../../{tmp_path.name}/private"
    absent = ["out", "outside/private", "loop", "pipe", "folder", "folder/file/", "%00", "x" * 300]
    for key in [*absent, climb, climb.replace("/", "%2f"), f"{tmp_path}/private"]:
        assert server.ask(f"/{bucket.name}/{key}") == (404, "NoSuchKey"), key
    for target in ("/linked/private", "/linked", f"/../{tmp_path.name}/private", "/..", "//k"):
        assert server.ask(target) == (404, "NoSuchBucket"), target
    assert server.ask(f"/{bucket.name}/inside/file") == (200, b"folder/file")
    listed = s3.list_objects_v2(Bucket=bucket.name)["Contents"]
    assert [item["Key"] for item in listed] == ["folder/file", "inside/file"]
    for prefix in ("../", "outside/", "/"):
        assert s3.list_objects_v2(Bucket=bucket.name, Prefix=prefix)["KeyCount"] == 0
    assert "linked" not in [item["Name"] for item in s3.list_buckets()["Buckets"]]


def test_other_requests_get_s3_errors(server, bucket):
    fill(bucket, ["k"])
    for method, target, answer in [
        ("PUT", "/k", (405, "MethodNotAllowed")),
        ("DELETE", "/k", (405, "MethodNotAllowed")),
        ("GET", "/k?acl", (405, "MethodNotAllowed")),
        ("GET", "/k?uploadId=2", (405, "MethodNotAllowed")),
        ("GET", "/k?partNumber=1", (206, b"k")),
        ("GET", "/k?partNumber=2", (416, "InvalidPartNumber")),
        ("GET", "/k?partNumber=0", (400, "InvalidArgument")),
        ("GET", "/k?versionId=3", (404, "NoSuchVersion")),
        ("GET", "/k?response-expires=%0a1%0a2", (400, "InvalidArgument")),
        ("GET", "/%ff", (400, "InvalidURI")),
        ("GET", "/" + "k" * 1025, (400, "KeyTooLongError")),
        ("GET", "?max-keys=-1", (400, "InvalidArgument")),
        ("GET", "?list-type=2&continuation-token=!", (400, "InvalidArgument")),
    ]:
        assert server.ask(f"/{bucket.name}{target}", method) == answer, target
    assert (bucket / "k").read_bytes() == b"k"


def test_buckets_are_listed_by_prefix_and_in_pages(s3, root):
    names = ["paged-a", "paged-b", "paged-c"]
    for name in [*names, "pagoda"]:
        (root / name).mkdir()
    pages = list(s3.get_paginator("list_buckets").paginate(Prefix="paged-", MaxBuckets=2))
    assert [[each["Name"] for each in page["Buckets"]] for page in pages] == [names[:2], names[2:]]
    assert pages[0]["Prefix"] == "paged-" and len(pages[0]["Owner"]["ID"]) == 64


def test_the_second_listing_has_owners_only_on_request(s3, bucket):
    fill(bucket, ["k"])
    assert "Owner" in s3.list_objects(Bucket=bucket.name)["Contents"][0]
    assert "Owner" not in s3.list_objects_v2(Bucket=bucket.name)["Contents"][0]
    assert "Owner" in s3.list_objects_v2(Bucket=bucket.name, FetchOwner=True)["Contents"][0]


def test_a_download_fails_if_the_file_is_rewritten_under_it(server, bucket):
    (bucket / "k").write_bytes(bytes(48 << 20))
    with server.connect() as connection:
        connection.request("GET", f"/{bucket.name}/k")
        response = connection.getresponse()
        with (bucket / "k").open("r+b") as file:
            file.write(b"new")
        with pytest.raises(http.client.IncompleteRead):
            response.read()
