"""Spectrograms."""

import math
from typing import Any, Literal

import numpy as np

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import Array
from opweave.frontends.keras.call import Call
from opweave.frontends.keras.layers.convolution import convolve
from opweave.frontends.keras.registry import EPSILON, DataFormat, layer, tensorflow_op

_WINDOW_OFFSETS = {"hann": 0.5, "hamming": 0.54}


def _window(name: str | None, length: int, fft_length: int) -> Array:
    """As in TensorFlow, a window of odd length is symmetric even when it is called periodic."""
    offset = _WINDOW_OFFSETS[name] if name else 1.0
    angles = 2 * np.pi * np.arange(length) / max(length - length % 2, 1)
    before = (fft_length - length) // 2
    values = offset - (1 - offset) * np.cos(angles)
    return np.pad(values, (before, fft_length - length - before)) if name else np.ones(fft_length)


def _mel_filters(bins: int, count: int, rate: float, low: float, high: float) -> Array:
    """Return triangles that are evenly spaced on the mel scale, as [bins, count]."""
    mels = np.log1p(np.linspace(0, rate / 2, bins) / 700)[:, None]
    edges = np.linspace(math.log1p(low / 700), math.log1p(high / 700), count + 2)
    filters = np.maximum(1 - np.abs(mels - edges[1:-1]) / (edges[1] - edges[0]), 0)
    filters[0] = 0
    return filters


@layer("MelSpectrogram")
def mel_spectrogram(
    x: Tensor,
    *,
    call: Call,
    fft_length: int = 2048,
    sequence_stride: int = 512,
    sequence_length: int | None = None,
    window: Literal["hann", "hamming", None] = "hann",
    sampling_rate: float = 16000,
    num_mel_bins: int = 128,
    min_freq: float = 20.0,
    max_freq: float | None = None,
    power_to_db: bool = True,
    top_db: float = 80.0,
    mag_exp: float = 2.0,
    min_power: float = 1e-10,
    ref_power: float = 1.0,
) -> Tensor:
    x = ops.widened(call.floats(x))
    margins = np.array([(0, 0)] * (x.ndim - 1) + [(fft_length // 2,) * 2])
    padded = tensorflow_op("MirrorPad", x, ops.asarray(margins), mode="REFLECT")
    starts = ops.iota((padded.type.shape[-1] - fft_length) // sequence_stride + 1) * sequence_stride
    frames = ops.gather(padded, starts[:, None] + ops.iota(fft_length), x.ndim - 1, clamp=True)
    frames *= ops.asarray(_window(window, sequence_length or fft_length, fft_length), dtype=x.dtype)
    spectra = tensorflow_op("RFFT", frames, ops.asarray([fft_length], dtype=dtypes.int32))
    power = ops.square(ops.real(spectra)) + ops.square(ops.imag(spectra))
    power = power if mag_exp == 2 else power ** (mag_exp / 2)
    band = sampling_rate, min_freq, max_freq or sampling_rate // 2
    mels = power @ ops.asarray(
        _mel_filters(fft_length // 2 + 1, num_mel_bins, *band), dtype=x.dtype
    )
    if power_to_db:
        reference = math.log(max(abs(ref_power), min_power))
        mels = (ops.log(ops.maximum(mels, min_power)) - reference) * (10 / math.log(10))
        mels = ops.maximum(mels, ops.max(mels) - top_db)
    return ops.astype(mels.mT, call.dtype)


@layer(
    "STFTSpectrogram",
    weights={
        "real_kernel": lambda options: options["mode"] != "imag",
        "imag_kernel": lambda options: options["mode"] != "real",
    },
)
def stft_spectrogram(
    x: Tensor,
    *,
    call: Call,
    mode: Literal["log", "magnitude", "psd", "real", "imag", "angle", "stft"] = "log",
    frame_length: int = 256,
    frame_step: int | None = None,
    padding: Literal["valid", "same"] = "valid",
    expand_dims: bool = False,
    data_format: DataFormat | None = None,
    fft_length: int | None = None,
    window: Any = "hann",
    periodic: bool = False,
    scaling: Any = "density",
) -> Tensor:
    """The last four options only made the kernels."""
    is_last = data_format != "channels_first"
    x = x.mT if is_last else x
    batch, channels, samples = x.type.shape
    signals = ops.reshape(x, [batch * channels, samples, 1])
    step = frame_step or frame_length // 2
    parts = [convolve(signals, kernel, step, padding) for kernel in call.weights.values()]
    if mode == "angle":
        result = ops.atan2(*reversed(parts))
    elif mode in ("real", "imag", "stft"):
        result = ops.concat(parts, axis=-1)
    else:
        result = ops.square(parts[0]) + ops.square(parts[1])
        if mode == "psd":
            result += ops.pad(result[..., 1:-1], [(0, 0), (0, 0), (1, 1)])
        else:
            result = ops.sqrt(ops.maximum(result, EPSILON))
            result = ops.log(ops.maximum(result, EPSILON)) if mode == "log" else result
    frames, bins = result.type.shape[1:]
    result = ops.reshape(result, [batch, channels, frames, bins])
    if expand_dims:
        return ops.moveaxis(result, 1, -1) if is_last else result
    result = ops.reshape(result.mT, [batch, channels * bins, frames])
    return result.mT if is_last else result
