"""Bands and diagonals of matrices, as gathers and selections that fuse with their neighbours."""

from dataclasses import dataclass
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError, ShapeError
from opweave.frontends.graph.registry import Sizes, Static, lowers
from opweave.frontends.tensorflow.integers import expect_rank, scalar, vector
from opweave.ir import dims
from opweave.ir.dims import Dim, Shape
from opweave.operations.solvers import expect_matrices

_ALIGNMENTS = ("LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT")


@dataclass(frozen=True)
class _Band:
    """The diagonals from `high` down to `low` of a matrix, packed as rows of one length.

    `align` says at which end of its row a shorter superdiagonal and subdiagonal lie.
    """

    rows: Dim
    columns: Dim
    low: int
    high: int
    align: str

    def __post_init__(self) -> None:
        if self.align not in _ALIGNMENTS:
            raise OpweaveError(f"The alignment {self.align!r} is not one of {_ALIGNMENTS}.")

    @property
    def length(self) -> Dim:
        return dims.minimum(self.rows + min(self.high, 0), self.columns - max(self.low, 0))

    @property
    def packed_shape(self) -> Shape:
        count = self.high - self.low + 1
        return (count, self.length) if count > 1 else (self.length,)

    def length_of(self, k: Tensor) -> Tensor:
        return ops.minimum(ops.minimum(k, 0) + self.rows, -ops.maximum(k, 0) + self.columns)

    def start_of(self, k: Tensor) -> Tensor:
        """Return where in its packed row each diagonal begins."""
        gap = -self.length_of(k) + self.length
        above, below = (gap if side == "RIGHT" else 0 for side in self.align.split("_"))
        return ops.where(k > 0, above, below)


def _limits(k: Any) -> tuple[int, int]:
    limits = vector(k, "k")
    if len(limits) not in (1, 2) or limits[0] > limits[-1]:
        raise ShapeError(f"k must be one diagonal, or the lowest and the highest, not {k!r:.60}.")
    return limits[0], limits[-1]


def _band_inside(matrix: Tensor, k: Any, align: str) -> _Band:
    expect_matrices(matrix)
    rows, columns = matrix.type.shape[-2:]
    low, high = _limits(k)
    for end in {low, high} - {0}:
        room = columns - end if end > 0 else rows + end
        ops.require(room - 1, "The diagonal {} lies outside {}.", end, matrix.type)
    return _Band(rows, columns, low, high, align)


def _grid(rows: Dim, columns: Dim) -> tuple[Tensor, Tensor]:
    return ops.iota(rows)[:, None], ops.iota(columns)


def _take(x: Tensor, axes: int, indices: Tensor) -> Tensor:
    """Take from the last axes, counted as one. An index outside them gives any element."""
    flat = ops.reshape(x, (*x.type.shape[:-axes], dims.product(x.type.shape[-axes:])))
    return ops.gather(flat, indices, -1, clamp=True)


def _one_element(x: Tensor, name: str) -> Tensor:
    return ops.conform(x, (), "{} must be a scalar, but it is {}.", name, x.type)


def _unpack(packed: Tensor, band: _Band, outside: Tensor) -> Tensor:
    row, column = _grid(band.rows, band.columns)
    k = column - row
    indices = (band.high - k) * band.length + band.start_of(k) + ops.minimum(row, column)
    inside = (k >= band.low) & (k <= band.high)
    return ops.where(inside, _take(packed, len(band.packed_shape), indices), outside)


@lowers("MatrixBandPart", "BatchMatrixBandPart")
def matrix_band_part(input: Tensor, num_lower: Tensor, num_upper: Tensor) -> Tensor:
    expect_matrices(input)
    rows, columns = input.type.shape[-2:]
    lower = ops.as_indices(_one_element(num_lower, "num_lower"))
    upper = ops.as_indices(_one_element(num_upper, "num_upper"))
    ops.check(lower <= rows, "num_lower is {}, but there are only {} rows.", lower, rows)
    ops.check(upper <= columns, "num_upper is {}, but there are only {} columns.", upper, columns)
    row, column = _grid(rows, columns)
    inside = ((lower < 0) | (row - column <= lower)) & ((upper < 0) | (column - row <= upper))
    return ops.where(inside, input, ops.zeros((), dtype=input.dtype))


@lowers("MatrixDiag", "BatchMatrixDiag")
def matrix_diag(diagonal: Tensor) -> Tensor:
    expect_rank(diagonal, "diagonal", 1, or_more=True)
    row, column = _grid(diagonal.type.shape[-1], diagonal.type.shape[-1])
    return ops.where(row == column, diagonal[..., None, :], ops.zeros((), dtype=diagonal.dtype))


@lowers("MatrixDiagV2")
def matrix_diag_v2(
    diagonal: Tensor, k: Static, num_rows: Sizes, num_cols: Sizes, padding_value: Tensor
) -> Tensor:
    return matrix_diag_v3(diagonal, k, num_rows, num_cols, padding_value, align="LEFT_LEFT")


@lowers("MatrixDiagV3")
def matrix_diag_v3(
    diagonal: Tensor,
    k: Static,
    num_rows: Sizes,
    num_cols: Sizes,
    padding_value: Tensor,
    *,
    align: str = "RIGHT_LEFT",
) -> Tensor:
    """A size of -1 is the least that fits. If both are, the matrix is square."""
    low, high = _limits(k)
    expect_rank(diagonal, "diagonal", 1, or_more=True)
    num_rows, num_cols = scalar(num_rows, "num_rows"), scalar(num_cols, "num_cols")
    least_rows, least_columns = (
        diagonal.type.shape[-1] - min(high, 0),
        diagonal.type.shape[-1] + max(low, 0),
    )
    side = dims.maximum(least_rows, least_columns)
    rows = dims.if_negative(num_rows, dims.if_negative(num_cols, side, least_rows), num_rows)
    columns = dims.if_negative(num_cols, dims.if_negative(num_rows, side, least_columns), num_cols)
    band = _Band(rows, columns, low, high, align)
    batch = diagonal.type.shape[: -len(band.packed_shape)]
    return _unpack(
        _packed(diagonal, batch, band), band, _one_element(padding_value, "padding_value")
    )


def _packed(diagonal: Tensor, batch: Shape, band: _Band) -> Tensor:
    shape = batch + band.packed_shape
    message = "The diagonals must have the shape {}, not {}."
    return ops.conform(diagonal, shape, message, shape, diagonal.type.shape)


@lowers("MatrixDiagPart", "BatchMatrixDiagPart")
def matrix_diag_part(input: Tensor) -> Tensor:
    expect_matrices(input)
    rows, columns = input.type.shape[-2:]
    return _take(input, 2, ops.iota(dims.minimum(rows, columns)) * (columns + 1))


@lowers("MatrixDiagPartV2")
def matrix_diag_part_v2(input: Tensor, k: Static, padding_value: Tensor) -> Tensor:
    return matrix_diag_part_v3(input, k, padding_value, align="LEFT_LEFT")


@lowers("MatrixDiagPartV3")
def matrix_diag_part_v3(
    input: Tensor, k: Static, padding_value: Tensor, *, align: str = "RIGHT_LEFT"
) -> Tensor:
    band = _band_inside(input, k, align)
    row, column = _grid(band.high - band.low + 1, band.length)
    diagonal = band.high - row
    along = column - band.start_of(diagonal)
    indices = (along - ops.minimum(diagonal, 0)) * band.columns + along + ops.maximum(diagonal, 0)
    inside = (along >= 0) & (along < band.length_of(diagonal))
    packed = ops.where(
        inside, _take(input, 2, indices), _one_element(padding_value, "padding_value")
    )
    return ops.reshape(packed, input.type.shape[:-2] + band.packed_shape)


@lowers("MatrixSetDiag", "BatchMatrixSetDiag")
def matrix_set_diag(input: Tensor, diagonal: Tensor) -> Tensor:
    return matrix_set_diag_v2(input, diagonal, 0)


@lowers("MatrixSetDiagV2")
def matrix_set_diag_v2(input: Tensor, diagonal: Tensor, k: Static) -> Tensor:
    return matrix_set_diag_v3(input, diagonal, k, align="LEFT_LEFT")


@lowers("MatrixSetDiagV3")
def matrix_set_diag_v3(
    input: Tensor, diagonal: Tensor, k: Static, *, align: str = "RIGHT_LEFT"
) -> Tensor:
    band = _band_inside(input, k, align)
    return _unpack(_packed(diagonal, input.type.shape[:-2], band), band, input)


@lowers("Diag")
def diag(diagonal: Tensor) -> Tensor:
    expect_rank(diagonal, "diagonal", 1, or_more=True)
    return ops.reshape(
        matrix_diag(ops.reshape(diagonal, [diagonal.type.size])), diagonal.type.shape * 2
    )


@lowers("DiagPart")
def diag_part(input: Tensor) -> Tensor:
    half = input.type.shape[: max(input.ndim // 2, 1)]
    ops.require(input.ndim - 2, "{} has no diagonal.", input.type)
    input = ops.conform(input, half * 2, "The halves of the shape {} differ.", input.type.shape)
    return ops.reshape(matrix_diag_part(ops.reshape(input, [dims.product(half)] * 2)), half)
