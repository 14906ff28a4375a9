"""Random numbers, drawn from keys."""

from opweave.namespace.random import *  # noqa: F403
from opweave.namespace.random import __all__ as __all__
