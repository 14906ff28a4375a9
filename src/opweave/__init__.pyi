# scripts/make_api_listing.py writes this from the tables in __init__.py.
# fmt: off
from opweave import (
    fft as fft, linalg as linalg, lite as lite, nn as nn, random as random, raw as raw,
    train as train
)
from opweave.errors import (
    CancelledError as CancelledError, DTypeError as DTypeError, FormatError as FormatError,
    OpweaveError as OpweaveError, ShapeError as ShapeError, UnsupportedError as UnsupportedError
)
from opweave.core.tensor import Tensor as Tensor
from opweave.core.variable import Variable as Variable
from opweave.execution.function import function as function
from opweave.frontends.loading import load as load
from opweave.frontends.keras.custom import register_layer as register_layer
from opweave.frontends.tensorflow.catalog import ops as ops, register_op as register_op
from opweave.compiled.loading import load_compiled as load_compiled
from opweave.compiled.writing import compile as compile
from opweave.models.model import Model as Model
from opweave.models.specs import (
    RaggedTensor as RaggedTensor, SparseTensor as SparseTensor, TensorSpec as TensorSpec
)
from opweave.core.device import device as device, devices as devices
from opweave.parallel.device import ParallelDevice as ParallelDevice
from opweave.cluster.batch import batch as batch
from opweave.expression.evaluation import evaluate as evaluate
from opweave.transforms.differentiate import (
    custom_gradient as custom_gradient, grad as grad, stop_gradient as stop_gradient,
    value_and_grad as value_and_grad, vjp as vjp
)
from opweave.frontends.saving import save as save
from opweave.frontends.stablehlo import to_stablehlo as to_stablehlo
from opweave.sql.select import select as select
from opweave.frontends.tensorflow.export.named import Graph as Graph
from opweave.transforms.vectorize import vmap as vmap
from opweave.dtypes import (
    complex64 as complex64, complex128 as complex128, float16 as float16, float32 as float32,
    float64 as float64, int8 as int8, int16 as int16, int32 as int32, int64 as int64,
    string as string, uint8 as uint8, uint16 as uint16, uint32 as uint32, uint64 as uint64
)
from opweave.namespace.types import (
    __array_api_version__ as __array_api_version__,
    __array_namespace_info__ as __array_namespace_info__, astype as astype, bool as bool,
    can_cast as can_cast, e as e, finfo as finfo, iinfo as iinfo, inf as inf, isdtype as isdtype,
    nan as nan, newaxis as newaxis, pi as pi, result_type as result_type
)
from opweave.namespace.bfloat import bfloat16 as bfloat16
from opweave.namespace.control import cond as cond, scan as scan, while_loop as while_loop
from opweave.namespace.creation import (
    arange as arange, asarray as asarray, empty as empty, empty_like as empty_like, eye as eye,
    from_dlpack as from_dlpack, full as full, full_like as full_like, linspace as linspace,
    meshgrid as meshgrid, ones as ones, ones_like as ones_like, tril as tril, triu as triu,
    zeros as zeros, zeros_like as zeros_like
)
from opweave.namespace.elementwise import (
    abs as abs, acos as acos, acosh as acosh, add as add, asin as asin, asinh as asinh,
    atan as atan, atan2 as atan2, atanh as atanh, bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert, bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or, bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor, ceil as ceil, clip as clip, conj as conj, copysign as copysign,
    cos as cos, cosh as cosh, divide as divide, equal as equal, exp as exp, expm1 as expm1,
    floor as floor, floor_divide as floor_divide, greater as greater,
    greater_equal as greater_equal, hypot as hypot, imag as imag, isfinite as isfinite,
    isinf as isinf, isnan as isnan, less as less, less_equal as less_equal, log as log,
    log1p as log1p, log2 as log2, log10 as log10, logaddexp as logaddexp,
    logical_and as logical_and, logical_not as logical_not, logical_or as logical_or,
    logical_xor as logical_xor, maximum as maximum, minimum as minimum, multiply as multiply,
    negative as negative, nextafter as nextafter, not_equal as not_equal, positive as positive,
    pow as pow, real as real, reciprocal as reciprocal, remainder as remainder, round as round,
    sign as sign, signbit as signbit, sin as sin, sinh as sinh, sqrt as sqrt, square as square,
    subtract as subtract, tan as tan, tanh as tanh, trunc as trunc, where as where
)
from opweave.namespace.indexing import (
    nonzero as nonzero, take as take, take_along_axis as take_along_axis
)
from opweave.namespace.products import (
    matmul as matmul, matrix_transpose as matrix_transpose, tensordot as tensordot, vecdot as vecdot
)
from opweave.namespace.manipulation import (
    broadcast_arrays as broadcast_arrays, broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to, concat as concat, expand_dims as expand_dims, flip as flip,
    moveaxis as moveaxis, permute_dims as permute_dims, repeat as repeat, reshape as reshape,
    roll as roll, squeeze as squeeze, stack as stack, tile as tile, unstack as unstack
)
from opweave.namespace.ordering import (
    argsort as argsort, isin as isin, searchsorted as searchsorted, sort as sort,
    unique_all as unique_all, unique_counts as unique_counts, unique_inverse as unique_inverse,
    unique_values as unique_values
)
from opweave.namespace.statistics import (
    all as all, any as any, argmax as argmax, argmin as argmin, count_nonzero as count_nonzero,
    cumulative_prod as cumulative_prod, cumulative_sum as cumulative_sum, diff as diff, max as max,
    mean as mean, min as min, prod as prod, std as std, sum as sum, var as var
)

__version__: str
