"""The optional parts of an install, and the message for one that is missing."""

import importlib.util

from opweave.errors import UnsupportedError

_MODULES = {
    "cluster": ("ray",),
    "image": ("PIL",),
    "pjrt": ("jax",),
    "serve": ("defusedxml", "grpc", "orjson", "prometheus_client", "starlette", "uvicorn"),
    "sql": ("lark", "pyarrow"),
    "stablehlo": ("jaxlib",),
}


def is_installed(extra: str) -> bool:
    return all(map(importlib.util.find_spec, _MODULES[extra]))


def require(feature: str, *extras: str) -> None:
    """Refuse `feature` unless the extras are installed."""
    for extra in extras:
        for module in _MODULES[extra]:
            if importlib.util.find_spec(module) is None:
                raise UnsupportedError(
                    f"{feature} needs {module}. Install opweave[{','.join(extras)}]: in a clone,"
                    f' pip install ".[{",".join(extras)}]"'
                )
