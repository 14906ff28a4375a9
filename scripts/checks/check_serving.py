"""Drive `opweave serve` with TensorFlow Serving's own client, on two models of a zoo folder.

Needs TensorFlow and tensorflow-serving-api.
"""

import argparse
import base64
import sys
import tempfile
from pathlib import Path

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf import json_format
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)
from tensorflow_serving.config import model_server_config_pb2

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from serve.models.support import Server, recorded

SIGNATURES = {"kws_dscnn": "serving_default", "taxi_estimator": "predict"}
VERSION = 3


def write_config(zoo: Path, folder: Path) -> Path:
    config = model_server_config_pb2.ModelServerConfig()
    for name in SIGNATURES:
        (folder / name).mkdir()
        (folder / name / str(VERSION)).symlink_to(zoo.resolve() / name / "saved_model")
        entry = config.model_config_list.config.add(name=name, base_path=str(folder / name))
        entry.model_platform = "tensorflow"
        entry.model_version_policy.specific.versions.append(VERSION)
        entry.version_labels["stable"] = VERSION
    (folder / "models.config").write_text(str(config))
    return folder / "models.config"


def assert_close(found, expected: np.ndarray) -> None:
    assert np.shape(found) == expected.shape, (np.shape(found), expected.shape)
    if expected.dtype == object:
        assert np.asarray(found, "S").tolist() == expected.tolist()
    else:
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


def to_json(array: np.ndarray) -> list:
    if array.dtype == object:
        return [{"b64": base64.b64encode(value).decode()} for value in array]
    return array.tolist()


def check_predict(server: Server, folder: Path) -> None:
    inputs, expected = recorded(folder)
    name, signature = folder.name, SIGNATURES[folder.name]
    request = predict_pb2.PredictRequest(
        model_spec={"name": name, "signature_name": signature, "version_label": "stable"},
        inputs={key: tf.make_tensor_proto(array) for key, array in inputs.items()},
    )
    response = prediction_service_pb2_grpc.PredictionServiceStub(server.channel).Predict(request)
    assert response.model_spec.version.value == VERSION
    columns = {key: to_json(array) for key, array in inputs.items()}
    by_rest = server.predict(name, signature_name=signature, inputs=columns)[1]["outputs"]
    for key, array in expected.items():
        assert tf.make_ndarray(response.outputs[key]).dtype == array.dtype
        assert_close(tf.make_ndarray(response.outputs[key]), array)
        assert_close(by_rest[key] if len(response.outputs) > 1 else by_rest, array)


def check_status_and_metadata(server: Server, folder: Path) -> None:
    spec, route = {"name": folder.name}, f"/v1/models/{folder.name}"
    status = model_service_pb2_grpc.ModelServiceStub(server.channel).GetModelStatus(
        get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
    )
    (version,) = status.model_version_status
    assert (version.version, version.state) == (VERSION, version.AVAILABLE)
    assert server.fetch(route)[1] == as_dict(status)

    response = prediction_service_pb2_grpc.PredictionServiceStub(server.channel).GetModelMetadata(
        get_model_metadata_pb2.GetModelMetadataRequest(
            model_spec=spec, metadata_field=["signature_def"]
        )
    )
    served = get_model_metadata_pb2.SignatureDefMap()
    assert response.metadata["signature_def"].Unpack(served)
    data = (folder / "saved_model" / "saved_model.pb").read_bytes()
    stored = dict(saved_model_pb2.SavedModel.FromString(data).meta_graphs[0].signature_def)
    stored.pop("__saved_model_init_op", None)
    assert dict(served.signature_def) == stored
    assert server.fetch(f"{route}/metadata")[1]["metadata"]["signature_def"] == as_dict(served)


def as_dict(message) -> dict:
    return json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def check_examples(server: Server, folder: Path) -> None:
    inputs, expected = recorded(folder)
    examples = [tf.train.Example.FromString(record) for record in inputs["examples"]]
    listed = {"example_list": {"examples": examples}}
    stub = prediction_service_pb2_grpc.PredictionServiceStub(server.channel)

    request = classification_pb2.ClassificationRequest(
        model_spec={"name": folder.name}, input=listed
    )
    rows = [row.classes for row in stub.Classify(request).result.classifications]
    assert_close([[each.score for each in row] for row in rows], expected["probabilities"])
    assert_close([[each.label for each in row] for row in rows], expected["all_classes"])

    spec = {"name": folder.name, "signature_name": "regression"}
    result = stub.Regress(regression_pb2.RegressionRequest(model_spec=spec, input=listed)).result
    assert_close([[each.value] for each in result.regressions], expected["logistic"])

    document = {"examples": list(map(example_to_json, examples))}
    rows = server.fetch(f"/v1/models/{folder.name}:classify", document)[1]["results"]
    assert_close([[score for _, score in row] for row in rows], expected["probabilities"])

    try:
        stub.Classify(classification_pb2.ClassificationRequest(model_spec={"name": "absent"}))
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.NOT_FOUND
    else:
        raise AssertionError("A model that is not there answered.")


def example_to_json(example) -> dict:
    features = {}
    for name, feature in example.features.feature.items():
        values = getattr(feature, feature.WhichOneof("kind") or "int64_list").value
        features[name] = [x.decode() if isinstance(x, bytes) else x for x in values]
    return features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="holds kws_dscnn and taxi_estimator")
    zoo = parser.parse_args().zoo
    checks = [
        *((check_predict, name) for name in SIGNATURES),
        *((check_status_and_metadata, name) for name in SIGNATURES),
        (check_examples, "taxi_estimator"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        config = write_config(zoo, Path(folder))
        with Server(f"--model_config_file={config}", "--enable_batching") as server:
            for check, name in checks:
                check(server, zoo / name)
                print(f"ok {check.__name__} {name}", flush=True)
            print(server.log, end="")


if __name__ == "__main__":
    main()
