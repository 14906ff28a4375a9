"""What a server is told to do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opweave.execution.options import Options


@dataclass(frozen=True)
class ModelConfig:
    """`path` holds numbered version folders, or is itself a model, which is then version 1.

    The `latest` newest versions that load are served, out of `specific` if that is given.
    """

    name: str
    path: Path
    latest: float = 1
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = field(default_factory=dict)
    asks_for_logging: bool = False


@dataclass(frozen=True)
class Batching:
    """The default size and wait are TensorFlow Serving's."""

    max_rows: int = 1000
    wait_seconds: float = 0
    max_waiting_batches: float = math.inf
    threads: int | None = None


@dataclass(frozen=True)
class Loading:
    """How each version is loaded. `inputs` and `outputs` cut the graph, as in `load`.

    With `batches_by_model`, a version's own file takes the place of `batching`.
    """

    options: Options
    tags: list[str] | None
    inputs: list[str] | None
    outputs: list[str] | None
    warm_up: bool
    warm_up_replays: int = 1
    prefers_tflite: bool = False
    batching: Batching | None = None
    batches_by_model: bool = False
    is_compiled: bool = False


@dataclass(frozen=True, repr=False)
class Certificates:
    """PEM text for gRPC. With `authorities`, each client needs a certificate from one."""

    chain: bytes
    key: bytes
    authorities: bytes | None = None


@dataclass(frozen=True)
class Settings:
    """A port, a poll interval or a timeout of 0 turns that thing off."""

    models: list[ModelConfig]
    config_file: Path | None
    config_poll_seconds: float
    poll_seconds: float
    loading: Loading
    host: str
    grpc_port: int
    grpc_socket: str
    grpc_arguments: Mapping[str, int | str]
    grpc_certificates: Certificates | None
    writes_tensor_content: bool
    checks_method_names: bool
    allows_reloading: bool
    allows_any_origin: bool
    rest_port: int
    rest_timeout_seconds: float
    metrics_path: str | None
    max_requests: int
    max_request_bytes: int
    drain_seconds: float
    token: str | None
    # The PEM files of the certificate chain and of its key.
    tls: tuple[Path, Path] | None
