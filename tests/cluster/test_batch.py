"""Batches in one process."""

import fcntl
import gzip
import json
import os
import signal
import subprocess
import sys
import time
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import opweave as ow
from opweave import cli
from opweave.cluster import job

ALL = "SELECT CAST(n AS INT) AS n FROM S3Object"
WEIGHT = np.arange(6, dtype=np.float32).reshape(3, 2)
VECTOR = ow.TensorSpec(np.float32, (None,))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(name, *lines):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("".join(f"{line}\n" for line in lines))


def column(name="n"):
    return sorted(pq.read_table("out")[name].to_pylist())


def statuses(outcomes):
    return [each.status for each in outcomes]


def save_product(weight=WEIGHT, rows=None):
    spec = ow.TensorSpec(np.float32, (rows, 3))
    ow.save(lambda x: {"y": x @ weight, "total": ow.sum(x, axis=1)}, "model", spec)


def test_folders_and_globs_give_each_file_once():
    put("in/a/part.csv", "n", 1, 2)
    put("in/b/part.csv", "n", 3)
    put("in/b/_scratch.csv", "n", 100)
    put("in/notes.md", "words")
    put("_loose.jsonl", '{"n": 4}')
    Path("in/c.csv.gz").write_bytes(gzip.compress(b"n\n5\n"))
    pq.write_table(pa.table({"n": [6]}), "in/d.parquet")
    Path("link.csv").symlink_to("in/a/part.csv")
    outcomes = ow.batch(ALL, ["in", "in/**/part.csv", "*.jsonl", Path("link.csv")], "out")
    assert statuses(outcomes) == ["done"] * 5
    assert column() == [1, 2, 3, 4, 5, 6]
    assert [pq.read_table(each.output).num_rows for each in outcomes] == [1, 1, 2, 1, 1]


def test_results_inside_the_input_folder_are_not_inputs():
    put("a.csv", "n", 1)
    ow.batch(ALL, ".", "out")
    assert statuses(ow.batch(ALL, ".", "out")) == ["skipped"]


def test_a_model_scores_tables_and_arrays_alike(monkeypatch):
    save_product()
    x = np.random.default_rng(0).integers(-9, 9, (2500, 3)).astype(np.float32)
    Path("in").mkdir()
    np.save("in/a.npy", x[:1500])
    np.savez("in/b.npz", x=x[1500:2000].astype(np.float64), unused=[1])
    put("in/c.csv", "p,q,r", *(",".join(map(str, row)) for row in x[2000:2400]))
    pq.write_table(pa.table({"x": x[2400:].tolist()}), "in/d.parquet")
    np.save("in/e.npy", x[:0])
    loads = []
    monkeypatch.setattr(job, "load", lambda *a, **k: loads.append(a) or ow.load(*a, **k))
    assert [each.rows for each in ow.batch("model", "in", "out")] == [1500, 500, 400, 100, 0]
    found = pq.read_table("out").to_pydict()
    assert found == {"total": x.sum(1).tolist(), "y": (x @ WEIGHT).tolist()}
    assert len(loads) == 1


def test_a_model_of_one_row_at_a_time():
    save_product(rows=1)
    np.save("a.npy", np.eye(3))
    ow.batch("model", "a.npy", "out")
    assert pq.read_table("out")["y"].to_pylist() == WEIGHT.tolist()


def test_kept_columns_stand_beside_outputs_and_null_gives_null():
    ow.save(lambda a, b: {"y": ow.stack([a - b, a], axis=1), "z": b}, "model", VECTOR, VECTOR)
    put("a.jsonl", '{"id": 1, "b": 1, "a": 5}', '{"id": 2, "b": null, "a": 5}')
    np.savez("b.npz", id=[3], a=[7], b=[4])
    for _ in ("done", "skipped"):
        with pytest.warns(UserWarning, match="NULL.*: 1"):
            ow.batch("model", ["a.jsonl", "b.npz"], "out", keep="id")
    found = pq.read_table("out").to_pydict()
    assert found == {"id": [1, 2, 3], "y": [[4, 5], None, [3, 7]], "z": [1, None, 4]}


def test_a_kept_column_is_not_part_of_the_only_input():
    save_product()
    put("in/a.csv", "p,id,q,r", "1,first,2,3")
    put("in/b.csv", "p,id,q,r")
    put("in/c.jsonl", '{"id": "second", "x": [4, 5, 6], "unused": 0}')
    ow.batch("model", "in", "out", keep=["id"])
    found = pq.read_table("out", columns=["id", "total"]).to_pydict()
    assert found == {"id": ["first", "second"], "total": [6, 15]}


def test_each_file_meets_the_model_as_it_was_saved():
    calls = ow.Variable(np.float32(0))

    def count(n):
        calls.assign(calls + 1)
        return {"n": n + calls}

    ow.save(count, "model", VECTOR)
    put("in/a.csv", "n", 10)
    put("in/b.csv", "n", 20)
    ow.batch("model", "in", "out")
    assert column() == [11, 21]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": [1], "c": [2]}, "no array called 'b'; it holds 'a', 'c'"),
        ({"a": [1], "b": [2, 3]}, "same number of rows"),
        ({"a": 1, "b": 2}, "same number of rows"),
        ({"a": [None], "b": [1]}, "cannot be read as a NumPy file"),
    ],
)
def test_bad_arrays_are_explained(arrays, message):
    ow.save(lambda a, b: a + b, "model", VECTOR, VECTOR)
    np.savez("a.npz", **arrays)
    with pytest.raises(ow.OpweaveError, match=message):
        ow.batch("model", "a.npz", "out")


def test_aggregates_combine_exactly():
    big = 2**63 - 1
    put("in/a.jsonl", *[json.dumps({"n": big, "x": 0.5})] * 2)  # Its own sum is beyond 64 bits.
    put("in/b.jsonl", json.dumps({"n": -big, "x": 4.0}), '{"n": -4, "x": null}', "{}")
    put("in/c.jsonl")
    put("in/d.csv", "n,x")
    items = "SUM(n) s, AVG(x) a, COUNT(x) c, MIN(n) m, MAX(x) h, 10 / COUNT(*) q, SUM(x * NULL) z"
    for expected in ("done", "skipped"):
        assert statuses(ow.batch(f"SELECT {items} FROM S3Object", "in", "out")) == [expected] * 4
        (row,) = pq.read_table("out").to_pylist()
        assert float(row.pop("a")) == np.mean([0.5, 0.5, 4])
        assert row == {"s": big - 4, "c": 3, "m": -big, "h": 4, "q": 2, "z": None}


def test_decimal_sums_keep_their_digits():
    put("in/a.csv", "n", "0.1")
    put("in/b.csv", "n", "0.20000000000000000001")
    ow.batch("SELECT SUM(CAST(n AS DECIMAL)) n FROM S3Object", "in", "out")
    assert column() == [Decimal("0.30000000000000000001")]


def test_a_total_is_withheld_until_every_file_is_in_it():
    ow.save(lambda n: n * 2, "model", VECTOR)
    arguments = "SELECT SUM(twice(n)) n FROM S3Object", "in", "out", {"twice": "model"}
    put("in/a.csv", "n", 1)
    ow.batch(*arguments)
    put("in/b.csv", "n", "two")
    with pytest.raises(ow.OpweaveError, match="1 of 2 files failed, so there is no total"):
        ow.batch(*arguments)
    assert not pq.read_table("out").num_rows
    assert not Path("out/_SUCCESS").exists()
    put("in/b.csv", "n", 2)
    assert statuses(ow.batch(*arguments)) == ["skipped", "done"]
    assert column() == [6]
    assert Path("out/_SUCCESS").exists()


def test_limit_applies_to_each_file():
    put("in/a.csv", "n", 1, 2, 3)
    put("in/b.csv", "n", 4, 5, 6)
    ow.batch(f"{ALL} LIMIT 2", "in", "out")
    assert column() == [1, 2, 4, 5]
    ow.batch("SELECT SUM(n) n FROM S3Object LIMIT 1", "in", "out", overwrite=True)
    assert column() == [21]
    ow.batch("SELECT SUM(n) n FROM S3Object LIMIT 0", "in", "out", overwrite=True)
    assert not pq.read_table("out").num_rows


def test_parts_get_one_schema_and_the_odd_one_fails():
    put("in/a.jsonl", '{"n": null}')
    put("in/b.jsonl", '{"n": 1}')
    put("in/c.jsonl", '{"n": "text"}')
    put("in/d.jsonl", '{"n": 2.5, "late": true}')
    put("in/e.jsonl", '{"n": 3}')
    for _ in range(2):
        with pytest.raises(ow.OpweaveError, match=r"1 of 5 .*\n.*c\.jsonl: Its columns do not fit"):
            ow.batch("SELECT * FROM S3Object", "in", "out")
        found = pq.read_table("out").to_pydict()
        assert found == {"n": [None, 1, 2.5, 3], "late": [None, None, True, None]}


def test_only_what_changed_is_done_again():
    for number, name in enumerate("abcd"):
        put(f"in/{name}.csv", "n", number)
    first = ow.batch(ALL, "in", "out")
    untouched, before = first[0].output.stat(), os.stat("in/b.csv")
    put("in/b.csv", "n", 7)
    os.utime("in/b.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    put("in/c.csv", "n")
    first[3].output.write_bytes(b"damaged")
    assert statuses(ow.batch(ALL, "in", "out")) == ["skipped", "done", "done", "done"]
    assert column() == [0, 3, 7]
    assert first[0].output.stat().st_ino == untouched.st_ino


@pytest.mark.parametrize("change", [{"work": f"{ALL} WHERE n > 0"}, {"comment": "#"}])
def test_another_query_or_option_needs_overwrite(change):
    put("a.csv", "n", 1)
    arguments = {"work": ALL, "inputs": "a.csv", "output": "out"}
    ow.batch(**arguments)
    with pytest.raises(ow.OpweaveError, match="another query, model or options"):
        ow.batch(**arguments | change)
    assert column() == [1]
    assert statuses(ow.batch(**arguments | change, overwrite=True)) == ["done"]


def test_new_weights_are_another_job():
    np.save("a.npy", np.eye(3))
    save_product()
    ow.batch("model", "a.npy", "out")
    save_product(WEIGHT + 1)
    with pytest.raises(ow.OpweaveError, match="another query, model or options"):
        ow.batch("model", "a.npy", "out")
    ow.batch("model", "a.npy", "out", overwrite=True)
    assert pq.read_table("out")["y"].to_pylist() == (WEIGHT + 1).tolist()


def test_a_renamed_input_is_not_counted_twice():
    put("in/a.csv", "n", 1)
    ow.batch(ALL, "in", "out")
    os.rename("in/a.csv", "in/b.csv")
    with pytest.raises(ow.OpweaveError, match=r"a\.csv', which is not among the inputs"):
        ow.batch(ALL, "in", "out")
    ow.batch(ALL, "in", "out", overwrite=True)
    assert column() == [1]


def test_files_of_others_are_never_touched():
    put("a.csv", "n", 1)
    Path("out").mkdir()
    pq.write_table(pa.table({"n": [9]}), "out/total.parquet")
    with pytest.raises(ow.OpweaveError, match="which no batch wrote"):
        ow.batch(ALL, "a.csv", "out", overwrite=True)
    assert os.listdir("out") == ["total.parquet"]


def test_two_runs_do_not_share_a_folder():
    put("a.csv", "n", 1)
    Path("out").mkdir()
    with open("out/.lock", "wb") as lock, pytest.raises(ow.OpweaveError, match="Another batch"):
        fcntl.flock(lock, fcntl.LOCK_EX)
        ow.batch(ALL, "a.csv", "out")


def test_a_killed_run_leaves_only_whole_files():
    put("in/a.csv", "n", -1)
    put("in/b.csv", "n", *range(300_000))
    sql = "SELECT CAST(n * 1.0 AS INT) n FROM S3Object"  # DECIMALs are slow, which gives time.
    with subprocess.Popen(
        [sys.executable, "-m", "opweave", "batch", sql, "in", "-o", "out"]
    ) as run:
        while not (any(Path("out").glob("a-*")) and any(Path("out").glob(".opweave-*/*/new"))):
            assert run.poll() is None
            time.sleep(0.002)
        run.send_signal(signal.SIGKILL)
    assert column() == [-1]
    assert len(list(Path("out").rglob("*.parquet"))) == 1
    assert statuses(ow.batch(sql, "in", "out")) == ["skipped", "done"]
    assert column() == list(range(-1, 300_000))
    assert not any(Path("out").glob(".opweave-*"))


def test_the_command_reports_a_bad_file_and_keeps_the_rest(capsys):
    put("in/a.csv", "n\tm", "1\t0")
    put("in/b.csv", "n\tm", *(f"{n}\t0" for n in range(20_000)), "x\t0")
    put("in/c.parquet", "not Parquet")
    put("in/d.csv", "n\tm", "2\t0")
    with pytest.raises(SystemExit) as stopped:
        cli.main(["batch", ALL, "in", "-o", "out", "--delimiter", "\\t", "--json"])
    out, err = capsys.readouterr()
    assert stopped.value.code == 1
    assert [each["status"] for each in json.loads(out)] == ["done", "failed", "failed", "done"]
    assert "in/b.csv: " in err and "at record 20001" in err and "in/c.parquet: " in err
    assert column() == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"work": "SELECT n FORM S3Object"}, "S3Object"),
        ({"work": "SELECT n, n FROM S3Object"}, "Two columns would be called 'n'"),
        ({"work": "absent"}, "absent"),
        ({"work": len}, "by its path"),
        ({"inputs": "*.tsv"}, "no such file"),
        ({"inputs": "s3://bucket/key.csv"}, "a file, a folder or a glob"),
        ({"inputs": []}, "at least one input"),
        ({"output": "a.csv"}, "Cannot write to the folder"),
        ({"keep": "n"}, "go with a model"),
        ({"workers": 2}, "needs --ray"),
        ({"delimeter": ";"}, "'delimiter'"),
    ],
)
def test_a_bad_job_is_refused_before_anything_is_written(change, message):
    put("a.csv", "n", 1)
    with pytest.raises(ow.OpweaveError, match=message):
        ow.batch(**{"work": ALL, "inputs": "a.csv", "output": "out"} | change)
    assert os.listdir() == ["a.csv"]
