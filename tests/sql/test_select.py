import io
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opweave as ow
from opweave.cli import main
from opweave.execution.options import Options
from opweave.frontends.tensorflow.features import find_features
from opweave.models.definition import Definition
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import Port
from opweave.sql.evaluation import models
from opweave.sql.readers import blocks, csv_input, parquet_pages
from opweave.sql.writers import tables

TABLE = b"id,b,a\n1,10,1.5\n2,20,2.5\n3,30,\n"
COLUMN = ow.TensorSpec(np.float32, (None,))


def model(function, inputs, outputs):
    ports = [{name: Port.dense(spec) for name, spec in side.items()} for side in (inputs, outputs)]
    definition = Definition(lambda _, xs: function(*xs), *ports, find_features=find_features)
    return Model(Instance(definition, Options("numpy")))


def select(sql, data=TABLE, **options):
    return ow.select(sql, io.BytesIO(data), **options).read_all().to_pydict()


@pytest.fixture
def pair():
    outputs = {"less": COLUMN, "more": COLUMN}
    return {"m": model(lambda a, b: [a - b, a + b], {"a": COLUMN, "b": COLUMN}, outputs)}


@pytest.mark.parametrize("args", ["s.*", "b, a", "a + 0, b + 0", "b + 0 AS b, a + 0 AS a"])
def test_arguments_bind_by_name_or_position(pair, monkeypatch, args):
    monkeypatch.setattr(models, "BATCH_ROWS", 1)
    sql = f"SELECT m({args}).less FROM S3Object s WHERE a != '' AND m({args}).more > 0"
    assert select(sql, models=pair) == {"less": [-8.5, -17.5]}


def test_a_null_argument_gives_null(pair):
    with pytest.warns(UserWarning, match="NULL"):
        found = select("SELECT m(NULLIF(a, ''), b) AS y FROM S3Object WHERE id > 1", models=pair)
    assert found == {"y": [{"less": -17.5, "more": 22.5}, None]}


@pytest.mark.parametrize(
    ("call", "words"),
    [("m(b, id)", "AS"), ("m(a, b).most", "no output"), ("m(a)", "'b'")],
)
def test_bad_calls(pair, call, words):
    with pytest.raises(ow.OpweaveError, match=words):
        select(f"SELECT {call} FROM S3Object", models=pair)


def test_columns_fill_one_input():
    matrix = ow.TensorSpec(np.float32, (None, 2))
    given = {"twice": model(lambda x: [x * 2], {"x": matrix}, {"y": matrix})}
    found = select("SELECT twice(id, b) y, twice([b, 1])[0] z FROM S3Object LIMIT 2", models=given)
    assert found == {"y": [[2, 20], [4, 40]], "z": [20, 40]}


def test_rows_become_examples():
    def parse(records):
        keys, none = np.array([b"a", b"id"], object), np.array([], object)
        defaults = [np.float32(-1), np.int64(0)]
        unused = dict.fromkeys(["sparse_types", "ragged_value_types", "ragged_split_types"], ())
        found = ow.raw.ParseExampleV2(
            records, none, none, keys, none, defaults, num_sparse=0, dense_shapes=[(), ()], **unused
        )
        a, number = found[3]
        return [a * ow.astype(number, np.float32)]

    given = {"m": model(parse, {"examples": ow.TensorSpec(object, (None,))}, {"y": COLUMN})}
    assert select("SELECT m(s.*) y FROM S3Object s", models=given) == {"y": [1.5, 5, -3]}


def test_types_of_the_result():
    lines = b'{"n":1,"v":1}\n{"n":2.5,"v":"x","late":[true]}\n'
    found = select("SELECT * FROM S3Object", lines, format="jsonl")
    assert found == {"n": [1.0, 2.5], "v": ["1", "x"], "late": [None, [True]]}
    assert select("SELECT id FROM S3Object WHERE id > 9") == {"id": []}


@pytest.mark.parametrize(("last", "words"), [(b'{"n":0.5}', "CAST"), (b'{"m":1}', "'m'")])
def test_a_late_value_that_does_not_fit_is_refused(monkeypatch, last, words):
    monkeypatch.setattr(tables, "LOOKAHEAD_ROWS", 1)
    with pytest.raises(ow.OpweaveError, match=words):
        select("SELECT * FROM S3Object", b'{"n":1}\n' * 9000 + last, format="jsonl")


@pytest.mark.parametrize(
    ("data", "words", "options"),
    [
        (b"Title\na, b\n#1, 2\n", "--skip", {"skip": 1}),
        (b"Title,\na,b\n#1,2\n", "--skip", {"skip": 1}),
        ("a,b\n#1,2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    ],
)
def test_a_misread_layout_names_the_option_that_reads_it(data, words, options):
    with pytest.raises(ow.OpweaveError, match=words):
        select("SELECT * FROM S3Object", data)
    assert select("SELECT * FROM S3Object", data, **options) == {"a": ["#1"], "b": ["2"]}


CLEAN = 'id,item name,n\n1,tea,3\n2,"cake, large",5\n'
SAVED = {
    "semicolons": "id;item name;n\n1;tea;3\n2;cake, large;5\n",
    "tabs": "id\titem name\tn\n1\ttea\t3\n2\tcake, large\t5\n",
    "bars": "id|item name|n\n1|tea|3\n2|cake, large|5\n",
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "sep": "\ufeffsep=:\r\nid:item name:n\r\n1:tea:3\r\n2:cake, large:5\r\n",
    "header spaces": CLEAN.replace("id,item name,n", " id ,item name ,n "),
    "spaces": 'id, item name, n\n1, tea, 3\n2, "cake, large", 5\n',
    "spaces in the rows": 'id,item name,n\n1, tea, 3\n2, "cake, large", 5\n',
    "aligned": 'id , item name     , n\n1  , tea           , 3\n2  , "cake, large" , 5\n',
    "filler": ",,\n" + CLEAN.replace("3\n", "3\n  \n") + ",,\n, ,\r\n",
    "last separator": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("budget", [0, 10**9])
def test_a_file_as_people_save_it_gives_the_clean_file_s_result(monkeypatch, form, budget):
    monkeypatch.setattr(csv_input, "_python_budget", budget)
    data = SAVED[form].encode()
    wanted = {"id": ["1", "2"], "item name": ["tea", "cake, large"], "n": ["3", "5"]}
    assert select("SELECT * FROM S3Object", data) == wanted
    sql = """SELECT COUNT(*) c, SUM(n) s FROM S3Object WHERE "item name" != 'tea'"""
    assert select(sql, data) == {"c": [1], "s": [5]}


def test_what_may_be_data_is_kept():
    assert select("SELECT * FROM S3Object", b"a,b\n1, x\n2,y\n")["b"] == [" x", "y"]
    assert select("SELECT * FROM S3Object", b"a,b|c|d\n1,x|y|z\n")["b|c|d"] == ["x|y|z"]
    assert select("SELECT * FROM S3Object", b"a,b;c;d\n1,x;y;z\n")["b;c;d"] == ["x;y;z"]
    assert select("SELECT * FROM S3Object", b"a;b\n1;2\n", delimiter=",") == {"a;b": ["1;2"]}
    assert select('SELECT " b" AS b FROM S3Object', b"a, b\n1,2\n") == {"b": ["2"]}
    with pytest.raises(ow.OpweaveError, match="decimal point, not a comma"):
        select("SELECT SUM(b) FROM S3Object", b"a;b\n1;2,5\n")


def test_the_server_keeps_amazon_s_rules(ask):
    assert ask("SELECT * FROM S3Object", "a;b\n1; 2\n") == "1; 2\n"
    assert ask("SELECT COUNT(*) FROM S3Object", "a,b\n,\n") == "1\n"
    with pytest.raises(ow.OpweaveError, match="no column 'c'"):
        ask("SELECT a AS c FROM S3Object WHERE c > 1", "a\n1\n")


@pytest.mark.parametrize("budget", [0, 10**9])
@pytest.mark.parametrize("args", ["s.*", "a * 1 AS a, b", "CAST(a AS FLOAT), b + 0"])
def test_an_empty_cell_gives_its_row_null_and_is_counted(pair, monkeypatch, args, budget):
    monkeypatch.setattr(csv_input, "_python_budget", budget)
    with pytest.warns(UserWarning, match="NULL from 'm'.*: 2"):
        found = select(f"SELECT m({args}).more y FROM S3Object s", TABLE + b"4,40, \n", models=pair)
    assert found == {"y": [11.5, 22.5, None, None]}


def test_a_json_number_in_quotes_is_compared_as_a_number():
    lines = b'{"n":"5"}\n{"n":3}\n{"n":"2.5"}\n{"n":"many"}\n'
    for condition, wanted in [("n > 4", 1), ("NOT n > 4", 2), ("n IN (3, 5)", 2)]:
        with pytest.warns(UserWarning, match="compared with a number.*: 1"):
            found = select(
                f"SELECT COUNT(*) c FROM S3Object WHERE {condition}", lines, format="jsonl"
            )
        assert found == {"c": [wanted]}


@pytest.mark.parametrize("budget", [0, 10**9])
def test_a_star_beside_a_score_that_where_names(pair, monkeypatch, budget):
    monkeypatch.setattr(csv_input, "_python_budget", budget)
    sql = "SELECT s.*, m(s.*) AS y, b * 2 AS id FROM S3Object s WHERE id < 3 AND y.more > 20"
    score = {"less": -17.5, "more": 22.5}
    assert select(sql, models=pair) == {
        "id": ["2"],
        "b": ["20"],
        "a": ["2.5"],
        "y": [score],
        "id_": [40],
    }


def test_a_column_comes_before_an_alias_in_each_row():
    lines = b'{"a":1,"n":9}\n{"a":2}\n{"a":9}\n{"a":9,"n":0}\n'
    sql = "SELECT a + 0 AS n FROM S3Object WHERE n > 5"
    assert select(sql, lines, format="jsonl") == {"n": [1, 9]}


def test_base64_objects_are_bytes():
    def length(x):
        return [ow.raw.StringLength(x)]

    texts, sizes = ow.TensorSpec(object, (None,)), ow.TensorSpec(np.int32, (None,))
    given = {"m": model(length, {"x": texts}, {"y": sizes})}
    sql, lines = "SELECT m(s.*) y FROM S3Object s", b'{"x":{"b64":"//79"}}\n{"x":"ab"}\n'
    assert select(sql, lines, format="jsonl", models=given) == {"y": [3, 2]}
    with pytest.raises(ow.OpweaveError, match="base64"):
        select(sql, b'{"x":{"b64":"!"}}', format="jsonl", models=given)


@pytest.mark.parametrize("is_nullable", [False, True])
@pytest.mark.parametrize("limit", [0, 2000, 10**6])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_parquet_pages_are_read_as_arrow_reads_them(monkeypatch, is_nullable, limit, version):
    monkeypatch.setattr(blocks, "LARGE_BYTES", 0)
    read = parquet_pages.read
    monkeypatch.setattr(parquet_pages, "read", spy := mock.Mock(wraps=read))
    rng = np.random.default_rng(0)
    numbers = rng.integers(-999, 999, 3000).repeat(rng.choice([1, 1, 20], 3000))[:3000]
    arrays = {kind: pa.array(numbers.astype(kind)) for kind in ("f4", "f8", "i8")}
    arrays["same"] = pa.array([7] * 3000)
    table = pa.table(arrays, pa.schema((k, x.type, is_nullable) for k, x in arrays.items()))
    table = table.append_column("holes", pa.array(numbers, mask=numbers > 900))
    options = {"use_dictionary": limit > 0, "dictionary_pagesize_limit": limit or None}
    options |= {"data_page_size": 500, "write_batch_size": 100, "write_statistics": is_nullable}
    pq.write_table(table, file := io.BytesIO(), 2000, data_page_version=version, **options)
    assert select("SELECT * FROM S3Object", file.getvalue(), format="parquet") == table.to_pydict()
    taken = [read(*call.args) is not None for call in spy.call_args_list]
    assert sum(taken) == 6


def command(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(["select", *map(str, arguments)])
    return caught.value.code


def test_the_command_writes_each_format_and_keeps_a_file_on_failure(tmp_path, capfd):
    source, result = tmp_path / "in.csv", tmp_path / "out.parquet"
    source.write_bytes(TABLE)
    assert command("SELECT b * 2 AS c FROM S3Object LIMIT 2", source, "-o", result) == 0
    assert command("SELECT a * 2 FROM S3Object", source, "-o", result) == 1
    assert pq.read_table(result) == pa.table({"c": [20, 40]})
    assert "at record 3" in capfd.readouterr().err
    for form, text in [("csv", "c 20 40"), ("jsonl", '{"c":20} {"c":40}'), ("table", "20 40")]:
        assert command("SELECT * FROM S3Object", result, "--to", form) == 0
        assert " ".join(capfd.readouterr().out.split()).endswith(text)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_damaged_parquet_page_is_an_error_or_is_read_as_arrow_reads_it(monkeypatch, is_indexed):
    monkeypatch.setattr(blocks, "LARGE_BYTES", 0)
    table, rng = pa.table({"n": np.arange(30.0) % 5}), np.random.default_rng(1)
    pq.write_table(table, file := io.BytesIO(), use_dictionary=is_indexed, write_statistics=False)
    for place in rng.integers(4, 90, 100):
        data = bytearray(file.getvalue())
        data[place] = rng.integers(256)
        try:
            wanted = pq.ParquetFile(io.BytesIO(data)).read(use_threads=False)["n"].to_pylist()
        except (pa.ArrowException, OSError):
            wanted = None
        try:
            found = select("SELECT n FROM S3Object", bytes(data), format="parquet")["n"]
        except ow.OpweaveError:
            found = None
        assert wanted is None or repr(found) == repr(wanted) or (found is None and not wanted), (
            place
        )
