"""TensorFlow's functions in a Keras 2 graph, where they differ from those of keras.ops."""

import functools
from typing import Any, Literal

from google.protobuf import json_format

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import FormatError, UnsupportedError
from opweave.formats import protos
from opweave.formats.graphdef import decode_graph
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.graph.schemas import find_schema
from opweave.frontends.keras.layers import array_ops, keras_ops
from opweave.frontends.keras.layers.images import Interpolation, resized
from opweave.frontends.keras.layers.keras_ops import alike, sizes
from opweave.frontends.keras.layers.normalization import unit_length
from opweave.frontends.keras.layers.reshaping import flatten
from opweave.frontends.keras.records import leaves
from opweave.frontends.keras.registry import OPS, layer, op, tensorflow_op
from opweave.frontends.keras.wiring import as_dtype
from opweave.namespace import nn

_SAME_AS = {
    "__operators__.add": "Add",
    "__operators__.eq": "Equal",
    "__operators__.ne": "NotEqual",
    "floor_div": "FloorDivide",
    "math.floordiv": "FloorDivide",
    "math.floormod": "Mod",
    "math.is_nan": "Isnan",
    "math.is_inf": "Isinf",
    "math.is_finite": "Isfinite",
    "math.round": "Round",
    "math.softmax": "Softmax",
    "math.log_softmax": "LogSoftmax",
    "realdiv": "Divide",
}
OPS.update({f"tf.{name}": OPS[other] for name, other in _SAME_AS.items()})

op("tf.math.squared_difference")(lambda x, y: ops.square(ops.subtract(*alike(x, y))))
op("tf.math.add_n")(lambda xs: functools.reduce(ops.add, alike(*xs)))
op("tf.nn.leaky_relu")(lambda x, alpha=0.2: nn.leaky_relu(x, alpha))
op("tf.nn.silu")(lambda x, beta=1.0: nn.silu(x) if beta == 1 else x * ops.sigmoid(beta * x))
op("tf.clip_by_value")(
    lambda x, clip_value_min, clip_value_max: ops.clip(*alike(x, clip_value_min, clip_value_max))
)
op("tf.shape")(lambda x, out_type=None: ops.shape_of(x, as_dtype(out_type or "int32")))
op("tf.size")(lambda x, out_type=None: ops.from_dims(x.type.size, as_dtype(out_type or "int32")))
op("tf.reshape")(lambda x, shape: ops.reshape(x, sizes(shape)))
op("tf.keras.backend.batch_flatten")(lambda x: flatten(x))
op("tf.tile")(lambda x, multiples: ops.tile(x, sizes(multiples)))
op("tf.slice")(lambda x, begin, size: array_ops.slice_(x, begin, size))
op("tf.fill")(lambda dims, value: ops.broadcast_to(ops.asarray(value), sizes(dims)))
op("tf.zeros")(lambda shape, dtype="float32": ops.zeros(sizes(shape), dtype=as_dtype(dtype)))
op("tf.ones")(lambda shape, dtype="float32": ops.full(sizes(shape), 1, dtype=as_dtype(dtype)))
op("tf.math.l2_normalize")(lambda x, axis=None, epsilon=1e-12: unit_length(x, axis, epsilon))
op("tf.__operators__.getitem")(lambda x, slice_spec: x[tuple(sizes(_subscript(slice_spec)))])


def _subscript(spec: Any) -> list[Any]:
    return spec if isinstance(spec, list) else [spec]


@op("tf.transpose")
def transpose(x: Tensor, perm: Any = None, conjugate: Literal[False] = False) -> Tensor:
    return ops.permute_dims(x, perm or range(x.ndim)[::-1])


@op("tf.linalg.matmul")
def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    a_is_sparse: bool = False,
    b_is_sparse: bool = False,
    grad_a: bool = False,
    grad_b: bool = False,
) -> Tensor:
    a, b = alike(a, b)
    return (a.mT if transpose_a or adjoint_a else a) @ (b.mT if transpose_b or adjoint_b else b)


def _extreme(name: str, x: Tensor, axis: int | None = None, output_type: str = "int64") -> Any:
    return tensorflow_op(name, x, ops.asarray(axis or 0), output_type=as_dtype(output_type))


op("tf.math.argmax")(functools.partial(_extreme, "ArgMax"))
op("tf.math.argmin")(functools.partial(_extreme, "ArgMin"))


@op("tf.math.cumsum")
def cumsum(x: Tensor, axis: int = 0, exclusive: bool = False, reverse: bool = False) -> Any:
    return tensorflow_op("Cumsum", x, ops.asarray(axis), exclusive=exclusive, reverse=reverse)


@op("tf.norm")
def norm(
    x: Tensor,
    ord: Literal["euclidean", 1, 2] = "euclidean",
    axis: int | None = None,
    keepdims: Any = None,
) -> Tensor:
    if ord != "euclidean" and isinstance(axis, list):
        raise UnsupportedError("Norms of matrices are not implemented.")
    total = ops.sum(abs(x) if ord == 1 else x * x, axis, keepdims=bool(keepdims))
    return total if ord == 1 else ops.sqrt(total)


@op("tf.split")
def split(x: Tensor, num_or_size_splits: Any, axis: int = 0, num: int | None = None) -> Any:
    if isinstance(num_or_size_splits, int):
        return array_ops.split(x, num_or_size_splits, axis)
    lengths = sizes(num_or_size_splits)
    rest = x.type.shape[axis] - sum(length for length in lengths if length != -1)
    return ops.split(x, [rest if length == -1 else length for length in lengths], axis % x.ndim)


@op("tf.one_hot")
def one_hot(
    x: Tensor,
    depth: int,
    on_value: Any = None,
    off_value: Any = None,
    axis: Any = None,
    dtype: Any = None,
) -> Tensor:
    given = off_value if on_value is None else on_value
    dtype = dtype or {int: "int32", bool: "bool"}.get(type(given), "float32")
    values = 1 if on_value is None else on_value, 0 if off_value is None else off_value
    hits = keras_ops.one_hot(x, depth, -1 if axis is None else axis, "bool")
    return ops.where(hits, *(ops.asarray(value, dtype=as_dtype(dtype)) for value in values))


@op("tf.gather")
def gather(
    x: Any, indices: Any, axis: int | None = None, batch_dims: int = 0, validate_indices: Any = None
) -> Any:
    inputs = map(ops.asarray, (x, indices, batch_dims if axis is None else axis))
    return tensorflow_op("GatherV2", *inputs, batch_dims=batch_dims)


@op("tf.range")
def range_(start: Any, limit: Any = None, delta: Any = 1, dtype: str | None = None) -> Any:
    bounds = alike(*((0, start) if limit is None else (start, limit)), delta)
    return tensorflow_op("Range", *(ops.astype(x, as_dtype(dtype)) if dtype else x for x in bounds))


@op("tf.pad")
def pad(x: Tensor, paddings: Any, mode: str = "CONSTANT", constant_values: Any = 0) -> Tensor:
    return array_ops.pad(x, constant_values, pad_width=paddings, mode=mode)  # type: ignore[arg-type]


@op("tf.nn.bias_add")
def bias_add(x: Tensor, bias: Any, data_format: str | None = None) -> Any:
    return tensorflow_op("BiasAdd", *alike(x, bias), data_format=data_format or "NHWC")


@op("tf.image.resize")
def resize(
    x: Tensor,
    size: Any,
    method: Interpolation = "bilinear",
    preserve_aspect_ratio: Literal[False] = False,
    antialias: bool = False,
) -> Tensor:
    x = x if method == "nearest" else ops.astype(x, dtypes.float32)
    return resized(x, sizes(size), method, antialias)


@layer("TensorFlowOpLayer", autocast=False)
def tensorflow_op_layer(inputs: Any, *, node_def: Any, constants: Any = None) -> Any:
    """Before TensorFlow 2.4, a function's ops became layers, each with its NodeDef."""
    graph = protos.GraphDef()
    try:
        json_format.ParseDict(node_def, graph.node.add(), ignore_unknown_fields=True)
    except json_format.ParseError as error:
        raise FormatError(f"The layer's NodeDef is damaged: {error}") from None
    (node,) = decode_graph(graph).nodes.values()
    schema = find_schema(node.op)
    if node.op not in REGISTRY or schema is None or REGISTRY[node.op].takes_scope:
        raise UnsupportedError(f"The op {node.op!r} is not supported in a Keras model.")
    values = leaves(inputs)
    for index in sorted(constants or {}, key=int):
        values.insert(int(index), constants[index])
    types = [
        node.attrs.get(each.type) if isinstance(each.type, str) else each.type
        for each in schema.inputs
        for _ in range(node.attrs[each.count_attr] if each.count_attr else 1)
    ]
    typed = [ops.asarray(x, dtype=dtype) for x, dtype in zip(values, types, strict=True)]
    return REGISTRY[node.op](typed, node.attrs, None)
