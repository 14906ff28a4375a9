"""The lowerings, by family. Importing this package registers them all."""

from opweave.frontends.hlo.lowerings import (  # noqa: F401
    control,
    elementwise,
    indexing,
    ordering,
    products,
    random,
    reductions,
    shapes,
)
