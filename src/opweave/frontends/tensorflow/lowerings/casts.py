"""Changes of element type, and the parts of complex numbers."""

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import DTypeError, UnsupportedError
from opweave.formats.graph import ElementType
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import arrays as host
from opweave.frontends.tensorflow.lowerings.elementwise import conjugate


def element_type(attribute: ElementType) -> DType:
    """Return a type attribute that must be the type of a tensor's elements."""
    if not isinstance(attribute, np.dtype):
        raise UnsupportedError(f"Elements of the type {attribute} are not supported here.")
    return attribute


@lowers("Cast")
def cast(x: Tensor, *, DstT: ElementType, Truncate: bool = False) -> Tensor:
    dtype = element_type(DstT)
    if dtype == dtypes.bool_ and x.dtype.kind in "iu":
        return x != 0  # Unlike a cast, this keeps what is known of sizes.
    if Truncate and dtypes.kind(x.dtype) == dtypes.kind(dtype) == "f":
        x = _without_low_bits(x, dtypes.finfo(x.dtype).nmant - dtypes.finfo(dtype).nmant)
    return ops.astype(x, dtype)


def _without_low_bits(x: Tensor, count: int) -> Tensor:
    if count <= 0:
        return x
    bits = ops.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")) & -(1 << count)
    return ops.where(ops.isnan(x), x, ops.bitcast(bits, x.dtype))


@lowers("Bitcast")
def bitcast(input: Tensor, *, type: ElementType) -> Tensor:
    """A narrower type adds a last axis, and a wider one takes it away."""
    dtype = element_type(type)
    if dtypes.string in (input.dtype, dtype):
        raise DTypeError("Strings have no bits to read as another type.")
    before, after = input.dtype.itemsize, dtype.itemsize
    if before == after:
        return ops.bitcast(input, dtype)
    if before > after:
        shape = (*input.type.shape, before // after)
    else:
        shape = input.type.shape[:-1]
        message = "The last axis of {} does not make up one {}.", input.type, dtypes.name(dtype)
        input = ops.conform(input, (*shape, after // before), *message)
    return ops.host_call(host.reinterpret, [input], [(dtype, shape)], dtype=dtype, shape=shape)[0]


@lowers("Complex")
def complex_from_parts(real: Tensor, imag: Tensor) -> Tensor:
    return ops.complex(real, imag)


@lowers("Real")
def real(input: Tensor) -> Tensor:
    return ops.real(input)


@lowers("Imag")
def imag(input: Tensor) -> Tensor:
    return ops.imag(input)


@lowers("Conj")
def conj(input: Tensor) -> Tensor:
    return conjugate(input)


@lowers("ComplexAbs")
def complex_abs(x: Tensor) -> Tensor:
    return abs(x)


@lowers("Angle")
def angle(input: Tensor) -> Tensor:
    return ops.atan2(ops.imag(input), ops.real(input))
