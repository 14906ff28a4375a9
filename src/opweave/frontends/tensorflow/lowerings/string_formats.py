"""Writing tensors as text."""

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import string_formats as host
from opweave.frontends.tensorflow.host.strings import shown

# The greatest width or precision of a number.
MAX_DIGITS = 4096


@lowers("AsString")
def as_string(
    input: Tensor,
    *,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: bytes = b"",
) -> Tensor:
    kind = dtypes.kind(input.dtype)
    if kind not in "fc" and (scientific or shortest or precision >= 0):
        raise OpweaveError(f"A notation or a precision is only for floats, not {input.type}.")
    if scientific and shortest:
        raise OpweaveError("The notation cannot be both scientific and the shortest.")
    if fill not in (b"", b" ", b"+", b"-", b"0", b"#"):
        raise OpweaveError(f"Numbers cannot be filled with {shown(fill)}.")
    if max(width, precision) > MAX_DIGITS:
        raise OpweaveError(f"The width or the precision is beyond the limit of {MAX_DIGITS}.")
    if kind == "b":
        return ops.where(input, ops.asarray(b"true"), ops.asarray(b"false"))
    if kind == "u" and fill in b" +":
        fill = b""  # In C, unsigned numbers have no place for a sign.
    letter = b"g" if shortest else b"e" if scientific else b"f"
    form = b"%" + fill + (b"%d" % width if width > 0 else b"")
    form += b".%d" % precision if precision >= 0 else b""
    form += {"f": letter, "c": letter, "O": b"s"}.get(kind, b"d")
    return ops.host_call(host.as_string, [input], [(dtypes.string, input.type.shape)], form=form)[0]


@lowers("StringFormat")
def string_format(
    inputs: list[Tensor], *, template: bytes = b"%s", placeholder: bytes = b"%s", summarize: int = 3
) -> Tensor:
    pieces = tuple(template.split(placeholder)) if placeholder else (template,)
    if len(pieces) != len(inputs) + 1:
        raise OpweaveError(f"The template has {len(pieces) - 1} slots for {len(inputs)} inputs.")
    return ops.host_call(host.format, inputs, [(dtypes.string, ())], pieces=pieces, ends=summarize)[
        0
    ]
