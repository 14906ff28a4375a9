"""Writing numbers and tensors as text."""

import functools
import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.frontends.tensorflow.host.strings import objects

_ESCAPES = {b"\n": b"\\n", b"\r": b"\\r", b"\t": b"\\t", b'"': b'\\"', b"'": b"\\'", b"\\": b"\\\\"}


def as_string(x: Array, *, form: bytes) -> Array:
    flat = x.ravel()
    if x.dtype.kind == "c":
        parts = as_string(flat.real, form=form), as_string(flat.imag, form=form)
        return objects(map(b"(%s,%s)".__mod__, zip(*parts, strict=True))).reshape(x.shape)
    texts = objects(map(form.__mod__, flat.tolist()))
    if dtypes.kind(x.dtype) == "f":
        for index in np.flatnonzero(~np.isfinite(flat)):
            texts[index] = _not_finite(form, float(flat[index]))
    return texts.reshape(x.shape)


def _not_finite(form: bytes, number: float) -> bytes:
    """Unlike Python, C pads these with spaces only, and shows the sign of a NaN."""
    text = form.replace(b"%0", b"%") % math.copysign(math.inf, number)
    return text.replace(b"inf", b"nan") if math.isnan(number) else text


def format(*arrays: Array, pieces: tuple[bytes, ...], ends: int) -> Array:
    texts = [_summary(x, _writer(x), ends, 0) for x in arrays]
    filled = (text + piece for text, piece in zip(texts, pieces[1:], strict=True))
    return np.array(pieces[0] + b"".join(filled), object)


def _writer(x: Array) -> Callable[[Any], bytes]:
    match dtypes.kind(x.dtype):
        case "O":
            return _quote
        case "f":
            return functools.partial(_float, np.float64 if x.dtype.itemsize == 8 else np.float32)
        case "c":
            return lambda number: b"(%g,%g)" % (number.real, number.imag)
    return b"%d".__mod__


def _float(kind: type, number: float) -> bytes:
    """Use the digits that the type always keeps, or if they lose something, all that it needs."""
    few, many = (15, 17) if kind is np.float64 else (6, 9)
    text = b"%.*g" % (few, number)
    return text if kind(text) == number else b"%.*g" % (many, number)


def _quote(text: bytes) -> bytes:
    def escape(match: re.Match[bytes]) -> bytes:
        return _ESCAPES.get(match[0], b"\\%03o" % match[0][0])

    return b'"%s"' % re.sub(rb"""[\x00-\x1f\x7f"'\\]""", escape, text)


def _summary(x: Array, write: Callable[[Any], bytes], ends: int, depth: int) -> bytes:
    """Show `ends` elements at both ends of each axis, or all if that is negative."""
    if not x.ndim:
        return write(x.item())
    is_cut = 0 <= 2 * ends < len(x)
    indices = [*range(ends), *range(len(x) - ends, len(x))] if is_cut else range(len(x))
    parts = [_summary(x[index, ...], write, ends, depth + 1) for index in indices]
    if is_cut:
        parts.insert(ends, b"...")
    gap = b" " if x.ndim == 1 else b"\n" * (x.ndim - 1) + b" " * (depth + 1)
    return b"[%s]" % gap.join(parts)
