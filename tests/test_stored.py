"""What users stored with an earlier release opens whole, and resumes."""

import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest

import opweave as ow
from opweave.cluster import parts, sources

ROOT = Path(__file__).parent.parent
made = SimpleNamespace(**runpy.run_path(str(ROOT / "scripts/fixtures/make_stored_fixtures.py")))


@pytest.fixture(params=sorted(made.STORED.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path.resolve() / "stored")


def test_a_saved_model_loads(stored):
    model = ow.load(stored / "model")
    assert model.variables["kernel"].trainable
    np.testing.assert_allclose(model(x=made.X)["y"], made.X @ [[1], [2]], rtol=1e-6)


def test_a_run_resumes_in_the_middle_of_an_epoch(stored):
    def run(targets, **options):
        model, optimizer = ow.load(stored / "model", backend="numpy"), ow.train.Adam(0.1)
        options |= made.SETTINGS | {"optimizer": optimizer}
        history = ow.train.fit(model, {"x": made.X}, targets, made.loss, **options)
        return [*history, *model.variables["kernel"].numpy().flat]

    again = shutil.copytree(stored / "run", stored / "again")
    unbroken = run(made.Y)
    np.testing.assert_allclose(run(made.Y, checkpoint=stored / "run"), unbroken, rtol=1e-5)
    # The first epoch is not done again, so other targets leave its loss as it was.
    assert run(made.Y + 5, checkpoint=again)[0] == pytest.approx(unbroken[0])


@pytest.mark.parametrize("job", ["scores", "total"])
def test_a_batch_skips_what_is_done(job, stored, monkeypatch):
    # A part is tied to its input's path and time of change, which no copy keeps.
    (old,) = (stored / job).glob("*monday*")
    origin, table, stamp = parts.read(old).origin, stored / "monday.csv", sources._stamp
    assert sources._stem(Path(origin.input)) in old.name
    status = table.stat()
    assert stamp(table) == f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    old.rename(str(old).replace(sources._stem(Path(origin.input)), sources._stem(table)))
    monkeypatch.setattr(sources, "_stamp", lambda x: origin.stamp if x == table else stamp(x))

    (stored / "tuesday.csv").write_text("id,a,b\n3,5,6\n")
    inputs, model = [table, stored / "tuesday.csv"], stored / "model"
    if job == "scores":
        outcomes = ow.batch(model, inputs, stored / job, keep="id")
        assert pq.read_table(stored / job)["y"].to_pylist() == [5, 11, 17]
    else:
        outcomes = ow.batch(made.QUERY, inputs, stored / job, {"m": model})
        assert pq.read_table(stored / job).to_pylist() == [{"total": 33}]
    assert [each.status for each in outcomes] == ["skipped", "done"]
