"""The array API's Fourier transform extension."""

from opweave.namespace.fft import *  # noqa: F403
from opweave.namespace.fft import __all__ as __all__
