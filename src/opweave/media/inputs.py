"""Telling an image or a WAV file from others, and fitting it to an input."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import OpweaveError, suggest
from opweave.media.images import SCALINGS, decode_image
from opweave.media.sounds import decode_sound
from opweave.models.specs import TensorSpec

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp", ".wav"}
_IMAGE_START = re.compile(rb"(?s)\xff\xd8\xff|\x89PNG|GIF8|BM|II\*\0|MM\0\*|RIFF.{4}WEBP")
_SOUND_START = re.compile(rb"(?s)RIFF.{4}WAVE")
_MAX_SAMPLE_RATE = 768_000


class Preparation(NamedTuple):
    """What a model's file does not say about its input. None stands for the default."""

    scaling: str | None = None
    sample_rate: int | None = None

    def check(self) -> None:
        if self.scaling is not None and self.scaling not in SCALINGS:
            hint = suggest(str(self.scaling), SCALINGS)
            raise OpweaveError(f"There is no scaling {self.scaling!r}.{hint}")
        rate = self.sample_rate
        if rate is not None and not (isinstance(rate, int) and 0 < rate <= _MAX_SAMPLE_RATE):
            raise OpweaveError(f"A sample rate is from 1 to {_MAX_SAMPLE_RATE} Hz, not {rate!r}.")


def is_media(path: Path, data: bytes = b"") -> bool:
    starts = _IMAGE_START.match(data) or _SOUND_START.match(data)
    return bool(starts) or path.suffix.lower() in _SUFFIXES


def as_input(path: Path, data: bytes, spec: TensorSpec, how: Preparation) -> tuple[Array, str]:
    """Return a batch of one, and a sentence that says what was done to the file."""
    if spec.dtype == dtypes.string:
        array = np.empty([1] * len((1,) if spec.shape is None else spec.shape), object)
        array[...] = data
        return array, "The model gets the file's bytes, and decodes them itself."
    try:
        if _SOUND_START.match(data) or (
            path.suffix.lower() == ".wav" and not is_media(Path(), data)
        ):
            values, note = decode_sound(data, spec, how.sample_rate)
        else:
            values, note = decode_image(data, spec, how.scaling)
    except OpweaveError as error:
        raise type(error)(f"Cannot use '{path}'. {error.message}") from None
    dtype = spec.dtype or dtypes.float32
    if dtypes.kind(dtype) in "iu" and values.dtype.kind == "f":
        steps = values / spec.scale + (spec.zero_point or 0) if spec.scale else values
        values = np.clip(np.rint(steps), *dtypes.extremes(dtype))
    return values.astype(dtype), note
