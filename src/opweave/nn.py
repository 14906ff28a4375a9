"""The parts of neural networks that the array API standard lacks."""

from opweave.namespace.nn import *  # noqa: F403
from opweave.namespace.nn import __all__ as __all__
