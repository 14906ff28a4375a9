"""Batching, cancellation, shedding and draining."""

import contextlib
import json
import signal

import grpc
import pytest
from serve.models.support import SERVING, Server, exchange, in_parallel, overload, wait_until

from opweave.serve.models import protocol

PREDICT = "/v1/models/default:predict"
FOREVER = {"signature_name": "spin", "inputs": 2**62}
FOREVER_BY_GRPC = protocol.PredictRequest(
    model_spec={"name": "default", "signature_name": "spin"},
    inputs={"turns": {"dtype": "DT_INT64", "int64_val": [2**62]}},
)


@pytest.fixture(scope="module")
def batching(tmp_path_factory):
    """A batch waits until it has four rows, and there is one worker."""
    parameters = tmp_path_factory.mktemp("batching") / "parameters"
    parameters.write_text(
        """max_batch_size { value: 4 } batch_timeout_micros { value: 600000000 }
           num_batch_threads { value: 1 } max_enqueued_batches { value: 1 }
           allowed_batch_sizes: 2 allowed_batch_sizes: 4"""
    )
    flags = ["--enable_batching=true", f"--batching_parameters_file={parameters}"]
    with Server(SERVING, *flags, "--rest_api_timeout_in_ms=2000") as server:
        yield server


def wait_for_held(server, count):
    wait_until(lambda: server.metric("opweave_requests_held") == count)


def assert_worker_is_free(server):
    wait_for_held(server, 0)
    assert server.predict(signature_name="spin", inputs=0) == (200, {"outputs": 1})


def test_requests_are_joined_and_each_gets_its_own_rows(batching):
    before = batching.metric("opweave_batch_requests_sum")
    answers = in_parallel(lambda x: batching.predict(instances=x), [[[2]], [[4], [6]], [[8]]])
    assert [answer["predictions"] for _, answer in answers] == [[[3]], [[4], [5]], [[6]]]
    assert batching.metric("opweave_batch_requests_sum") == before + 3


def test_a_bad_request_does_not_fail_its_neighbours(batching):
    answers = in_parallel(
        lambda i: batching.predict(signature_name="look_up", instances=[i]), [0, 9, 1, 2]
    )
    assert [status for status, _ in answers] == [200, 400, 200, 200]
    assert [answer.get("predictions") for _, answer in answers] == [[10], None, [20], [30]]


@pytest.mark.parametrize(
    ("signature", "reason"),
    [("centre", "may mix the rows"), ("count", "writes variables"), ("noise", "random numbers")],
)
def test_what_is_never_batched(batching, signature, reason):
    assert batching.predict(signature_name=signature, instances=[1])[0] == 200  # It did not wait.
    assert any(repr(signature) in line and reason in line for line in batching.log.splitlines())


def test_the_queue_of_batches_is_bounded_and_recovers(batching):
    with batching.connect() as waiting:
        waiting.request("POST", PREDICT, json.dumps({"instances": [[1], [2]]}))
        wait_for_held(batching, 1)
        assert batching.predict(instances=[[1], [2], [3]])[0] == 429
    assert_worker_is_free(batching)
    answers = in_parallel(lambda x: batching.predict(instances=[[x], [x]]), [2, 4])
    assert [answer["predictions"] for _, answer in answers] == [[[3], [3]], [[4], [4]]]


def test_a_deadline_stops_native_work(batching):
    with pytest.raises(grpc.RpcError) as caught:
        batching.method("Predict")(FOREVER_BY_GRPC, timeout=0.3)
    assert caught.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    assert_worker_is_free(batching)
    assert batching.predict(**FOREVER)[0] == 504
    assert_worker_is_free(batching)


def test_a_disconnect_stops_native_work(batching):
    before = batching.metric("opweave_requests_total", code="CANCELLED")
    with batching.connect() as connection:
        connection.request("POST", PREDICT, json.dumps(FOREVER))
        wait_for_held(batching, 1)
    assert_worker_is_free(batching)
    call = batching.method("Predict").future(FOREVER_BY_GRPC)
    wait_for_held(batching, 1)
    call.cancel()
    assert_worker_is_free(batching)
    assert batching.metric("opweave_requests_total", code="CANCELLED") == before + 2


def test_a_full_queue_refuses_and_recovers(server):
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(server.connect()).request("POST", PREDICT, json.dumps(FOREVER))
        wait_for_held(server, 4)
        assert server.predict(inputs=[[1]])[0] == 429
        with pytest.raises(grpc.RpcError) as caught:
            server.method("Predict")(FOREVER_BY_GRPC)
        assert caught.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert server.fetch("/readyz")[0] == 200
    assert_worker_is_free(server)


def test_ten_times_the_load_is_shed(server):
    body = json.dumps({"signature_name": "spin", "inputs": 500_000}).ljust(190_000)
    before = server.metric("process_resident_memory_bytes")
    statuses, peak = overload(server, lambda c, _: exchange(c, PREDICT, body)[0], 40, rounds=15)
    assert statuses.keys() == {200, 429}
    assert peak - before < 40_000_000  # 114 MB were sent.


def test_sigterm_drains():
    flags = ["--enable_model_warmup=false", "--drain_seconds=3"]
    with Server(SERVING, *flags) as server, server.connect() as slow, server.connect() as endless:
        body = json.dumps({"inputs": [[4]]}).encode()
        slow.request("POST", PREDICT, body[:5], {"Content-Length": len(body)})
        endless.request("POST", PREDICT, json.dumps(FOREVER))
        call = server.method("Predict").future(FOREVER_BY_GRPC)
        wait_for_held(server, 3)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: "Stopping" in server.log)
        endless.close()
        slow.send(body[5:])
        assert json.load(slow.getresponse()) == {"outputs": [[4]]}
        assert call.exception().code() == grpc.StatusCode.UNAVAILABLE
        assert server.process.wait(60) == 0
