"""What the layers over images share: the order of the axes, and the forms of their options."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, cast

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import ShapeError
from opweave.frontends.graph.registry import F
from opweave.frontends.keras.registry import DataFormat
from opweave.operations.nn import Padding as Widths

Sizes: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["same", "valid"] | tuple[tuple[int, int], ...]


def any_data_format(function: F) -> F:
    """Give the option `data_format` to a layer that is written for channels last."""

    @functools.wraps(function)
    def apply(x: Tensor, *args: Any, data_format: Any = None, **options: Any) -> Tensor:
        if data_format != "channels_first":
            return cast(Tensor, function(x, *args, **options))
        return ops.moveaxis(function(ops.moveaxis(x, 1, -1), *args, **options), -1, 1)

    signature = inspect.signature(function)
    option = inspect.Parameter(
        "data_format", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=DataFormat | None
    )
    parameters = [*signature.parameters.values(), option]
    apply.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return cast(F, apply)


def per_axis(value: Any, rank: int, convert: Callable[[Any], Any] = int) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value] * rank
    if len(values) != rank:
        raise ShapeError(
            f"The option {value!r:.60} does not fit an input with {rank} spatial axes."
        )
    return [convert(each) for each in values]


def widths(padding: Any) -> Widths:
    return cast(Widths, padding.upper() if isinstance(padding, str) else padding)
