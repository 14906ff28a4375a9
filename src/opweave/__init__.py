"""Run TensorFlow models without TensorFlow, on compiled native code."""

# Every public name is imported on first use, so that a program pays only for what it calls.
# scripts/make_api_listing.py turns these tables into __init__.pyi, for type checkers and editors.

__version__ = "0.1.0"

_MODULES = ["fft", "linalg", "lite", "nn", "random", "raw", "train"]
_NAMES = {
    "errors": "CancelledError DTypeError FormatError OpweaveError ShapeError UnsupportedError",
    "core.tensor": "Tensor",
    "core.variable": "Variable",
    "execution.function": "function",
    "frontends.loading": "load",
    "frontends.keras.custom": "register_layer",
    "frontends.tensorflow.catalog": "ops register_op",
    "compiled.loading": "load_compiled",
    "compiled.writing": "compile",
    "models.model": "Model",
    "models.specs": "RaggedTensor SparseTensor TensorSpec",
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
    # The array API.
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
    "namespace.products": "matmul matrix_transpose tensordot vecdot",
    "namespace.manipulation": """broadcast_arrays broadcast_shapes broadcast_to concat expand_dims
        flip moveaxis permute_dims repeat reshape roll squeeze stack tile unstack""",
    "namespace.ordering": """argsort isin searchsorted sort unique_all unique_counts unique_inverse
        unique_values""",
    "namespace.statistics": """all any argmax argmin count_nonzero cumulative_prod cumulative_sum
        diff max mean min prod std sum var""",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = [*_MODULES, *_HOMES]


def _import(module: str) -> object:
    import gc

    # An import makes many objects and no garbage, so a search for cycles would only slow a start.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return __import__(f"{__name__}.{module}", fromlist=["__name__"])
    finally:
        if was_enabled:
            gc.enable()


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _import(name)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = found = getattr(_import(_HOMES[name]), name)
    return found


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
