"""The message classes of protocol.proto, which live in the private pool of `formats.protos`."""

from pathlib import Path
from typing import Any

from google.protobuf import message_factory, wrappers_pb2

from opweave.formats import protos

POOL = protos.TensorProto.DESCRIPTOR.file.pool
SERVICES = ("tensorflow.serving.PredictionService", "tensorflow.serving.ModelService")

POOL.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
protos.add_files(Path(__file__).with_name("protocol.binpb"))


def _message(name: str) -> Any:
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"tensorflow.serving.{name}"))


BatchingParameters = _message("BatchingParameters")
ClassificationResponse = _message("ClassificationResponse")
ExamplesRequest = _message("ExamplesRequest")
GetModelMetadataRequest = _message("GetModelMetadataRequest")
GetModelMetadataResponse = _message("GetModelMetadataResponse")
GetModelStatusRequest = _message("GetModelStatusRequest")
GetModelStatusResponse = _message("GetModelStatusResponse")
ModelServerConfig = _message("ModelServerConfig")
MonitoringConfig = _message("MonitoringConfig")
MultiInferenceResponse = _message("MultiInferenceResponse")
PredictionLog = _message("PredictionLog")
PredictRequest = _message("PredictRequest")
PredictResponse = _message("PredictResponse")
RegressionResponse = _message("RegressionResponse")
ReloadConfigRequest = _message("ReloadConfigRequest")
ReloadConfigResponse = _message("ReloadConfigResponse")
SignatureDefMap = _message("SignatureDefMap")
SSLConfig = _message("SSLConfig")
TasksRequest = _message("TasksRequest")
