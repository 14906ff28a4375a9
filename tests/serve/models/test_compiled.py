"""The commands that take a compiled model, but only when they are told to."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from serve.models.support import Server

import opweave as ow
from opweave.cli import main
from opweave.execution.options import Options
from opweave.serve.models.servable import load_servable
from opweave.serve.models.settings import Loading


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    ow.save(lambda x: {"y": x / 2 + 2}, folder / "saved", ow.TensorSpec(np.float32, (None,)))
    (folder / "base" / "1").mkdir(parents=True)
    ow.compile(ow.load(folder / "saved"), folder / "base" / "1" / "half.opweave")
    return folder / "base" / "1" / "half.opweave"


def test_a_watched_folder_runs_no_machine_code_unasked(compiled):
    for path in (compiled, compiled.parent):
        with pytest.raises(ow.OpweaveError, match="compiled"):
            load_servable("m", 1, path, Loading(Options(), None, None, None, warm_up=True))


def test_it_is_served_and_batched_and_may_be_overwritten(compiled):
    flags = "--compiled", "--enable_batching", "--file_system_poll_wait_seconds=0"
    with Server(compiled.parents[1], *flags) as server:
        whole = compiled.read_bytes()
        compiled.write_bytes(b"")
        answer = server.predict(instances=[1, 2, 5])
        compiled.write_bytes(whole)
        assert answer == (200, {"predictions": [2.5, 3, 4.5]})
        assert server.metric(":tensorflow:serving:batching_session:queuing_latency_count") == 1
        assert server.fetch("/opweave/models/default/graph")[0] == 501


def test_select_and_batch(compiled, tmp_path, capfd):
    (table := tmp_path / "a.csv").write_text("x\n1\n5\n")
    commands = [
        ["select", "SELECT m(x) y FROM S3Object", table, f"--model=m={compiled}"],
        ["batch", compiled, table, "-o", tmp_path / "out"],
    ]
    for command in commands:
        for flags, code in [([], 1), (["--compiled"], 0)]:
            with pytest.raises(SystemExit) as caught:
                main([*map(str, command), *flags])
            assert caught.value.code == code
    assert "y\n2.5\n4.5\n" in capfd.readouterr().out
    assert pq.read_table(tmp_path / "out").to_pydict() == {"y": [2.5, 4.5]}
