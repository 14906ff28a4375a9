"""Running the NumPy function that a user registered for an op, and checking what it gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave import dtypes, operations
from opweave.core.spec import TensorSpec
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError


@dataclass(frozen=True, eq=False)
class UserCall:
    op: str
    function: Callable[..., Any]
    types: Sequence[DType | None]

    @property
    def __name__(self) -> str:
        return self.op

    def __call__(self, *arrays: Array, shapes: tuple[tuple[int | None, ...], ...]) -> Any:
        try:
            made = expect_results(self.op, self.function(*map(_read_only, arrays)), len(shapes))
        except OpweaveError:
            raise
        except Exception as error:
            raise OpweaveError(f"{self.op} raised {type(error).__name__}: {error}") from error
        declared = map(TensorSpec, self.types, shapes)
        checked = tuple(_checked(self.op, *pair) for pair in zip(made, declared, strict=True))
        return checked if len(checked) > 1 else checked[0]


def expect_results(op: str, values: Any, count: int) -> tuple[Any, ...]:
    group = values if isinstance(values, tuple) else (values,)
    if len(group) != max(count, 1):
        raise OpweaveError(
            f"The function for {op!r} gives {len(group)} results, not {max(count, 1)}. "
            "For several, return a tuple and name them all in outputs=."
        )
    return group


def _read_only(array: Array) -> Array:
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def _checked(op: str, result: Any, spec: TensorSpec) -> Array:
    # The copy keeps a buffer that the user's code reuses from changing a result later.
    array = np.array(operations.to_array(result), order="C")
    assert spec.shape is not None
    fits = array.ndim == len(spec.shape) and all(
        declared in (None, size) for declared, size in zip(spec.shape, array.shape, strict=True)
    )
    if array.dtype != spec.dtype or not fits:
        got = f"{dtypes.name(array.dtype)}{list(array.shape)}"
        raise OpweaveError(f"{op} returned {got} where its results declare {spec}.")
    return array
