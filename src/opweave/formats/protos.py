"""The message classes of messages.proto.

They are built from a descriptor set, which every protobuf release reads, and live in a pool of
their own, so they never clash with TensorFlow's classes in the same process.
"""

from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_POOL = descriptor_pool.DescriptorPool()


def add_files(descriptor_set: Path) -> None:
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set.read_bytes()).file:
        _POOL.Add(file)


def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"opweave.{name}"))


add_files(Path(__file__).with_name("messages.binpb"))

AssetFileDef = message_class("AssetFileDef")
AttrValue = message_class("AttrValue")
BundleEntryProto = message_class("BundleEntryProto")
BundleHeaderProto = message_class("BundleHeaderProto")
Example = message_class("Example")
Feature = message_class("Feature")
FunctionDef = message_class("FunctionDef")
GraphDef = message_class("GraphDef")
MetaGraphDef = message_class("MetaGraphDef")
NodeDef = message_class("NodeDef")
SavedModel = message_class("SavedModel")
SavedTensorSlices = message_class("SavedTensorSlices")
SaverDef = message_class("SaverDef")
SequenceExample = message_class("SequenceExample")
SignatureDef = message_class("SignatureDef")
TensorInfo = message_class("TensorInfo")
TensorProto = message_class("TensorProto")
TensorShapeProto = message_class("TensorShapeProto")
TrackableObjectGraph = message_class("TrackableObjectGraph")
TypeSpecProto = message_class("TypeSpecProto")
Unknown = message_class("Unknown")
VariableDef = message_class("VariableDef")
