"""`opweave serve`. Its flags are spelled as those of tensorflow_model_server."""

import logging
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option

from opweave import __version__, extras
from opweave.cli import options, serve_flags
from opweave.cli.terminal import report
from opweave.execution.options import Options

Command = serve_flags.Command


class _Reporter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        report(self.format(record))


def _port(flag: str, help: str) -> Any:
    return Option(flag, min=0, max=65535, help=f"{help} 0 turns it off.")


def _wait(flag: str, help: str) -> Any:
    return Option(flag, min=-(2**31), max=2**31 - 1, help=f"{help} 0 means never.")


def serve(
    context: Context,
    path: Annotated[
        Path | None, Argument(metavar="[PATH]", help="A model, or a folder of numbered versions.")
    ] = None,
    name: Annotated[str, Option("--model_name", help="The name in requests.")] = "default",
    base_path: Annotated[str, Option("--model_base_path", help="The same as PATH.")] = "",
    config_file: Annotated[str, Option("--model_config_file", help="Lists several models.")] = "",
    config_poll: Annotated[
        float, _wait("--model_config_file_poll_wait_seconds", "How often to read it again.")
    ] = 0,
    poll: Annotated[
        float, _wait("--file_system_poll_wait_seconds", "How often to look for new versions.")
    ] = 1,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, _port("--port", "For gRPC.")] = 8500,
    rest_port: Annotated[
        int | None, _port("--rest_api_port", "For REST and the page; with PATH, 8501 by default.")
    ] = None,
    rest_timeout: Annotated[
        int, _wait("--rest_api_timeout_in_ms", "When to give up on a REST request.")
    ] = 30_000,
    batching: Annotated[
        bool, Option("--enable_batching/--no_enable_batching", help="Join waiting requests.")
    ] = False,
    batching_file: Annotated[str, Option("--batching_parameters_file", help="Tunes that.")] = "",
    warm_up: Annotated[
        bool, Option("--enable_model_warmup/--no_enable_model_warmup", help="Run before serving.")
    ] = True,
    batches_by_model: Annotated[
        bool, Option("--enable_per_model_batching_parameters", help="Read batching_params.pbtxt.")
    ] = False,
    replays: Annotated[
        int, Option("--num_request_iterations_for_warmup", help="Replays of each warm-up request.")
    ] = 1,
    prefers_tflite: Annotated[
        bool, Option("--prefer_tflite_model", help="Serve a version's model.tflite if it has one.")
    ] = False,
    checks_methods: Annotated[
        bool,
        Option("--enable_signature_method_name_check", help="Hold signatures to their method."),
    ] = False,
    as_content: Annotated[
        bool, Option("--enable_serialization_as_tensor_content", help="Answer gRPC with raw bytes.")
    ] = False,
    cors: Annotated[
        bool,
        Option("--rest_api_enable_cors_support", help="Let pages of any site call the models."),
    ] = False,
    grpc_socket: Annotated[str, Option("--grpc_socket_path", help="A Unix socket for gRPC.")] = "",
    grpc_arguments: Annotated[
        str, Option("--grpc_channel_arguments", help="KEY=VALUE pairs, joined by commas.")
    ] = "",
    ssl_file: Annotated[str, Option("--ssl_config_file", help="TLS for gRPC alone.")] = "",
    reloads: Annotated[
        bool, Option("--allow_reload_config", help="Let any client change the served models.")
    ] = False,
    shows_version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
    monitoring_file: Annotated[
        str, Option("--monitoring_config_file", help="Names another path for the metrics.")
    ] = "",
    max_requests: Annotated[
        int, Option("--max_queue_size", min=1, help="How many requests may wait or run at once.")
    ] = 256,
    max_bytes: Annotated[
        int, Option("--max_request_bytes", min=1, max=2**31 - 1, help="The largest request.")
    ] = 512 << 20,
    drain: Annotated[
        float, Option("--drain_seconds", min=0, max=10**9, help="Time to finish after SIGTERM.")
    ] = 30,
    token: Annotated[
        str | None, Option(envvar="OPWEAVE_SERVE_TOKEN", help="A bearer token to demand.")
    ] = None,
    certificate: Annotated[Path | None, Option("--tls_cert", help="A PEM certificate.")] = None,
    key: Annotated[Path | None, Option("--tls_key", help="Its PEM key.")] = None,
    tags: Annotated[str, Option("--saved_model_tags", help="Tags, joined by commas.")] = "",
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
    backend: options.Backend = "native",
    device: options.Device = None,
    strict: options.Strict = False,
    quantize: options.Quantize = None,
    compiled: options.Compiled = False,
) -> None:
    """Serve models by REST and gRPC, as TensorFlow Serving does."""
    if shows_version:
        print(f"opweave {__version__}")
        return
    extras.require("opweave serve", "serve")
    from opweave.serve.listener import is_loopback
    from opweave.serve.models import config_files, server
    from opweave.serve.models.settings import Batching, Loading, ModelConfig, Settings

    in_image = None if path or config_file else serve_flags.image_model()
    if base_path and "MODEL_BASE_PATH" not in os.environ:
        in_image = None  # Other programs use MODEL_NAME too.
    if in_image:
        is_named = getattr(context.get_parameter_source("name"), "name", "") == "COMMANDLINE"
        name, base_path = name if is_named else in_image[0], base_path or in_image[1]
    if rest_port is None:
        rest_port = 8501 if path or in_image else 0
    _check_usage(
        {
            "Give PATH, --model_base_path or --model_config_file.": path
            or base_path
            or config_file,
            "PATH takes the place of the other sources.": not (path and (base_path or config_file)),
            "--port and --rest_api_port must differ.": port != rest_port
            or (not port and grpc_socket),
            "--tls_cert and --tls_key go together.": bool(certificate) == bool(key),
            "--batching_parameters_file needs --enable_batching.": batching or not batching_file,
            "--model_name must not be empty.": name,
            "The token must be printable ASCII, without spaces.": token is None or _is_token(token),
        }
    )
    if compiled:
        options.refuse_with_compiled(
            backend=backend, device=device, strict=strict, quantize=quantize
        )
        options.refuse_with_compiled(saved_model_tags=tags, inputs=feeds, outputs=fetches)
    is_local = not port or is_loopback(host)
    # As in TensorFlow Serving the file wins, for its Docker image always passes a base path.
    if config_file:
        models = config_files.read_models(Path(config_file))
    else:
        models = [ModelConfig(name, path or config_files.local_path(base_path))]
    limits = config_files.read_batching(Path(batching_file)) if batching_file else Batching()
    metrics = config_files.read_metrics_path(Path(monitoring_file)) if monitoring_file else None
    settings = Settings(
        models=models,
        config_file=Path(config_file) if config_file else None,
        config_poll_seconds=config_poll,
        poll_seconds=poll,
        loading=Loading(
            Options.chosen(backend, strict, device, quantize),
            tags.split(",") if tags else None,
            feeds,
            fetches,
            warm_up=warm_up,
            warm_up_replays=max(replays, 1),
            prefers_tflite=prefers_tflite,
            batching=limits if batching else None,
            batches_by_model=batches_by_model,
            is_compiled=compiled,
        ),
        host=host,
        grpc_port=port,
        grpc_socket=grpc_socket,
        grpc_arguments=serve_flags.channel_arguments(grpc_arguments),
        grpc_certificates=config_files.read_certificates(Path(ssl_file)) if ssl_file else None,
        writes_tensor_content=as_content,
        checks_method_names=checks_methods,
        allows_reloading=reloads or token is not None or (is_local and not compiled),
        allows_any_origin=cors,
        rest_port=rest_port,
        rest_timeout_seconds=max(rest_timeout, 0) / 1000,
        metrics_path=metrics,
        max_requests=max_requests,
        max_request_bytes=max_bytes,
        drain_seconds=drain,
        token=token,
        tls=(certificate, key) if certificate and key else None,
    )
    logging.basicConfig(format="%(asctime)s %(message)s", handlers=[_Reporter()])
    logging.getLogger("opweave").setLevel(logging.INFO)
    if ssl_file and rest_port and not key:
        report("--ssl_config_file covers gRPC alone. For REST too, pass --tls_cert and --tls_key.")
    server.serve(settings)


def _check_usage(rules: dict[str, object]) -> None:
    for message, holds in rules.items():
        if not holds:
            raise BadParameter(message)


def _is_token(text: str) -> bool:
    return bool(text) and all("!" <= character <= "~" for character in text)
