import struct

import grpc
import pytest
from grpc import StatusCode

from opweave.formats import protos
from opweave.serve.models import protocol

FLOAT, DOUBLE, STRING, INT64, HALF = 1, 2, 7, 9, 19


def tensor(dtype, *shape, **values):
    return {"dtype": dtype, "tensor_shape": {"dim": [{"size": n} for n in shape]}, **values}


def request(inputs=None, output_filter=(), **spec):
    inputs = {"x": tensor(FLOAT, 1, 1, float_val=[4])} if inputs is None else inputs
    return protocol.PredictRequest(
        model_spec={"name": "default", **spec}, inputs=inputs, output_filter=output_filter
    )


def example(**features):
    return protos.Example(features={"feature": features}).SerializeToString()


@pytest.mark.parametrize("spec", [{}, {"version": {"value": 7}}, {"version_label": "stable"}])
def test_predict(server, spec):
    x = tensor(FLOAT, 2, 1, tensor_content=struct.pack("<2f", 1, 4))
    response = server.method("Predict")(request({"x": x}, **spec))
    assert response.outputs["y"] == protos.TensorProto(**tensor(FLOAT, 2, 1, float_val=[2.5, 4]))
    assert response.model_spec.version.value == 7
    assert response.model_spec.signature_name == "serving_default"


def test_types_repeated_values_and_the_output_filter(server):
    inputs = {"a": tensor(FLOAT, 1, 2, float_val=[1]), "b": tensor(INT64, 1, int64_val=[2**62])}
    outputs = server.method("Predict")(request(inputs, signature_name="pair")).outputs
    assert outputs["half"] == protos.TensorProto(**tensor(HALF, 1, 2, half_val=[0x3C00] * 2))
    assert outputs["next"].int64_val == [2**62 + 1]
    inputs = {"text": tensor(STRING, 1, string_val=[b"\xff\0"])}
    outputs = server.method("Predict")(request(inputs, ["text"], signature_name="echo")).outputs
    assert {name: list(x.string_val) for name, x in outputs.items()} == {"text": [b"\xff\0"]}


def test_classify_and_regress(server):
    listed = {
        "context": example(shift={"int64_list": {"value": [10]}}),
        "examples": [example(x={"float_list": {"value": [x]}}) for x in (1, 2)],
    }

    def call(method):
        spec = {"name": "default", "signature_name": method.lower()}
        message = protocol.ExamplesRequest(
            model_spec=spec, input={"example_list_with_context": listed}
        )
        return server.method(method)(message).result

    assert [each.value for each in call("Regress").regressions] == [11, 12]
    second = call("Classify").classifications[1].classes
    assert [(each.label, each.score) for each in second] == [("same", 12), ("opposite", -12)]


def test_multi_inference(server):
    def call(*tasks):
        listed = [
            {
                "model_spec": {"name": "default", "signature_name": signature},
                "method_name": f"tensorflow/serving/{method}",
            }
            for signature, method in tasks
        ]
        examples = {"example_list": {"examples": [example(x={"float_list": {"value": [3]}})]}}
        return server.method("MultiInference")(protocol.TasksRequest(tasks=listed, input=examples))

    first, second = call(["regress"] * 2, ["classify"] * 2).results
    assert first.regression_result.regressions[0].value == 3
    assert second.classification_result.classifications[0].classes[1].score == -3
    assert (second.model_spec.signature_name, second.model_spec.version.value) == ("classify", 7)
    faults = {"empty": [], "Duplicate": [["regress"] * 2] * 2, "Unsupported": [["regress", "x"]]}
    for words, tasks in faults.items():
        with pytest.raises(grpc.RpcError, match=words):
            call(*tasks)


def test_metadata_status_and_health(server):
    spec = {"name": "default"}
    message = protocol.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
    packed = server.method("GetModelMetadata")(message).metadata["signature_def"]
    assert packed.type_url == "type.googleapis.com/tensorflow.serving.SignatureDefMap"
    signatures = protocol.SignatureDefMap.FromString(packed.value).signature_def
    assert signatures["pair"].inputs["b"].dtype == INT64
    status = server.method("GetModelStatus")(protocol.GetModelStatusRequest(model_spec=spec))
    assert [(each.version, each.state) for each in status.model_version_status] == [(7, 30)]
    assert server.channel.unary_unary("/grpc.health.v1.Health/Check")(b"") == b"\x08\x01"


@pytest.mark.parametrize(
    ("message", "code", "text"),
    [
        (request(name="half"), StatusCode.NOT_FOUND, "Latest(half)"),
        (request(name=""), StatusCode.INVALID_ARGUMENT, "Missing model name"),
        (request(version={"value": 0}), StatusCode.NOT_FOUND, "Specific(default, 0)"),
        (request(signature_name="é" * 9000), StatusCode.FAILED_PRECONDITION, "not found"),
        (request(signature_name="python"), StatusCode.UNIMPLEMENTED, "PyFunc"),
        (request({}), StatusCode.INVALID_ARGUMENT, "lacks 'x'"),
        (request({"z": tensor(FLOAT)}), StatusCode.INVALID_ARGUMENT, "not found in signature: z"),
        (request({"x": tensor(DOUBLE, 1, 1)}), StatusCode.INVALID_ARGUMENT, "It is float64"),
        (request({"x": tensor(FLOAT, -1, 1)}), StatusCode.INVALID_ARGUMENT, "not fully known"),
        (
            request({"x": tensor(FLOAT, 1, 1, tensor_content=b"abc")}),
            StatusCode.INVALID_ARGUMENT,
            "holds 3 bytes",
        ),
        (request(output_filter=["z"]), StatusCode.INVALID_ARGUMENT, "not found in signature: z"),
        (request({"x": tensor(FLOAT, 10**8, 1)}), StatusCode.RESOURCE_EXHAUSTED, "limit"),
        (
            request({"x": tensor(FLOAT, 10**5, 1, tensor_content=bytes(400_000))}),
            StatusCode.RESOURCE_EXHAUSTED,
            "",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors(server, message, code, text):
    with pytest.raises(grpc.RpcError) as caught:
        server.method("Predict")(message)
    assert caught.value.code() == code
    assert text in caught.value.details()


def test_a_message_that_is_none(server):
    with pytest.raises(grpc.RpcError, match="damaged") as caught:
        server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")(b"\xff")
    assert caught.value.code() == StatusCode.INVALID_ARGUMENT
