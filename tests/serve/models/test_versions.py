import shutil

import numpy as np
import pytest
from frontends.graphs import node, placeholder, write
from serve.models.support import SERVING, Server, exchange, swap_under_load, wait_until

from opweave.execution.options import Options
from opweave.formats import protos
from opweave.serve.models import protocol
from opweave.serve.models.servable import load_servable
from opweave.serve.models.settings import Loading, ModelConfig
from opweave.serve.models.versions import Versions
from opweave.serve.models.warmup import warm_up

POLL = "--file_system_poll_wait_seconds=0.05"


def write_version(base, version, factor=None):
    """A GraphDef that multiplies by its version."""
    (folder := base / str(version)).mkdir(parents=True, exist_ok=True)
    value = f"tensor {{ dtype: DT_FLOAT tensor_shape {{}} float_val: {factor or version} }}"
    constant = node("k", "Const", value=value, dtype="type: DT_FLOAT")
    return write(folder, placeholder("x", shape=[-1]), constant, node("y", "Mul", "x", "k"))


def watched(path, **policy):
    def load(name, number, path):
        how = Loading(Options("numpy"), None, None, None, warm_up=True)
        warm_up(servable := load_servable(name, number, path, how), path)
        return servable

    versions = Versions(ModelConfig("m", path, **policy), load)
    versions.configure(versions.config)
    return versions


def serving(versions, refreshes=2):
    for _ in range(refreshes):
        versions.refresh()
    return [number for number, each in versions.known.items() if each.state == "AVAILABLE"]


def test_a_version_arrives_under_load(tmp_path):
    write_version(tmp_path, 1)
    with Server(f"--model_base_path={tmp_path}", POLL, "--enable_batching") as server:

        def ask(connection, number):
            if number % 2:
                document = {"inputs": [number + 1]}
                (y,) = exchange(connection, "/v1/models/default:predict", document)[1]["outputs"]
            else:
                x = protos.TensorProto(dtype=1, tensor_shape={"dim": [{"size": 1}]})
                x.float_val.append(number + 1)
                message = protocol.PredictRequest(model_spec={"name": "default"}, inputs={"x:0": x})
                (y,) = server.method("Predict")(message).outputs["y:0"].float_val
            return y / (number + 1)

        counts = swap_under_load(server, ask, lambda: write_version(tmp_path, 2), 8, 400)
        assert (counts.keys(), counts.total()) == ({1, 2}, 400)
        wait_until(lambda: server.states() == {2: "AVAILABLE", 1: "END"})


def test_an_empty_folder_and_a_broken_version_and_a_changed_config(tmp_path):
    def configure(text):
        config = f"model_config_list {{ config {{ name: 'a/b' base_path: 'base' {text} }} }}"
        (tmp_path / "config").write_text(config)

    (base := tmp_path / "base").mkdir()
    configure("")
    flags = [f"--model_config_file={tmp_path / 'config'}", POLL]
    with Server(*flags, "--model_config_file_poll_wait_seconds=0.05") as server:
        assert server.fetch("/readyz")[0] == 503
        write_version(base, 1)
        wait_until(lambda: server.fetch("/readyz")[0] == 200)
        (base / "2").mkdir()
        wait_until(lambda: server.states("a%2Fb").get(2) == "END")
        (broken,) = server.fetch("/v1/models/a%2Fb/versions/2")[1]["model_version_status"]
        assert broken["status"]["error_code"] == "UNKNOWN"
        assert "saved_model.pb" in broken["status"]["error_message"]
        assert server.predict("a%2Fb", inputs=[5])[1] == {"outputs": [5]}
        write_version(base, 2)
        wait_until(lambda: server.predict("a%2Fb", inputs=[5])[1] == {"outputs": [10]})
        configure("misspelt: 1")
        wait_until(lambda: "misspelt" in server.log)
        configure("model_version_policy { all {} } version_labels { key: 'old' value: 1 }")
        wait_until(lambda: server.predict("a%2Fb/labels/old", inputs=[5])[1] == {"outputs": [5]})
        assert server.predict("a%2Fb", inputs=[5])[1] == {"outputs": [10]}


@pytest.mark.parametrize(
    "cut", ["saved_model.pb", "variables/variables.index", "variables/*.data*", "assets.extra/*"]
)
def test_a_half_copied_version_is_tried_again(tmp_path, cut):
    write_version(tmp_path, 1)
    versions = watched(tmp_path)
    (file,) = shutil.copytree(SERVING, tmp_path / "2").glob(cut)
    whole = file.read_bytes()
    file.write_bytes(whole[:2] if "data" in cut else whole[: len(whole) // 2])
    assert serving(versions) == [1]
    assert versions.known[2].error
    file.write_bytes(whole)
    assert serving(versions, refreshes=1) == [1]  # The files may still be changing.
    assert serving(versions, refreshes=1) == [2]


def test_policies_and_rolling_back(tmp_path):
    for version in (1, 2, 10):
        write_version(tmp_path, version)
    (tmp_path / "11").mkdir()
    (tmp_path / "12.tmp").mkdir()
    assert serving(watched(tmp_path, latest=2)) == [10, 2]
    assert serving(watched(tmp_path, latest=9, specific=frozenset({1, 10, 99}))) == [10, 1]
    versions = watched(tmp_path)
    shutil.rmtree(tmp_path / "10")
    assert serving(versions, refreshes=1) == [10]
    assert serving(versions, refreshes=1) == [2]
    shutil.rmtree(tmp_path)
    assert serving(versions) == [2]


def test_a_single_model_is_reloaded_when_it_changes(tmp_path):
    versions = watched(file := write_version(tmp_path, 1))
    first = versions.newest
    file.write_text("broken")
    assert serving(versions) == [1]
    assert versions.newest is first
    write_version(tmp_path, 1, factor=3)
    assert serving(versions) == [1]
    assert versions.newest.signature("").run({"x:0": np.ones(1, np.float32)})["y:0"] == [3]
