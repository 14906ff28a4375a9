"""Element-by-element knowledge of small integer tensors, which is how shapes flow through ops."""

import numpy as np

from opweave import dtypes
from opweave.core.tensor import Tensor, Traced
from opweave.dtypes import Array
from opweave.ir.types import TensorType

# Enough for the paddings of a tensor of the greatest rank.
_MAX_ELEMENTS = 64
_DTYPES = (dtypes.int32, dtypes.int64, dtypes.bool_)


class _Unknown:
    def __repr__(self) -> str:
        return "UNKNOWN"


UNKNOWN = _Unknown()


def is_tracked(type: TensorType) -> bool:
    return type.dtype in _DTYPES and type.is_static and type.size <= _MAX_ELEMENTS


def elements(tensor: Tensor) -> Array:
    """Return an object array of dimensions, bools and `UNKNOWN`. The shape must be static."""
    if not isinstance(tensor, Traced):
        return tensor.numpy().astype(object)
    if tensor.known is None:
        return np.full([int(size) for size in tensor.type.shape], UNKNOWN, object)
    return tensor.known
