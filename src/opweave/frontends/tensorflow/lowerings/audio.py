"""WAV files, spectrograms and cepstra."""

import math

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import audio as kernels
from opweave.frontends.tensorflow.integers import expect_rank
from opweave.frontends.tensorflow.layout import scalar
from opweave.ir import dims


@lowers("DecodeWav", outputs=("audio", "sample_rate"))
def decode_wav(
    contents: Tensor, *, desired_channels: int = -1, desired_samples: int = -1
) -> tuple[Tensor, ...]:
    sizes = desired_samples, desired_channels
    if min(sizes) < -1:
        raise OpweaveError(f"The desired samples and channels {sizes} must be -1 or more.")
    return ops.host_call(
        kernels.decode_wav,
        [scalar("contents", contents)],
        [(dtypes.float32, [None if size == -1 else size for size in sizes]), (dtypes.int32, ())],
        channels=desired_channels,
        samples=desired_samples,
    )


@lowers("EncodeWav")
def encode_wav(audio: Tensor, sample_rate: Tensor) -> Tensor:
    expect_rank(audio, "audio", 2)
    operands = [audio, scalar("sample_rate", sample_rate)]
    return ops.host_call(kernels.encode_wav, operands, [(dtypes.string, ())])[0]


@lowers("AudioSpectrogram")
def audio_spectrogram(
    input: Tensor, *, window_size: int, stride: int, magnitude_squared: bool = False
) -> Tensor:
    expect_rank(input, "input", 2)
    if window_size < 2 or stride < 1:
        raise OpweaveError(f"The window_size {window_size} or the stride {stride} is too small.")
    samples, channels = input.type.shape
    frames = dims.maximum((samples - window_size) // stride + 1, 0)
    return ops.host_call(
        kernels.spectrogram,
        [input],
        [(dtypes.float32, (channels, frames, kernels.fft_length(window_size) // 2 + 1))],
        window_size=window_size,
        stride=stride,
        squared=magnitude_squared,
    )[0]


@lowers("Mfcc")
def mfcc(
    spectrogram: Tensor,
    sample_rate: Tensor,
    *,
    upper_frequency_limit: float = 4000.0,
    lower_frequency_limit: float = 20.0,
    filterbank_channel_count: int = 40,
    dct_coefficient_count: int = 13,
) -> Tensor:
    expect_rank(spectrogram, "spectrogram", 3)
    low, high = lower_frequency_limit, upper_frequency_limit
    bands, count = filterbank_channel_count, dct_coefficient_count
    if not 0 <= low < high < math.inf:
        raise OpweaveError(f"The frequency limits {low} and {high} must rise from 0 or more.")
    if not 1 <= count <= bands:
        raise OpweaveError(f"{bands} filterbank channels cannot give {count} coefficients.")
    return ops.host_call(
        kernels.mfcc,
        [spectrogram, scalar("sample_rate", sample_rate)],
        [(dtypes.float32, (*spectrogram.type.shape[:2], count))],
        low=low,
        high=high,
        bands=bands,
        count=count,
    )[0]
