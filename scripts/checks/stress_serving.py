"""Swap a version under load, and then overload `opweave serve`, all on loopback.

The model is a folder of the zoo with one float input and one output, such as kws_dscnn. Its second
version has other weights, so an answer shows which version gave it.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import grpc
import numpy as np

import opweave as ow
from opweave.formats.tensors import decode_tensor, encode_tensor
from opweave.serve.models import protocol

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from serve.models.support import Server, exchange, overload, recorded, swap_under_load

PREDICT = "/v1/models/default:predict"
CLIENTS, REQUESTS, DIFFERENT_INPUTS = 32, 4000, 50
QUEUE, ROUNDS, HEAVY_ROWS = 32, 10, 32
MAX_GROWTH = 150 << 20


def is_close(found, expected: np.ndarray) -> bool:
    return np.shape(found) == expected.shape and np.allclose(found, expected, 1e-4, 1e-4)


def predict(model: ow.Model, rows: np.ndarray) -> np.ndarray:
    (result,) = model(dict.fromkeys(model.inputs, rows)).values()
    return np.asarray(result)


def by_grpc(server: Server, name: str, rows: np.ndarray) -> np.ndarray:
    inputs = {name: encode_tensor(rows)}
    request = protocol.PredictRequest(model_spec={"name": "default"}, inputs=inputs)
    (result,) = server.method("Predict")(request, timeout=120).outputs.values()
    return decode_tensor(result)


def check_swap(source: Path, name: str, rows: np.ndarray, folder: Path) -> None:
    model = ow.load(source, backend="numpy")
    expected = {1: predict(model, rows)}
    for variable in model.variables.values():
        variable.assign(variable.numpy() * np.float32(0.9))
    expected[2] = predict(model, rows)
    assert not any(map(is_close, expected[1], expected[2]))
    ow.save(model, folder / "second")
    (folder / "base").mkdir()
    (folder / "base" / "1").symlink_to(source)

    with Server(f"--model_base_path={folder / 'base'}", "--enable_batching") as server:

        def ask(connection, number: int) -> int:
            row = slice(number % len(rows), number % len(rows) + 1)
            if number % 2:
                found = by_grpc(server, name, rows[row])
            else:
                status, answer = exchange(connection, PREDICT, {"instances": rows[row].tolist()})
                assert status == 200, answer
                found = answer["predictions"]
            (version,) = [n for n, results in expected.items() if is_close(found, results[row])]
            return version

        def arrive() -> None:
            shutil.copytree(folder / "second", folder / "base" / "2")

        counts = swap_under_load(server, ask, arrive, CLIENTS, REQUESTS)
        joined = server.metric("opweave_batch_requests_sum")
    assert (counts.keys(), counts.total()) == ({1, 2}, REQUESTS)
    print(
        f"swap: {counts[1]} right from version 1, {counts[2]} from 2; {joined:.0f} ran in batches"
    )


def check_shedding(source: Path, name: str, rows: np.ndarray) -> None:
    rows = np.resize(rows, (HEAVY_ROWS, *rows.shape[1:]))
    expected = predict(ow.load(source, backend="numpy"), rows)
    body = json.dumps({"instances": rows.tolist()}).encode()
    with Server(source, f"--max_queue_size={QUEUE}") as server:

        def ask(connection, number: int) -> str:
            if number % 2:
                status, answer = exchange(connection, PREDICT, body)
                assert status == 429 or is_close(answer["predictions"], expected), answer
                return f"HTTP {status}"
            try:
                assert is_close(by_grpc(server, name, rows), expected)
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED, error
                return f"gRPC {error.code().name}"
            return "gRPC OK"

        before = server.metric("process_resident_memory_bytes")
        counts, peak = overload(server, ask, 10 * QUEUE, ROUNDS)
        assert is_close(by_grpc(server, name, rows), expected)
    print(f"shedding: {10 * QUEUE} clients on a queue of {QUEUE}: {dict(sorted(counts.items()))}")
    print(f"memory: {before / 2**20:.0f} MiB before, {peak / 2**20:.0f} MiB at the peak")
    assert len(counts) == 4
    assert peak - before < MAX_GROWTH


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="holds saved_model/ and io.npz")
    folder = parser.parse_args().model.resolve()
    ((name, first),) = recorded(folder)[0].items()
    rows = np.resize(first, (DIFFERENT_INPUTS, *first.shape[1:]))
    rows = rows + np.random.default_rng(0).normal(0, rows.std() / 4, rows.shape).astype(rows.dtype)
    with tempfile.TemporaryDirectory() as scratch:
        check_swap(folder / "saved_model", name, rows, Path(scratch))
    check_shedding(folder / "saved_model", name, rows)


if __name__ == "__main__":
    main()
