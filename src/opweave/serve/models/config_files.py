"""TensorFlow Serving's configuration files, which are messages in text form."""

import math
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from opweave.errors import FormatError, UnsupportedError
from opweave.formats.files import open_file
from opweave.serve.models import protocol
from opweave.serve.models.settings import Batching, Certificates, ModelConfig


def read_models(path: Path) -> list[ModelConfig]:
    """Read a --model_config_file."""
    return models_of(_read(path, protocol.ModelServerConfig), f"'{path}'", path.parent)


def models_of(config: Any, what: str, folder: Path) -> list[ModelConfig]:
    """Return the models of a ModelServerConfig, whose relative paths start at `folder`."""
    if not config.HasField("model_config_list"):
        raise FormatError(f"There is no model_config_list in {what}.")
    models: dict[str, ModelConfig] = {}
    for entry in config.model_config_list.config:
        if not entry.name or not entry.base_path:
            raise FormatError(f"Each config in {what} needs a name and a base_path.")
        if entry.name in models:
            raise FormatError(f"The model {entry.name!r} is listed twice in {what}.")
        if entry.model_platform not in ("", "tensorflow"):
            raise UnsupportedError(f"The platform {entry.model_platform!r}, in {what}, is unknown.")
        models[entry.name] = _model(entry, folder)
    return list(models.values())


def _model(entry: Any, folder: Path) -> ModelConfig:
    policy = entry.model_version_policy
    choice = policy.WhichOneof("policy_choice")
    return ModelConfig(
        entry.name,
        folder / local_path(entry.base_path),
        latest=math.inf if choice in ("all", "specific") else policy.latest.num_versions or 1,
        specific=frozenset(policy.specific.versions) if choice == "specific" else None,
        labels=dict(entry.version_labels),
        asks_for_logging=entry.HasField("logging_config"),
    )


def local_path(base_path: str) -> Path:
    if "://" in base_path or "\0" in base_path:
        raise UnsupportedError(f"{base_path!r} is not a local path. Copy or mount the models.")
    return Path(base_path)


def read_batching(path: Path) -> Batching:
    """Read a --batching_parameters_file."""
    parameters = _read(path, protocol.BatchingParameters)

    def number(name: str, default: Any, least: int = 1) -> Any:
        if not parameters.HasField(name):
            return default
        if (value := getattr(parameters, name).value) < least:
            raise FormatError(f"In '{path}', {name} is {value}; it must be at least {least}.")
        return value

    return Batching(
        max_rows=number("max_execution_batch_size", number("max_batch_size", Batching.max_rows)),
        wait_seconds=number("batch_timeout_micros", 0, least=0) / 1e6,
        max_waiting_batches=number("max_enqueued_batches", Batching.max_waiting_batches),
        threads=number("num_batch_threads", None),
    )


def read_metrics_path(path: Path) -> str | None:
    """Read a --monitoring_config_file."""
    return _read(path, protocol.MonitoringConfig).prometheus_config.path or None


def read_certificates(path: Path) -> Certificates:
    """Read an --ssl_config_file."""
    config = _read(path, protocol.SSLConfig, is_secret=True)
    if not config.server_key or not config.server_cert:
        raise FormatError(f"'{path}' needs a server_key and a server_cert.")
    if config.client_verify and not config.custom_ca:
        raise FormatError(f"With client_verify, '{path}' needs a custom_ca.")
    authorities = config.custom_ca.encode() if config.client_verify else None
    return Certificates(config.server_cert.encode(), config.server_key.encode(), authorities)


def _read(path: Path, message_type: Any, is_secret: bool = False) -> Any:
    """Unlike in a model file, an unknown field is refused: here it is most likely a typo."""
    with open_file(path) as (file, _):
        data = file.read()
    try:
        return text_format.Parse(data.decode("utf-8-sig"), message_type())
    except (text_format.ParseError, ValueError) as error:
        reason = f"{error!s:.300}"
        if is_secret:  # The parser's message would quote the key.
            line = error.GetLine() if isinstance(error, text_format.ParseError) else 1
            reason = f"line {line} is no part of an {message_type.__name__}."
        raise FormatError(f"Cannot read '{path}': {reason}") from None
