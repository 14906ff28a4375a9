import io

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
    found = select("SELECT m(NULLIF(a, ''), b) AS y FROM S3Object WHERE id > 1", models=pair)
    assert found == {"y": [{"less": -17.5, "more": 22.5}, None]}


@pytest.mark.parametrize(
    ("call", "words"),
    [("m(b, id)", "AS"), ("m(a, b).most", "no output"), ("m(a, b)", "record 3"), ("m(a)", "'b'")],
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
        (b"a;b\n#1;2\n", "--delimiter ';'", {"delimiter": ";"}),
        (b"Title,\na,b\n#1,2\n", "--skip", {"skip": 1}),
        (b"a,b\r#1,2\r", "--record-delimiter", {"record_delimiter": "\r"}),
        ("a,b\n#1,2\n".encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    ],
)
def test_a_misread_layout_names_the_option_that_reads_it(data, words, options):
    with pytest.raises(ow.OpweaveError, match=words):
        select("SELECT * FROM S3Object", data)
    assert select("SELECT * FROM S3Object", data, **options) == {"a": ["#1"], "b": ["2"]}


def test_a_line_of_spaces_is_no_row():
    assert select("SELECT a FROM S3Object", b"a,b\n  \n1,2\n") == {"a": ["1"]}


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
