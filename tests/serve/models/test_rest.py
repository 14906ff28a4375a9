import gzip
import math
import socket

import pytest
from serve.models.support import HOST, exchange

from opweave import viewer

MODEL = "/v1/models/default"


@pytest.mark.parametrize("version", ["", "/versions/7", "/labels/stable"])
def test_each_route_by_version_and_label(server, version):
    status = {"error_code": "OK", "error_message": ""}
    listed = [{"version": "7", "state": "AVAILABLE", "status": status}]
    assert server.fetch(MODEL + version) == (200, {"model_version_status": listed})
    answer = server.fetch(f"{MODEL}{version}:predict", {"instances": [[1], [2.5]]})
    assert answer == (200, {"predictions": [[2.5], [3.25]]})
    metadata = server.fetch(f"{MODEL}{version}/metadata")[1]
    assert metadata["model_spec"] == {"name": "default", "signature_name": "", "version": "7"}
    signature = metadata["metadata"]["signature_def"]["signature_def"]["serving_default"]
    assert signature["method_name"] == "tensorflow/serving/predict"
    assert signature["inputs"]["x"] == {
        "name": "serving_default_x:0",
        "dtype": "DT_FLOAT",
        "tensor_shape": {
            "dim": [{"size": "-1", "name": ""}, {"size": "1", "name": ""}],
            "unknown_rank": False,
        },
    }


@pytest.mark.parametrize(
    ("request_", "expected"),
    [
        ({"instances": [{"x": [4]}, {"x": [6]}]}, {"predictions": [[4], [5]]}),
        ({"inputs": [[4]]}, {"outputs": [[4]]}),
        ({"inputs": {"x": [[4]], "ignored": 1}}, {"outputs": [[4]]}),
        # TensorFlow Serving's own first example, for an input declared as [?, 1].
        ({"instances": [1.0, 2.0, 5.0]}, {"predictions": [2.5, 3.0, 4.5]}),
        (
            {"signature_name": "pair", "instances": [{"a": [1, 2], "b": 2**62}]},
            {"predictions": [{"half": [1, 2], "next": 2**62 + 1}]},
        ),
        (
            {"signature_name": "pair", "inputs": {"a": [[0.5, 1e9]], "b": []}},
            {"outputs": {"half": [[0.5, math.inf]], "next": []}},
        ),
        (
            {"signature_name": "echo", "inputs": ["é\0", {"b64": "/wA"}]},
            {
                "outputs": {
                    "text": ["é\0", {"b64": "/wA="}],
                    "raw_bytes": [{"b64": "w6kA"}, {"b64": "/wA="}],
                }
            },
        ),
        ({"signature_name": "spin", "inputs": 0}, {"outputs": 1}),
    ],
)
def test_forms_of_predict(server, request_, expected):
    assert server.predict(**request_) == (200, expected)


def test_nan_and_infinity(server):
    rows = server.predict(instances=[[math.nan], [math.inf], [-math.inf], [0.2]])[1]["predictions"]
    assert str(rows) == "[[nan], [inf], [-inf], [2.1]]"


def test_classify_and_regress(server):
    document = {"context": {"shift": 10}, "examples": [{"x": 1.5}, {"x": [-math.inf], "s": "a"}]}
    assert server.fetch(f"{MODEL}:regress", {"signature_name": "regress", **document}) == (
        200,
        {"results": [11.5, -math.inf]},
    )
    answer = server.fetch(f"{MODEL}:classify", {"signature_name": "classify", **document})
    assert answer[1]["results"] == [
        [["same", 11.5], ["opposite", -11.5]],
        [["same", -math.inf], ["opposite", math.inf]],
    ]


def test_signatures_share_state_and_only_recorded_warm_up_changes_it(server):
    assert server.predict(signature_name="total", inputs=[0])[1] == {"outputs": [1]}
    assert server.predict(signature_name="count", inputs=[0])[1] == {"outputs": [2]}
    assert server.predict(signature_name="total", inputs=[0])[1] == {"outputs": [2]}


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/v1/models/half:predict", {}, 404, "Servable not found for request: Latest(half)"),
        (f"{MODEL}/versions/8:predict", {}, 404, "Specific(default, 8)"),
        (f"{MODEL}/labels/new:predict", {}, 400, "Unrecognized servable version label: new"),
        ("/v1/models/half", None, 404, "Could not find any versions of model half"),
        (f"{MODEL}/versions/8", None, 404, "Could not find version 8 of model default"),
        (f"{MODEL}:predict", None, 400, "Malformed request: GET"),
        ("/elsewhere", None, 404, "Malformed request"),
        (f"{MODEL}:classify", {"examples": [{}]}, 400, "'classes', 'scores'"),
        (f"{MODEL}:regress", {"signature_name": "regress", "examples": []}, 400, "empty"),
        (f"{MODEL}:regress", {"signature_name": "regress", "examples": [{"x": 1}]}, 400, "x"),
        (f"{MODEL}:regress", {"signature_name": "regress", "examples": [{"x": None}]}, 400, "null"),
        (f"{MODEL}:regress", {"signature_name": "regress", "examples": [{"\ud800": 1}]}, 400, "de"),
    ],
)
def test_errors_of_routes(server, path, body, status, message):
    answer = server.fetch(path, body)
    assert (answer[0], list(answer[1])) == (status, ["error"])
    assert message in answer[1]["error"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "JSON Parse error"),
        (b'{"instances": [[1]', "JSON Parse error"),
        (b"\xff\xfe\xfd", "JSON Parse error"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        (b'{"inputs": ' + b"[" * 40 + b"]" * 40 + b"}", "more than 32 axes"),
        (b"[1]", "Is not object"),
        ({}, "Missing 'inputs' or 'instances' key"),
        ({"inputs": [], "instances": []}, "only one of"),
        ({"instances": []}, "at least one value"),
        ({"instances": [["1"]]}, "not of expected type: float"),
        ({"instances": [[True]]}, "not of expected type: float"),
        ({"instances": [[None]]}, "not of expected type: float"),
        ({"instances": [[1], 2]}, "not of expected type"),
        ({"instances": [[1], [2, 3]]}, "differ in size"),
        ({"instances": [[10**400]]}, "beyond float32"),
        ({"instances": [{"z": [1]}]}, "does not have named input: z"),
        ({"instances": [{"x": [1]}, [2]]}, "Element 1"),
        ({"inputs": {}}, "lacks 'x'"),
        ({"signature_name": 1}, "must be a string"),
        ({"signature_name": "\ud800"}, "not found in signature def"),
        ({"signature_name": "pair", "inputs": [1]}, "must name the inputs"),
        ({"signature_name": "look_up", "inputs": [1.5]}, "not of expected type: int32"),
        ({"signature_name": "look_up", "inputs": [2**31]}, "beyond int32"),
        ({"signature_name": "look_up", "inputs": [3]}, "at node"),
        ({"signature_name": "echo", "inputs": [{"b64": "*"}]}, "base64"),
        ({"signature_name": "echo", "inputs": [{"b65": ""}]}, "base64"),
    ],
)
def test_bad_predictions(server, body, message):
    status, answer = server.fetch(f"{MODEL}:predict", body)
    assert status == 400
    assert message in answer["error"]


def test_an_unsupported_signature_leaves_the_others_serving(server):
    status, answer = server.predict(signature_name="python", inputs=[1])
    assert status == 501
    assert "PyFunc" in answer["error"]


def test_oversized_bodies(server):
    path, zipped = f"{MODEL}:predict", {"Content-Encoding": "gzip"}
    assert server.fetch(path, b" " * 20_000_000, {"Connection": "close"})[0] == 413
    assert server.fetch(path, b"", {"Content-Length": "1000000000000"})[0] == 413
    assert server.fetch(path, gzip.compress(b" " * 10_000_000), zipped)[0] == 413
    assert server.fetch(path, gzip.compress(b'{"inputs": [[0]]}'), zipped)[1] == {"outputs": [[2]]}
    repeated = {"context": {"s": "x" * 1000}, "examples": [{}] * 1000}
    assert server.fetch(f"{MODEL}:regress", {"signature_name": "regress", **repeated})[0] == 413
    with server.connect() as connection:
        assert exchange(connection, path, iter([b" " * 100_000] * 5))[0] == 413
        assert exchange(connection, path, {"inputs": [[0]]})[0] == 200


def test_endless_headers_end_the_connection(server):
    with socket.create_connection((HOST, server.rest_port), 30) as client:
        client.sendall(b"GET / HTTP/1.1\r\nName: ")
        with pytest.raises(ConnectionError):
            client.sendall(b"x" * 50_000_000)


def test_the_page_and_its_graph(server):
    assert server.fetch("/") == (200, viewer.server_page())
    status, graph = server.fetch("/opweave/models/default/graph?signature=look_up")
    assert status == 200
    assert "Gather" in str(graph)
    assert "Gather" not in str(server.fetch("/opweave/models/default/graph")[1])
    assert server.fetch("/opweave/models/absent/graph")[0] == 404


def test_health_and_figures(server):
    assert server.fetch("/healthz") == server.fetch("/readyz") == (200, {"status": "ok"})
    (before,) = server.fetch("/opweave/models")[1]["models"]
    refused = server.metric("opweave_requests_total", model="default", code="INVALID_ARGUMENT")
    server.predict(inputs=[[1]])
    server.predict(inputs="?")
    server.predict("made-up", inputs=[[1]])
    (after,) = server.fetch("/opweave/models")[1]["models"]
    assert (after["requests"], after["errors"]) == (before["requests"] + 2, before["errors"] + 1)
    assert 0 < after["latency_ms"]["p50"] <= after["latency_ms"]["p99"]
    version = {"version": 7, "state": "AVAILABLE", "error": "", "labels": ["stable"]}
    assert (after["state"], after["versions"]) == ("AVAILABLE", [version])
    inputs = after["signatures"]["serving_default"]["inputs"]
    assert inputs == {"x": {"dtype": "float32", "shape": [None, 1]}}
    now = server.metric("opweave_requests_total", model="default", code="INVALID_ARGUMENT")
    assert now == refused + 1
    assert "made-up" not in server.fetch("/monitoring/prometheus/metrics")[1]
