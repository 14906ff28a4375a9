"""Decoding a WAV file, and giving it an input's rate and length."""

import io

import numpy as np

from opweave import dtypes, extras
from opweave.dtypes import Array
from opweave.errors import DTypeError, FormatError, ShapeError
from opweave.models.specs import TensorSpec

_DEFAULT_RATE = 16_000
# A header with a lower rate would make a small file into a huge input.
_MIN_FILE_RATE = 1_000


def decode_sound(data: bytes, spec: TensorSpec, rate: int | None) -> tuple[Array, str]:
    """Return mono samples, from -1 to 1 or over a plain int16's range, and what was done."""
    shape = [None] if spec.shape is None else list(spec.shape)
    free = [axis for axis, size in enumerate(shape) if size != 1]
    if len(free) > 1 and shape[0] is None:  # The batch.
        free = free[1:]
    if len(free) != 1:
        raise ShapeError(f"It is a sound, but the input, {spec}, is not a row of samples.")
    rate, length = rate or _DEFAULT_RATE, shape[free[0]]
    samples = _samples(data, rate)
    note = f"The model gets mono samples at {rate} Hz (see --sample-rate)"
    if length is not None:
        samples = np.pad(samples[:length], (0, max(length - len(samples), 0)))
        note += f", cut or padded to {length / rate:.3g} s"
    if spec.dtype is not None and dtypes.kind(spec.dtype) != "f" and not spec.scale:
        if spec.dtype != dtypes.int16:
            raise DTypeError(
                f"It is a sound, but the input, {spec}, holds neither floats nor int16."
            )
        samples = samples * 32768
    return samples.reshape([-1 if axis in free else 1 for axis in range(len(shape))]), f"{note}."


def _samples(data: bytes, rate: int) -> Array:
    extras.require("Reading a sound", "audio")
    import soundfile
    import soxr

    try:
        channels, stored_rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise FormatError(f"It is not a whole WAV file: {error.error_string}") from None
    if stored_rate < _MIN_FILE_RATE or not len(channels):
        raise FormatError(f"It has no samples, or a rate below {_MIN_FILE_RATE} Hz.")
    mono: Array = channels.mean(1)
    return mono if stored_rate == rate else soxr.resample(mono, stored_rate, rate)
