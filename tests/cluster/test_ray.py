"""Batches on a real Ray cluster of two nodes on 127.0.0.1, whose head is that of `--ray local`."""

import contextlib
import ipaddress
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.thirdparty_files import psutil

import opweave as ow
from opweave.cluster import job
from opweave.cluster.ray_workers import BatchActor, shares

FILES, ROWS = 4, 50_000
# The second node is made as in `ray.cluster_utils`, whose own head would probe for clouds.
NODES = """
import sys, ray
from ray._private.node import Node
from ray._private.parameter import RayParams
from opweave.cluster.ray_session import session

with session("local"):
    address = ray.get_runtime_context().gcs_address
    second = Node(RayParams(
        gcs_address=address, node_ip_address="127.0.0.1", num_cpus=1, num_gpus=0,
        resources={"TPU": 0}, object_store_memory=80_000_000, min_worker_port=0, max_worker_port=0,
    ))
    print(address, flush=True)
    sys.stdout = sys.stderr
    sys.stdin.read()
    second.kill_all_processes(check_alive=False, wait=True)
"""


class Cluster(NamedTuple):
    address: str
    root: psutil.Process

    def processes(self):
        return self.root.children(recursive=True)


@pytest.fixture(scope="module")
def cluster():
    # The path of a socket must be short, which that of pytest's folder is not.
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))  # Or Ray writes one in the home.
        patch.setenv("RAY_TMPDIR", scratch)
        env = os.environ | {"OPWEAVE_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", NODES], env=env, **pipes) as nodes:
            started = Cluster(nodes.stdout.readline().strip(), psutil.Process(nodes.pid))
            assert started.address.startswith("127.0.0.1:")
            yield started
            ours = started.processes()
        for process in ours:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ow.save(lambda x: x * 2 + 1, "model", ow.TensorSpec(np.float32, (None,)))
    x = np.random.default_rng(0).integers(-99, 99, FILES * ROWS)
    table = pa.table({"id": np.arange(len(x)), "x": x})
    for number in range(FILES):
        Path(f"in/{number}").mkdir(parents=True)
        pq.write_table(table.slice(number * ROWS, ROWS), f"in/{number}/part.parquet", 5000)
    return x


@contextlib.contextmanager
def running(sql, cluster):
    command = [sys.executable, "-m", "opweave", "batch", sql, "in", "-o", "out", "--json"]
    command += ["--model", "m=model", "--ray", cluster.address]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        try:
            yield run
        finally:
            run.kill()


def is_writing(process):
    with contextlib.suppress(psutil.Error):
        return any(Path(file.path).match("out/.opweave-*/*/new") for file in process.open_files())
    return False


def frozen_writer(run, raylet):
    """Suspend a worker of this node while it has a part half written."""
    deadline = time.monotonic() + 240
    while run.poll() is None and time.monotonic() < deadline:
        for process in filter(is_writing, raylet.children(recursive=True)):
            process.suspend()
            if is_writing(process):
                return process
            process.resume()
        time.sleep(0.01)
    pytest.fail("No worker of this node wrote a part.")


def test_a_killed_worker_loses_and_doubles_no_row(cluster, data):
    # DECIMALs are slow, which gives time to catch a worker at it.
    sql = "SELECT CAST(id * 1.0 * 1.0 AS INT) id, m(x) y FROM S3Object"
    raylets = [process for process in cluster.root.children() if process.name() == "raylet"]
    assert len(raylets) == 2
    with running(sql, cluster) as run:
        with ThreadPoolExecutor() as pool:
            spared, victim = pool.map(frozen_writer, [run, run], raylets)
        listeners = [
            link.laddr.ip
            for process in cluster.processes()
            for link in process.net_connections()
            if link.status == psutil.CONN_LISTEN
        ]
        victim.kill()
        spared.resume()
        outcomes = json.loads(run.communicate(timeout=240)[0])
    assert run.returncode == 0
    assert [each["rows"] for each in outcomes] == [ROWS] * FILES
    ow.batch(sql, "in", "here", {"m": "model"})
    found = pq.read_table("out")
    assert found == pq.read_table("here")
    assert found.sort_by("id") == pa.table({"id": np.arange(len(data)), "y": data * 2.0 + 1})
    assert sorted(os.listdir("out")) == sorted(os.listdir("here"))
    assert listeners
    assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listeners)


def test_a_total_on_ray_waits_for_a_bad_file(cluster, data):
    sql = "SELECT COUNT(*) n, SUM(m(x)) y FROM S3Object"
    Path("in/bad.parquet").write_text("not Parquet")
    with running(sql, cluster) as run:
        outcomes = json.loads(run.communicate(timeout=240)[0])
    assert run.returncode == 1
    assert [each["status"] for each in outcomes] == ["failed"] + ["done"] * FILES
    assert "not Parquet" in outcomes[0]["error"]
    assert not pq.read_table("out").num_rows
    Path("in/bad.parquet").unlink()
    assert {each.status for each in ow.batch(sql, "in", "out", {"m": "model"})} == {"skipped"}
    assert pq.read_table("out").to_pylist() == [{"n": len(data), "y": (data * 2 + 1).sum()}]


def test_a_file_is_given_up_after_three_tries(data, monkeypatch):
    threads = pa.cpu_count()
    monkeypatch.setenv("OPWEAVE_THREADS", str(threads))
    tallies = Path("out/.tallies")
    described = job.describe("model", {}, None, (), {})
    actor = BatchActor(described, described.fingerprint(), tallies, threads)
    row = {"path": b"in/0/part.parquet", "stem": "part", "stamp": ""}
    assert b"must share the output folder" in actor(row)["error"]
    tallies.mkdir(parents=True)
    assert [actor(row)["error"][:14] for _ in range(4)] == [b"", b"", b"", b"3 workers died"]
    late = BatchActor(described, "that of other weights", tallies, threads)
    assert b"other model files" in late(row | {"stem": "another"})["error"]


def test_an_address_that_is_wrong_fails_at_once(data):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(ow.OpweaveError, match="No Ray answers"):
            ow.batch("model", "in", "out", ray=f"127.0.0.1:{closed.getsockname()[1]}")
    with pytest.raises(ow.OpweaveError, match="HOST:PORT"):
        ow.batch("model", "in", "out", ray="elsewhere")


@pytest.mark.parametrize(
    ("cores", "files", "most", "expected"),
    [
        ([8, 8], 100, None, (16, 1)),
        ([8, 8], 100, 4, (4, 4)),
        ([8, 8], 3, None, (3, 4)),
        ([4, 4, 4], 1, None, (1, 4)),
        ([0, 6], 100, 4, (4, 1)),
        ([0], 100, None, (1, 1)),
    ],
)
def test_workers_share_the_cores_of_their_nodes(cores, files, most, expected):
    assert shares(cores, files, most) == expected
