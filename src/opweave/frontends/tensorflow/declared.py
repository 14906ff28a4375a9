"""What the attributes of a graph's nodes say about the type of a tensor at which it is cut."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import DType
from opweave.formats.graph import Endpoint, Graph, Node, Shape
from opweave.frontends.graph.registry import REGISTRY
from opweave.models.specs import TensorSpec

# Up to this GraphDef version, a placeholder of unknown shape was written like a scalar.
_LAST_VERSION_WITHOUT_SCALARS = 21
_TYPE_LISTS = ("output_types", "component_types", "Tout", "dtypes", "T")
_RESULT_TYPES = ("DstT", "out_type", "output_type", "output_dtype", "Tout", "dtype", "Tparams")
# The ops whose first result has a type of its own, whatever their attribute T is.
_FIXED_RESULTS = {
    dtypes.bool_: "Equal NotEqual Less LessEqual Greater GreaterEqual ApproximateEqual IsNan IsInf "
    "IsFinite InTopK InTopKV2 LogicalAnd LogicalOr LogicalNot All Any",
    dtypes.int32: "Rank Bucketize NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 "
    "NonMaxSuppressionV5",
    dtypes.int64: "Where StringToHashBucket StringToHashBucketFast StringToHashBucketStrong",
    dtypes.uint8: "DecodeJpeg DecodeGif DecodeBmp",
    dtypes.float32: "ResizeBilinear ResizeBicubic ResizeArea CropAndResize Dequantize DecodeWav "
    "AudioSpectrogram Mfcc",
    dtypes.string: "AsString Substr ReadFile",
}
_FIXED_RESULT = {op: dtype for dtype, names in _FIXED_RESULTS.items() for op in names.split()}
# The attribute T of any other op is the type of its first input and its first result.
_OTHER_USES_OF_T = (
    *("Sparse", "Ragged", "TensorArray", "TensorList", "Select", "Fill", "Split", "OneHot"),
    *("Concat", "ScatterNd", "DynamicStitch", "Shape", "Size", "Arg", "Complex", "Real", "Imag"),
    *("Angle", "Random", "Stateless", "Truncated", "Multinomial", "Bincount", "DenseBincount"),
    *("Conv2DBackpropInput", "Conv3DBackpropInput", "DepthwiseConv2dNativeBackpropInput"),
    *("AvgPoolGrad", "AvgPool3DGrad", "StridedSliceGrad", "Quantize", "Parse", "String", "Unicode"),
    *("Bitcast", "Serialize", "Deserialize", "EditDistance", "CTC", "Histogram", "Population"),
    *("UpperBound", "LowerBound", "Encode", "Fingerprint", "DenseTo", "SetSize", "BlockLSTM"),
)
_PLAIN_AFTER_ALL = ("ConcatV2", "SplitV", "RealDiv")


def as_dtype(value: Any) -> DType | None:
    """Return an attribute's value if it is the type of an array."""
    return value if isinstance(value, np.dtype) else None


def declared_specs(graph: Graph, endpoints: Iterable[Endpoint]) -> dict[Endpoint, TensorSpec]:
    """A wrong type would refuse good inputs, so whatever is in doubt is left unknown."""
    found = {at: _produced_type(graph.nodes[at.node], at.index) for at in endpoints}
    if any(dtype is None for dtype in found.values()):
        for node in graph.nodes.values():
            if node.inputs and found.get(node.inputs[0], False) is None:
                found[node.inputs[0]] = _consumed_type(node)
    return {at: TensorSpec(dtype, _shape(graph, at)) for at, dtype in found.items()}


def corrected_spec(graph: Graph, endpoint: Endpoint, spec: TensorSpec) -> TensorSpec:
    """TensorFlow never compares a signature with its graph, so where they differ the graph wins."""
    if endpoint.node not in graph.nodes:
        return spec
    dtype, shape = (
        _produced_type(graph.nodes[endpoint.node], endpoint.index),
        _shape(graph, endpoint),
    )
    if shape is None or spec.shape is None:
        shape = spec.shape
    elif len(shape) == len(spec.shape):
        shape = tuple(a if a == b else None for a, b in zip(shape, spec.shape, strict=True))
    return TensorSpec(spec.dtype if dtype is None else dtype, shape)


def _produced_type(node: Node, index: int) -> DType | None:
    for name in _TYPE_LISTS:
        if isinstance(types := node.attrs.get(name), tuple):
            return as_dtype(types[index]) if index < len(types) else None
    if node.op in ("Split", "SplitV", "Unpack", "Switch", "Select", "SelectV2", "Fill", "OneHot"):
        return as_dtype(node.attrs.get("T"))
    if index or node.op.startswith(("TensorArrayV", "TensorArraySize", "VarHandleOp")):
        return None
    if node.op in _FIXED_RESULT:
        return _FIXED_RESULT[node.op]
    attributes = REGISTRY[node.op].attributes if node.op in REGISTRY else []
    defaults = {attribute.name: attribute.default for attribute in attributes}
    for name in _RESULT_TYPES:
        if (dtype := as_dtype(node.attrs.get(name, defaults.get(name)))) is not None:
            return dtype
    return _plain_type(node)


def _consumed_type(node: Node) -> DType | None:
    """Return the type of a node's first input."""
    for name in ("SrcT", "Tparams"):
        if name in node.attrs:
            return as_dtype(node.attrs[name])
    return _plain_type(node)


def _plain_type(node: Node) -> DType | None:
    if node.op.startswith(_OTHER_USES_OF_T) and node.op not in _PLAIN_AFTER_ALL:
        return None
    return as_dtype(node.attrs.get("T"))


def _shape(graph: Graph, endpoint: Endpoint) -> Shape:
    """Only a placeholder's shape binds: an inner tensor's may follow from the inputs cut away."""
    node = graph.nodes[endpoint.node]
    shape = node.attrs.get("shape") if node.op.startswith("Placeholder") else None
    if not isinstance(shape, tuple) or not all(isinstance(size, int | None) for size in shape):
        return None
    return None if not shape and 0 < graph.producer <= _LAST_VERSION_WITHOUT_SCALARS else shape
