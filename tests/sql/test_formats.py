import csv
import gzip
import io
import itertools
import json
import os
import random
import threading
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opweave as ow
from opweave.sql.readers import blocks
from opweave.sql.request import (
    CsvInput,
    CsvOutput,
    JsonInput,
    JsonOutput,
    ParquetInput,
    Request,
    ScanRange,
    SelectError,
)
from opweave.sql.response import respond

ALL = "SELECT * FROM S3Object"
LINES = JsonInput("LINES")


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file, row_group_size=2)
    return file.getvalue()


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("is_ragged", [False, True])
def test_csv_is_read_as_python_wrote_it_wherever_blocks_end(ask, monkeypatch, end, is_ragged):
    monkeypatch.setattr(blocks, "_FIRST_BLOCK", 16)
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 90)
    rng = random.Random(0)
    rows = [
        ["".join(rng.choices('ab,"\né ', k=rng.randrange(5))) for _ in range(width)]
        for width in rng.choices([2, 3] if is_ragged else [3], k=600)
    ]
    file = io.StringIO()
    csv.writer(file, lineterminator=end).writerows(rows)
    found = ask(ALL, file.getvalue(), CsvInput(), JsonOutput())
    assert [list(json.loads(line).values()) for line in found.splitlines()] == rows
    assert list(csv.reader(io.StringIO(ask(ALL, file.getvalue(), CsvInput())))) == rows


def test_csv_options(ask):
    reading = CsvInput("USE", "§§", "|", "'", "\\", "!")
    assert ask(ALL, "!it's|a§§b|'x\\'|'§§2||3", reading) == "x'|,2\n3\n"
    assert ask(ALL, 'a\n"x,""y"\n', None, CsvOutput("ALWAYS", ";", "\r\n")) == '"x,""y"\r\n'
    assert ask(ALL, "a,b\nx\ry,1\n") == '"x\ry",1\n'


@pytest.mark.parametrize(
    ("data", "reading"), [('a\n1\n22\n\n"3"\r\n4', CsvInput("USE")), ('{"a":1}\n{"a":2}\n', LINES)]
)
def test_adjacent_ranges_give_each_record_once(ask, data, reading):
    for cut in range(len(data) + 2):
        ranges = ScanRange(0, cut), ScanRange(cut + 1)
        parts = [ask(ALL, data, reading, scan_range=each) for each in ranges]
        assert "".join(parts) == ask(ALL, data, reading)


def test_late_changes_in_json_lines_are_seen(ask):
    sql, head = "SELECT SUM(s.a / 2) FROM S3Object s", '{"a":1}\n' * 20
    assert ask(sql, head + '{"A":4}\n', LINES) == "2\n"
    assert ask(sql, head + '{"\\u0041":4}\n', LINES) == "2\n"
    assert ask(sql, head + '{"a":3.0}\n', LINES) == "1.5\n"


def test_a_long_document_streams_along_the_path(ask):
    items = [{"n": n, "pad": "é" * 500} for n in range(2500)]
    data = json.dumps({"skipped": items, "items": items}, ensure_ascii=False, indent=1)
    sql = "SELECT COUNT(*), SUM(i.n) FROM S3Object[*].items[*] i"
    assert ask(sql, data, JsonInput()) == f"2500,{sum(range(2500))}\n"


def test_parquet_types(ask):
    data = parquet(
        t=pa.array([1_000_000_001, None, 0], pa.timestamp("ns")),
        u=pa.array([2**64 - 1, 1, 2], pa.uint64()),
        s=[{"k": [1, 2]}, {"k": []}, None],
    )
    found = ask("SELECT t, u, s.k[1] FROM S3Object", data, ParquetInput())
    assert found == f"1970-01-01T00:00:01.000000001Z,{2**64 - 1},2\n,1,\n1970-01-01T00:00:00Z,2,\n"
    assert ask("SELECT COUNT(*) FROM S3Object", data, ParquetInput()) == "3\n"


def test_an_integer_sum_is_exact_or_fails(ask):
    sql = "SELECT SUM(n) FROM S3Object"
    assert ask(sql, f"n\n{2**62}\n{2**62}\n{-(2**62) + 1}\n") == f"{2**62 + 1}\n"
    with pytest.raises(SelectError, match="64-bit"):
        ask(sql, f"n\n{2**62}\n{2**62}\n")


BAD = [
    ("CSVParsingError", 'a,b\n1,"x\n', None, "NONE"),
    ("InvalidTextEncoding", b"a,b\n1,\xe9\n", None, "NONE"),
    ("CastFailed", "a\n0x1F\n", None, "NONE"),
    ("AmbiguousFieldName", '{"a":1}\n' * 20 + '{"a":1,"A":2}', LINES, "NONE"),
    ("JSONParsingError", '{"a":1}\n' * 20 + '{"a":1,"b":tru}', LINES, "NONE"),
    ("JSONParsingError", '{"a":NaN}', JsonInput(), "NONE"),
    ("JSONParsingError", "[" * 200 + "]" * 200, JsonInput(), "NONE"),
    ("JSONParsingError", "[" * 100_000, LINES, "NONE"),
    ("InvalidTextEncoding", '{"a":"\\ud800"}', LINES, "NONE"),
    ("OverMaxRecordSize", gzip.compress(b"a" * 20_000_000), None, "GZIP"),
    ("OverMaxRecordSize", json.dumps(["a" * 1000] * 3000), JsonInput(), "NONE"),
    ("TruncatedInput", gzip.compress(b"a\n1\n")[:-4], None, "GZIP"),
    ("ParquetParsingError", parquet(a=[1, 2])[:-1], ParquetInput(), "NONE"),
    ("InvalidRequestParameter", "a\n", CsvInput(field_delimiter="\n"), "NONE"),
    ("InvalidCompressionFormat", "a\n", None, "ZIP"),
]


@pytest.mark.parametrize(("code", "data", "reading", "packing"), BAD, ids=[b[0] for b in BAD])
def test_bad_input(ask, code, data, reading, packing):
    with pytest.raises(SelectError) as caught:
        ask("SELECT CAST(a AS INT) FROM S3Object", data, reading, compression_type=packing)
    assert caught.value.code == code


def test_reading_stops_at_a_limit_and_on_cancel(chunks):
    data, cancel = "a\n" + "1\n" * 2_000_000, threading.Event()
    assert list(chunks(f"{ALL} LIMIT 2", data))[-1].bytes_scanned < len(data) // 10
    running = chunks("SELECT COUNT(*) FROM S3Object", data, cancel=cancel)
    next(running)
    cancel.set()
    with pytest.raises(SelectError, match="cancelled"):
        list(itertools.islice(running, 1))


def test_threads_share_a_parquet_file_that_is_slow_to_seek():
    class Slow(io.BytesIO):
        def seek(self, *arguments):
            place = super().seek(*arguments)
            time.sleep(0.0005)
            return place

    file = Slow(parquet(n=range(200)))
    result = ow.select("SELECT SUM(n) FROM S3Object", file, format="parquet").read_all()
    assert result[0].to_pylist() == [sum(range(200))]


CHANGES = {
    "cut": lambda file: file.truncate(100_000),
    "cut at the reader's place": lambda file: file.truncate(2),
    "rewritten": lambda file: file.write(b"b"),
    "replaced by a longer one": lambda file: file.write(b"2\n" * 4_000_000),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_under_a_query_fails_it(tmp_path, change):
    (path := tmp_path / "a.csv").write_bytes(b"a\n" + b"1\n" * 3_000_000)
    os.utime(path, (0, 0))
    request = Request("SELECT COUNT(*) FROM S3Object", CsvInput("USE"), CsvOutput())
    with path.open("rb") as file:
        running = respond(request, file, {}, threading.Event())
        with path.open("r+b") as writer:
            CHANGES[change](writer)
        with pytest.raises(SelectError, match="cut short or rewritten"):
            list(running)


def test_a_file_may_grow_or_be_replaced_by_renaming(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b"a\n" + b"1\n" * 100_000)
    request = Request("SELECT COUNT(*) FROM S3Object", CsvInput("USE"), CsvOutput())
    with path.open("rb") as file:
        running = respond(request, file, {}, threading.Event())
        with path.open("ab") as writer:
            writer.write(b"2\n")
        (tmp_path / "new").touch()
        (tmp_path / "new").replace(path)
        assert b"".join(chunk.payload for chunk in running) == b"100001\n"


def test_a_decimal_s_precision_and_scale_are_ignored_as_by_amazon(ask):
    assert ask("SELECT CAST(a AS DECIMAL(10, 2)) FROM S3Object", "a\n1.005\n") == "1.005\n"
    with pytest.raises(SelectError, match="Only DECIMAL"):
        ask("SELECT CAST(a AS INT(10, 2)) FROM S3Object", "a\n1\n")


def test_a_long_record_is_refused_in_a_block_that_could_hold_it(ask, monkeypatch):
    monkeypatch.setattr("opweave.runtime.pool.size", lambda: 1)
    data = b"a\n" + b"x" * 1_100_000 + b"\n" + (b"y" * 999 + b"\n") * 17_000
    with pytest.raises(SelectError, match="longer than"):
        ask("SELECT COUNT(*) FROM S3Object", data)
