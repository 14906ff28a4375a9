"""Every registered TensorFlow op as a function with TensorFlow's rules: `ow.raw.AddV2(x, y)`."""

import functools
from collections.abc import Callable
from typing import Any

from opweave.errors import suggest
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.tensorflow.direct import call_op


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in REGISTRY:
        raise AttributeError(f"There is no op {name!r}.{suggest(name, REGISTRY)}")
    return functools.partial(call_op, name)


def __dir__() -> list[str]:
    return list(REGISTRY)
