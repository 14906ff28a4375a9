"""Run TensorFlow models without TensorFlow, on compiled native code."""

import functools as _functools
import importlib as _importlib
import typing as _typing

from opweave.core.tensor import Tensor
from opweave.core.variable import Variable
from opweave.errors import (
    CancelledError,
    DTypeError,
    FormatError,
    OpweaveError,
    ShapeError,
    UnsupportedError,
)
from opweave.execution.function import function
from opweave.frontends.loading import load
from opweave.frontends.tensorflow.catalog import ops, register_op
from opweave.models.model import Model
from opweave.models.specs import RaggedTensor, SparseTensor, TensorSpec

# What running a model does not need is imported on first use: these modules, and these names.
_LAZY_MODULES = ["nn", "random", "raw", "train"]
_LAZY_NAMES = {
    "core.device": "device devices",
    "parallel.device": "ParallelDevice",
    "cluster.batch": "batch",
    "expression.evaluation": "evaluate",
    "transforms.differentiate": "custom_gradient grad stop_gradient value_and_grad vjp",
    "frontends.saving": "save",
    "frontends.stablehlo": "to_stablehlo",
    "sql.select": "select",
    "frontends.tensorflow.export.named": "Graph",
    "transforms.vectorize": "vmap",
    "dtypes": """complex64 complex128 float16 float32 float64 int8 int16 int32 int64
        string uint8 uint16 uint32 uint64""",
    "namespace.types": """__array_api_version__ __array_namespace_info__ astype bool can_cast e
        finfo iinfo inf isdtype nan newaxis pi result_type""",
    "namespace.bfloat": "bfloat16",
    "namespace.control": "cond scan while_loop",
    "namespace.creation": """arange asarray empty empty_like eye from_dlpack full full_like
        linspace meshgrid ones ones_like tril triu zeros zeros_like""",
    "namespace.elementwise": """abs acos acosh add asin asinh atan atan2 atanh bitwise_and
        bitwise_invert bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil clip conj
        copysign cos cosh divide equal exp expm1 floor floor_divide greater greater_equal hypot
        imag isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp logical_and
        logical_not logical_or logical_xor maximum minimum multiply negative nextafter not_equal
        positive pow real reciprocal remainder round sign signbit sin sinh sqrt square subtract
        tan tanh trunc where""",
    "namespace.indexing": "nonzero take take_along_axis",
    "namespace.linalg": "matmul matrix_transpose tensordot vecdot",
    "namespace.manipulation": """broadcast_arrays broadcast_shapes broadcast_to concat expand_dims
        flip moveaxis permute_dims repeat reshape roll squeeze stack tile unstack""",
    "namespace.ordering": """argsort isin searchsorted sort unique_all unique_counts unique_inverse
        unique_values""",
    "namespace.statistics": """all any argmax argmin count_nonzero cumulative_prod cumulative_sum
        diff max mean min prod std sum var""",
}
_HOMES = {name: module for module, names in _LAZY_NAMES.items() for name in names.split()}

__all__ = [
    "CancelledError",
    "DTypeError",
    "FormatError",
    "Model",
    "OpweaveError",
    "RaggedTensor",
    "ShapeError",
    "SparseTensor",
    "Tensor",
    "TensorSpec",
    "UnsupportedError",
    "Variable",
    "function",
    "load",
    "ops",
    "register_op",
]
__all__ += [*_LAZY_MODULES, *_HOMES]


@_functools.cache
def _import(module: str) -> _typing.Any:
    return _importlib.import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> _typing.Any:
    if name in _LAZY_MODULES:
        return _import(name)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(_import(_HOMES[name]), name)
    return found


def __dir__() -> list[str]:
    return __all__
