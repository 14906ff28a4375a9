"""The native scanners either decline a block, or read it as Python's csv and json modules do."""

import contextlib
import csv
import io
import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest

import opweave as ow
from opweave.runtime.compiler import compile_object
from opweave.runtime.machine import Machine
from opweave.sql.columns import until_fault
from opweave.sql.readers import blocks, csv_input
from opweave.sql.readers.blocks import Blocks
from opweave.sql.readers.csv_dialect import Dialect
from opweave.sql.readers.scanning import code
from opweave.sql.readers.scanning.fields import of_csv, of_json
from opweave.sql.request import MAX_RECORD_BYTES, CsvInput, JsonInput, JsonOutput, SelectError

WORDS = ["", "a", "São", "12", "x" * 70, " ", "a,b", '"', 'say "no"', "two\nlines", '""', ","]
VALUES = [0, -7, 2.5, -1e-7, 1e22, "", "é", "y" * 40, "a}, {b", True, False, None]


def scan(text, **options):
    return of_csv(bytearray(text.encode()), Dialect(CsvInput(comments=""), **options))


def rows_of(records):
    rows = [[] for _ in records.fields.firsts]
    for place in range(records.most):
        reaching = np.flatnonzero(records.widths() > place)
        texts = records.fields.take(reaching).texts(place).to_pylist()
        for row, text in zip(reaching, texts, strict=True):
            rows[row].append(text)
    return rows


def damaged(rng, text, extras):
    place = rng.randrange(len(text))
    return text[:place] + rng.choice(extras) + text[place + rng.randrange(2) :]


def some_csv(rng, end):
    width, file = rng.randint(2, 5), io.StringIO()
    rows = [rng.choices(WORDS, k=width) for _ in range(rng.randint(1, 12))]
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    csv.writer(file, lineterminator=end, quoting=quoting).writerows(rows)
    return rows, file.getvalue().removesuffix(rng.choice(["", end]))


def some_json(rng):
    separators = rng.choice([(",", ":"), (", ", ": ")])
    keys = rng.sample(["id", "a b", "naïve", "", "k" * 40], rng.randint(1, 4))
    rows = [{key: rng.choice(VALUES) for key in keys} for _ in range(rng.randint(1, 6))]
    lines = [json.dumps(row, separators=separators, ensure_ascii=False) for row in rows]
    return rng.choice(["\n", "\r\n"]).join([*lines, ""])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_regular_csv_is_never_declined(end):
    rng = random.Random(0)
    for _ in range(300):
        rows, text = some_csv(rng, end)
        assert rows_of(scan(text)) == rows


def test_damaged_csv_is_read_as_python_reads_it():
    rng, taken = random.Random(1), 0
    for _ in range(1000):
        text = damaged(rng, some_csv(rng, "\n")[1], ["", '"', ",", "\n", "z", "\0"])
        if found := scan(text):
            taken += 1
            assert rows_of(found) == list(filter(None, csv.reader(io.StringIO(text))))
    assert taken > 800


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("is_lenient", [False, True])
def test_any_text_is_read_as_the_dialect_defines(end, is_lenient):
    rng, taken = random.Random(3), 0
    dialect = Dialect(CsvInput(record_delimiter=end, comments=""), is_lenient, is_lenient)
    for _ in range(700):
        text = "".join(rng.choices([*'aé,,""  \t\r', end, end, "b" * 20], k=rng.randrange(1, 60)))
        block = bytearray(text.encode())
        wanted, fault = until_fault(fields for fields, _ in dialect.records(block))
        if not fault and text.endswith(end):
            assert dialect.cut(block + b"a") == len(block)
        if found := of_csv(block, dialect):
            taken += 1
            assert (rows_of(found), None) == (wanted, fault), text
        else:
            assert block == text.encode() and (fault or not wanted or text.endswith("\r"))
    assert taken > 300


def test_only_utf8_is_taken():
    rng = random.Random(4)
    characters = [chr(code).encode() for code in (0x41, 0x80, 0x7FF, 0x800, 0xD7FF, 0x10FFFF)]
    extras = [bytes([byte]) for byte in b"\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xf0\xf4\xf5"]
    for _ in range(4000):
        whole = b"a" * rng.randrange(55, 65) + b"".join(rng.choices(characters, k=3))
        place = rng.randrange(55, len(whole))
        data = whole[:place] + rng.choice([b"", *extras]) + whole[place + rng.randrange(2) :]
        is_valid = data.decode(errors="ignore").encode() == data
        assert bool(of_csv(bytearray(data), Dialect(CsvInput()))) == is_valid, data


def test_numbers_are_converted_exactly_or_declined():
    rng = random.Random(5)
    for _ in range(3000):
        text = "".join(rng.choices("0123456789", k=rng.randrange(1, rng.choice([8, 21]))))
        text = rng.choice(["", "-"]) + damaged(rng, text, ["", "", ".", ".", "..", *"/:e -é"])
        rows = ["-7,9"] * rng.choice([1, 8, 11])  # Whole groups of rows are converted together.
        row = rng.randrange(len(rows))
        rows[row] = rng.choice(["{},9", '"{}",9']).format(text)
        fields = scan("\n".join(rows)).fields
        for kind, form, convert in [
            ("int64", r"-?\d+", int),
            ("double", r"-?(\d+\.?\d*|\.\d+)", float),
        ]:
            found, is_plain = fields.numbers(0, pa.type_for_alias(kind)), re.fullmatch(form, text)
            if found is None:
                assert not is_plain or len(text) > 15, text
            else:
                assert is_plain and repr(found[row].as_py()) == repr(convert(text)), text
                assert found.to_pylist().count(-7) >= len(rows) - 1


@pytest.mark.parametrize(("extra", "ending"), [(0, b"\n"), (1, b"\n"), (1, b""), (1, b"\n{}")])
def test_a_long_block_of_json_still_limits_each_line(monkeypatch, extra, ending):
    monkeypatch.setattr(Blocks, "lengthen", lambda text: setattr(text, "_scale", 4))
    line = b'{"a":"%b"}' % (b"x" * (MAX_RECORD_BYTES - 8 + extra))
    file = io.BytesIO(b'{"a":"y"}\n' * 200_000 + line + ending)
    with pytest.raises(ow.OpweaveError, match="longer than") if extra else contextlib.nullcontext():
        table = ow.select("SELECT COUNT(s.a) FROM S3Object s", file, format="jsonl").read_all()
        assert table[0][0].as_py() == 200_001


def test_searches_match_python_s():
    rng = random.Random(6)
    texts = [
        "".join(rng.choices("ab,", k=rng.choice([0, 1, 2, 3, 31, 32, 70]))) for _ in range(300)
    ]
    fields = scan("".join(f'"{text}",ab\r\n' for text in texts)).fields
    tests = {(1, 1): str.__eq__, (1, 0): str.startswith, (0, 1): str.endswith}
    for needle in ["a", "ab", "b,a", "abba", *(text[-32:] for text in texts[:20] if text)]:
        for anchors, test in {**tests, (0, 0): str.__contains__}.items():
            found = fields.search(0, [needle.encode()], *anchors)
            assert found.tolist() == [test(text, needle) for text in texts]


def test_json_lines_are_taken_only_if_python_takes_them():
    rng, taken = random.Random(2), 0
    for _ in range(4000):
        whole = some_json(rng)
        assert of_json(bytearray(whole.encode()))
        text = damaged(rng, whole, ["", *'"\\,:{}0-+.eE\n\t\0n'])
        if not (result := of_json(bytearray(text.encode()))):
            continue
        (found, keys), taken = result, taken + 1
        rows = [json.loads(line) for line in text.removesuffix("\n").split("\n")]
        for number, key in enumerate(keys):
            pairs = zip(found.texts(number).to_pylist(), found.first_bytes(number), strict=True)
            got = [field if first == ord('"') else json.loads(field) for field, first in pairs]
            assert got == [row[key] for row in rows]
    assert 200 < taken < 3800


@pytest.mark.parametrize(
    ("sql", "data"),
    [
        ("SELECT SUM(CAST(b AS INT)), MAX(CAST(c AS FLOAT))", 'a,b,c\n"x,""y",1,2.5\nz,"2",1e3'),
        ("SELECT CAST(b AS INT)", "a,b\n1, 2\n3,0x1F\n"),
        ("SELECT *", 'a,b\r\n"1\r\n2",\r\n,"é"""\r\n'),
        ("SELECT *", "a,b\n1\n2,3,4\n"),
        ("SELECT b, a + 1, a / 2, a.x", "a,b\n1\n3,4\n"),
        ("SELECT SUM(a), MIN(b), AVG(a)", "a,b\n1,2.0\n2,3\n"),
        ("SELECT a = '', a != 'x', a IN ('x', 'yy'), a LIKE 'y%', b LIKE '%'", "a,b\n,1\nx,\nyy,"),
        ("SELECT a = 'x', b = 'x'", 'a,b\n"""",x\nx\n'),
        ("SELECT CASE WHEN a != '' THEN a * 2 END", "a,b\n,1\n4,2\n"),
        ("SELECT COUNT(*)", "a,b\n1,2\n\n3,4\n"),
        ("SELECT s.a, s.b, s.c", '{"a":1,"b":"x","c":true}\n{"a":null,"b":null,"c":false}'),
        ("SELECT s.a", '{"a":1}\n' * 5 + '{"a":"2"}\n'),
        ("SELECT s.a", '{"a":1}\n' * 5 + '{"a":2.5}\n{"a":99999999999999999999}\n'),
        ("SELECT s.a", '{"a":true}\n' * 5 + '{"a":1}\n'),
        ("SELECT s.ab", '{"ab":null,"AB":1}\n{"ab":null,"AB":2}\n'),
        ("SELECT COUNT(*)", '{"a":1}\n' * 5 + '{"a":01}\n'),
    ],
)
def test_a_large_input_gives_the_answers_of_a_small_one(ask, monkeypatch, sql, data):
    def answer():
        reading = JsonInput("LINES") if data.startswith("{") else None
        try:
            return ask(f"{sql} FROM S3Object s", data, reading, JsonOutput())
        except SelectError as error:
            return error.code

    monkeypatch.setattr(csv_input, "_python_budget", 10**9)
    small = answer()
    monkeypatch.setattr(csv_input, "_python_budget", 0)
    monkeypatch.setattr(blocks, "LARGE_BYTES", 0)
    assert answer() == small


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])
def test_they_compile_for_the_plainest_processors(triple):
    assert compile_object(code.text(), Machine(triple, "generic", ""))
