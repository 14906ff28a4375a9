"""The native scanners either decline a block, or read it as Python's csv and json modules do."""

import csv
import io
import json
import random

import pytest

from opweave.runtime.compiler import compile_object
from opweave.runtime.machine import Machine
from opweave.sql.columns import FIELD
from opweave.sql.readers import blocks
from opweave.sql.readers.scanning import code
from opweave.sql.readers.scanning.fields import of_csv, of_json
from opweave.sql.request import JsonInput, JsonOutput, SelectError

WORDS = ["", "a", "São", "12", "x" * 70, " ", "a,b", '"', 'say "no"', "two\nlines", '""', ","]
VALUES = [0, -7, 2.5, -1e-7, 1e22, "", "é", "y" * 40, "a}, {b", True, False, None]


def columns_of(found):
    count = found.step // found.span
    return [found.column(number, FIELD).to_pylist() for number in range(count)]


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
        found = of_csv(bytearray(text.encode()), b",", b'"')
        assert list(map(list, zip(*columns_of(found), strict=True))) == rows


def test_damaged_csv_is_declined_unless_it_is_still_regular():
    rng, taken = random.Random(1), 0
    for _ in range(2000):
        text = damaged(rng, some_csv(rng, "\n")[1], ["", '"', ",", "\n", "z", "\0"])
        if found := of_csv(bytearray(text.encode()), b",", b'"'):
            taken += 1
            wanted = list(csv.reader(io.StringIO(text), strict=True))
            assert list(map(list, zip(*columns_of(found), strict=True))) == wanted
    assert 100 < taken < 1900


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
        for number, (key, column) in enumerate(zip(keys, columns_of(found), strict=True)):
            pairs = zip(column, found.first_bytes(number), strict=True)
            got = [field if first == ord('"') else json.loads(field) for field, first in pairs]
            assert got == [row[key] for row in rows]
    assert 200 < taken < 3800


@pytest.mark.parametrize(
    ("sql", "data"),
    [
        ("SELECT SUM(CAST(b AS INT)), MAX(CAST(c AS FLOAT))", 'a,b,c\n"x,""y",1,2.5\nz,"2",1e3'),
        ("SELECT CAST(b AS INT)", "a,b\n1, 2\n3,0x1F\n"),
        ("SELECT *", 'a,b\r\n"1\r\n2",\r\n,"é"""\r\n'),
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

    small = answer()
    monkeypatch.setattr(blocks, "LARGE_BYTES", 0)
    assert answer() == small


@pytest.mark.parametrize("triple", ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"])
def test_they_compile_for_the_plainest_processors(triple):
    assert compile_object(code.text(), Machine(triple, "generic", ""))
