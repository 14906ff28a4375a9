"""Checking string operands, and applying a host function to each string."""

from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import DTypeError


def expect_strings(*tensors: Tensor) -> None:
    for x in tensors:
        if x.dtype != dtypes.string:
            raise DTypeError(f"The op takes strings, not {x.type}.")


def scalar(x: Tensor, what: str) -> Tensor:
    """Return the only element of a tensor."""
    ops.require_equal(x.type.size, 1, "The {} must be one value, not {}.", what, x.type)
    return ops.reshape(x, ())


def elementwise(
    function: Callable[..., Array],
    x: Tensor,
    *others: Tensor,
    gives: DType = dtypes.string,
    **options: Any,
) -> Tensor:
    """Call a host function that gives one element for each string of x."""
    expect_strings(x)
    return ops.host_call(function, [x, *others], [(gives, x.type.shape)], effect=False, **options)[
        0
    ]
