import random

import pytest

from opweave.sql.evaluation import kernels, numeric
from opweave.sql.readers import blocks
from opweave.sql.request import JsonInput, JsonOutput, SelectError
from opweave.sql.syntax import MAX_DEPTH

ROW = "n,x,word,blank,at\n007,2.5,Straße,,2021-01-31T23:30:05.25+05:30\n"
ANSWERS = {
    "2 + 3 * 4 - -1": "15",
    "-7 / 2, -7 % 3, 7.0 / 2, 1e3, 0.1 + 0.2": "-3,-1,3.5,1000,0.3",
    "-9223372036854775808, 1e21, 1e-6, 4e6": "-9223372036854775808,1e+21,0.000001,4000000",
    "n, n = 7, n = '7', n + 1, n / 2, x * 2, n > x": "007,true,false,8,3,5,true",
    "CAST(x AS INT), CAST(' 9007199254740993.5 ' AS INT)": "2,9007199254740993",
    "NULL = NULL, NULL OR TRUE, NULL AND FALSE, 1 < 'a', 1 != 'a'": ",true,false,,true",
    "1 IN (2, NULL), 1 IN [1, NULL], n NOT BETWEEN 1 AND 5": ",true,true",
    "blank != '' AND CAST(blank AS INT) > 1": "false",
    "CASE blank WHEN '' THEN 0 ELSE 1 / 0 END, COALESCE(NULLIF(blank, ''), n, 1 / 0)": "0,007",
    "UPPER(word), CHAR_LENGTH(word), SUBSTRING(word FROM 0 FOR 3)": "STRASSE,6,St",
    "TRIM(LEADING '0' FROM n), TRIM('  a ')": "7,a",
    "word LIKE '%a_e', word LIKE '%ra%', word LIKE 's%', '5%' LIKE '_!%' ESCAPE '!'": (
        "true,true,false,true"
    ),
    "DATE_ADD(month, 1, at)": "2021-02-28T23:30:05.25+05:30",
    "DATE_DIFF(day, `2021-01-01T23:00Z`, `2021-01-02T01:00Z`), DATE_DIFF(month, at, `2020T`)": (
        "0,-12"
    ),
    "TO_STRING(at, 'MMM d yy h:mm a SSS XX'), EXTRACT(TIMEZONE_MINUTE FROM at)": (
        "Jan 31 21 11:30 PM 250 +0530,30"
    ),
    "COUNT(*), SUM(n) / 2, AVG(n) / 2, MAX(x), MIN(NULL)": "1,3,3.5,2.5,",
}
FAULTS = {
    "9223372036854775807 + n": "IntegerOverflow",
    "x / 0": "EvaluatorDivisionByZero",
    "CAST('0x1F' AS INT)": "CastFailed",
    "CAST('1e99999999999999999999' AS DECIMAL)": "CastFailed",
    "blank + 1": "CastFailed",
    "colour": "MissingHeaders",
    "_0": "InvalidColumnIndex",
    "n, COUNT(*)": "UnsupportedSqlStructure",
    "*, n": "ParseAsteriskIsNotAloneInSelectList",
    "nothing(n)": "UnsupportedFunction",
    "LOWER(n, n)": "EvaluatorInvalidArguments",
    "DATE_ADD(year, 99999, at)": "EvaluatorInvalidArguments",
    "word LIKE 'a!' ESCAPE '!'": "LikeInvalidInputs",
    "n ? 1": "LexerInvalidChar",
    "NOT " * 5000 + "TRUE": "UnsupportedSqlStructure",
    "n," * 200_000 + "n": "ExpressionTooLong",
}


@pytest.mark.parametrize("items", ANSWERS)
def test_answers(ask, items):
    assert ask(f"SELECT {items} FROM S3Object", ROW) == ANSWERS[items] + "\n"


@pytest.mark.parametrize("items", FAULTS, ids=lambda items: items[:30])
def test_faults(ask, items):
    with pytest.raises(SelectError) as caught:
        ask(f"SELECT {items} FROM S3Object", ROW)
    assert caught.value.code == FAULTS[items]


def test_the_deepest_and_the_widest_expressions_run(ask):
    depth = MAX_DEPTH - 2
    for opener, closer in [("(", " + 0.0)"), ("COALESCE(", ")"), ("CAST(", " AS INT)")]:
        assert ask(f"SELECT {opener * depth}n{closer * depth} = 7 FROM S3Object", ROW) == "true\n"
    shared = "(" * 40 + "TRUE" + " BETWEEN FALSE AND (n = 7))" * 40
    wide = " OR ".join(f"n = {k}" for k in range(1000, 0, -1))
    assert ask(f"SELECT {shared}, {wide} FROM S3Object", ROW) == "true,true\n"


def test_a_pattern_that_would_backtrack_ends(ask):
    sql = f"SELECT v LIKE '{'%a' * 50}b' FROM S3Object"
    assert ask(sql, "v\n" + "a" * 50_000) == "false\n"


def test_null_and_missing(ask):
    sql, data = "SELECT s.a, s.a IS MISSING AS m FROM S3Object s", '{"a":1}\n{"a":null}\n{}\n'
    expected = '{"a":1,"m":false}\n{"a":null,"m":false}\n{"m":true}\n'
    assert ask(sql, data, JsonInput("LINES"), JsonOutput()) == expected


def test_rows_before_a_fault_come_first_and_a_limit_stops_short_of_it(ask, chunks):
    sql, data = "SELECT CAST(n AS INT) FROM S3Object", "n\n1\n2\n3\nx\n5\n"
    assert ask(f"{sql} WHERE n > 1 LIMIT 2", data) == "2\n3\n"
    payloads = []
    with pytest.raises(SelectError, match="at record 4"):
        payloads.extend(chunk.payload for chunk in chunks(sql, data))
    assert b"".join(payloads) == b"1\n2\n3\n"


def _number(rng, depth):
    if not depth or rng.random() < 0.2:
        return rng.choice(["a", "b", "c", "big", "0", "3", "-1", "2.5", "2e0", "NULL"])
    x, y = _number(rng, depth - 1), _number(rng, depth - 1)
    return rng.choice(
        [
            *(f"({x} {operator} {y})" for operator in "+-*/%"),
            f"CAST({x} AS {rng.choice(['INT', 'FLOAT'])})",
            f"CASE WHEN {_condition(rng, depth - 1)} THEN {x} ELSE {y} END",
        ]
    )


def _condition(rng, depth):
    if depth and rng.random() < 0.5:
        x, y = _condition(rng, depth - 1), _condition(rng, depth - 1)
        return rng.choice([f"({x} AND {y})", f"({x} OR {y})", f"(NOT {x})"])
    x, y = _number(rng, depth), _number(rng, 0)
    return rng.choice([f"{x} < {y}", f"{x} != {y}", f"{x} IS NULL", f"{x} IN ({y}, 1)"])


@pytest.mark.parametrize(("compiled", "count"), [(False, 150), (True, 12)])
def test_graphs_and_kernels_agree_with_single_values(ask, monkeypatch, compiled, count):
    rng = random.Random(count)
    rows = [(k % 5 - 2, k % 3, rng.choice([0.5, -1.25, 3]), 2**53 + k * 2**55) for k in range(40)]
    table = "a,b,c,big\n" + "".join(f"{a},{b},{c},{big}\n" for a, b, c, big in rows)
    lines = "".join(f'{{"a":{a or "null"},"b":{b},"c":{c},"big":{big}}}\n' for a, b, c, big in rows)

    def outcome(*args):
        try:
            return ask(*args)
        except SelectError as error:
            return error.code

    requests = []
    for _ in range(count):
        x = _number(rng, 2)
        items = rng.choice([x, _condition(rng, 2), f"MIN({x}), MAX({x}), COUNT({x})", "SUM(a * b)"])
        sql = f"SELECT {items} FROM S3Object WHERE {_condition(rng, 1)}"
        requests.append(rng.choice([(sql, table, None), (sql, lines, JsonInput("LINES"))]))
    if compiled:
        monkeypatch.setattr(blocks, "LARGE_BYTES", 0)
    found = [outcome(*request) for request in requests]
    for module, name in [(numeric, "column"), (numeric, "partials"), (kernels, "apply")]:
        monkeypatch.setattr(module, name, lambda *args: None)
    for (sql, data, reading), fast in zip(requests, found, strict=True):
        # A comment, or the other type of JSON, keeps Arrow's readers out as well.
        slow = outcome(sql, data, JsonInput()) if reading else outcome(sql, data + "#\n")
        assert fast == slow, sql
