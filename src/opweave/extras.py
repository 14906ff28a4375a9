"""The optional parts of an install, and the message for one that is missing."""

from opweave.errors import UnsupportedError

_MODULES = {
    "audio": ("soundfile", "soxr"),
    "cluster": ("ray",),
    "image": ("PIL",),
    "pjrt": ("jax",),
    "serve": (
        "defusedxml",
        "grpc",
        "grpc_health",
        "grpc_reflection",
        "orjson",
        "prometheus_client",
        "starlette",
        "uvicorn",
    ),
    "special": ("scipy",),
    "sql": ("lark", "pyarrow"),
    "stablehlo": ("jaxlib",),
    "text": ("regex", "sentencepiece"),
}


def _exists(module: str) -> bool:
    from importlib.util import find_spec  # Most programs never ask.

    return find_spec(module) is not None


def is_installed(extra: str) -> bool:
    return all(map(_exists, _MODULES[extra]))


def require(feature: str, *extras: str) -> None:
    """Refuse `feature` unless the extras are installed."""
    for extra in extras:
        for module in _MODULES[extra]:
            if not _exists(module):
                raise UnsupportedError(
                    f"{feature} needs {module}. Install opweave[{','.join(extras)}]: in a clone,"
                    f' pip install ".[{",".join(extras)}]"'
                )
