"""The array API's linear algebra extension."""

from opweave.namespace.linalg import *  # noqa: F403
from opweave.namespace.linalg import __all__ as __all__
