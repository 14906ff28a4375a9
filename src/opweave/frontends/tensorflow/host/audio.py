"""WAV files, spectrograms and cepstra."""

import functools
import io
import wave

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError

_FULL_SCALE = 1 << 15
_LEAST_ENERGY = 1e-12


def decode_wav(contents: Array, *, channels: int, samples: int) -> tuple[Array, Array]:
    """Cut or pad to `samples`, and repeat the last channel up to `channels`, unless they are -1."""
    try:
        with wave.open(io.BytesIO(contents.item())) as file:
            count, width, rate, length, *_ = file.getparams()
            data = file.readframes(length)
    except (wave.Error, EOFError, RuntimeError) as error:
        raise OpweaveError(f"The WAV file is damaged: {str(error) or 'it ends early'}.") from None
    if width != 2 or rate >= 1 << 31:
        raise OpweaveError(f"The WAV file has {8 * width} bits at {rate} Hz; it must have 16.")
    if len(data) != length * count * width:
        raise OpweaveError(f"The WAV file ends before the last of its {length} samples.")
    levels = np.frombuffer(data, "<i2").reshape(length, count)
    if channels not in (-1, count):
        levels = levels.take(np.arange(channels), 1, mode="clip")
    audio = np.zeros((length if samples == -1 else samples, levels.shape[1]), np.float32)
    np.multiply(levels[: len(audio)], np.float32(1 / _FULL_SCALE), out=audio[:length])
    return audio, np.array(rate, np.int32)


def encode_wav(audio: Array, sample_rate: Array) -> Array:
    channels, rate = audio.shape[1], int(sample_rate)
    if not 0 < channels < 1 << 15 or not 0 < rate * channels < 1 << 31 or audio.size >= 1 << 30:
        raise OpweaveError(f"A WAV file cannot hold the shape {list(audio.shape)} at {rate} Hz.")
    scaled = audio.astype(np.float64) * _FULL_SCALE
    levels = np.clip(np.trunc(scaled + np.copysign(0.5, scaled)), -_FULL_SCALE, _FULL_SCALE - 1)
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((channels, 2, rate, len(audio), "NONE", ""))
        file.writeframes(levels.astype(np.int16).tobytes())
    return np.array(buffer.getvalue(), object)


def fft_length(window_size: int) -> int:
    return 1 << (window_size - 1).bit_length()


@functools.lru_cache(maxsize=8)
def _hann(size: int) -> Array:
    return 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)


def spectrogram(audio: Array, *, window_size: int, stride: int, squared: bool) -> Array:
    length = fft_length(window_size)
    if len(audio) < window_size:
        return np.zeros((audio.shape[1], 0, length // 2 + 1), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(audio.T.astype(np.float64), window_size, 1)
    windows = windows[:, ::stride]
    frames = np.zeros((*windows.shape[:2], length))
    np.multiply(windows, _hann(window_size), out=frames[..., :window_size])
    parts = np.fft.rfft(frames).view(np.float64)
    parts *= parts
    power = (parts[..., 0::2] + parts[..., 1::2]).astype(np.float32)
    return power if squared else np.sqrt(power, out=power)


def _mel(hertz: Array | float) -> Array:
    return 1127 * np.log1p(np.divide(hertz, 700))


@functools.lru_cache(maxsize=8)
def _filterbank(bins: int, rate: int, low: float, high: float, bands: int) -> tuple[slice, Array]:
    """Return the bins that count, and each one's weight in each triangular band."""
    if bins < 2 or rate <= 0:
        raise OpweaveError(f"A spectrogram of {bins} bins at {rate} Hz has no cepstrum.")
    spacing = 0.5 * rate / (bins - 1)
    first, last = int(1.5 + low / spacing), int(high / spacing)
    if last >= bins:
        raise OpweaveError(f"The upper frequency {high} is over half the sample rate {rate}.")
    step = (_mel(high) - _mel(low)) / (bands + 1)
    positions = (_mel(np.arange(first, last + 1) * spacing) - _mel(low)) / step
    weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(1, bands + 1)), 0)
    return slice(first, last + 1), weights


@functools.lru_cache(maxsize=8)
def _cosines(bands: int, count: int) -> Array:
    angles = np.outer(np.arange(bands) + 0.5, np.arange(count)) * np.pi / bands
    return np.sqrt(2 / bands) * np.cos(angles)


def mfcc(
    power: Array, sample_rate: Array, *, low: float, high: float, bands: int, count: int
) -> Array:
    used, weights = _filterbank(power.shape[-1], int(sample_rate), low, high, bands)
    energies = np.sqrt(power[..., used], dtype=np.float64) @ weights
    return (np.log(np.maximum(energies, _LEAST_ENERGY)) @ _cosines(bands, count)).astype(np.float32)
