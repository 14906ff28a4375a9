"""The tensors of a TFLite model, with their scales and zero points, for `opweave inspect`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from opweave import dtypes
from opweave.cli.terminal import show, show_table
from opweave.dtypes import Array
from opweave.formats.graph import Handle

if TYPE_CHECKING:
    from opweave.formats.tflite import TensorInfo


def tensor_to_json(info: TensorInfo) -> dict[str, Any]:
    listed = {"name": info.name, "dtype": _type_name(info), "shape": info.shape}
    if (found := info.quantization) is None:
        return listed
    scales, zero_points = found.scales.tolist(), found.zero_points.tolist()
    return listed | {"scales": scales, "zero_points": zero_points, "axis": found.axis}


def show_tensors(tensors: Sequence[TensorInfo]) -> None:
    """List the quantised ones. Those with a scale for each channel show the range."""
    rows = [
        (
            info.name,
            f"{_type_name(info)}{list(info.shape or ())}",
            _span(found.scales),
            _span(found.zero_points),
            f"axis {found.axis}" if found.scales.size > 1 else "tensor",
        )
        for info in tensors
        if (found := info.quantization) is not None
    ]
    if rows:
        show("")
        show_table(["Tensor", "Type", "Scale", "Zero point", "Per"], rows)


def _type_name(info: TensorInfo) -> str:
    return info.dtype.value if isinstance(info.dtype, Handle) else dtypes.name(info.dtype)


def _span(values: Array) -> str:
    low, high = values.min(), values.max()
    return f"{low!s}" if low == high else f"{low!s} to {high!s}"
