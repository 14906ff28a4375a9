"""The ways of tensorflow_model_server's command line, and of its Docker image."""

import os
from typing import Any

from typer import BadParameter
from typer.core import TyperCommand

from opweave.cli.terminal import report

_TRUTH = {"true": True, "1": True, "false": False, "0": False}
# These tune parts of TensorFlow Serving that have no counterpart here.
IGNORED = frozenset(
    {
        *("tensorflow_session_parallelism", "tensorflow_intra_op_parallelism"),
        *("tensorflow_inter_op_parallelism", "tensorflow_session_config_file"),
        *("platform_config_file", "thread_pool_factory_config_file"),
        *("rest_api_num_threads", "grpc_max_threads", "num_load_threads", "num_unload_threads"),
        *("max_num_load_retries", "load_retry_interval_micros", "flush_filesystem_caches"),
        *("num_tflite_pools", "num_tflite_interpreters_per_pool"),
        *("per_process_gpu_memory_fraction", "remove_unused_fields_from_bundle_metagraph"),
        *("xla_cpu_compilation_enabled", "xla_gpu_compilation_enabled", "mixed_precision"),
        *("skip_initialize_tpu", "enable_profiler"),
    }
)
# What these turn on is always so here.
ALWAYS_ON = frozenset(
    {"allow_version_labels_for_unavailable_models", "enable_grpc_healthcheck_service"}
)


class Command(TyperCommand):
    """Also takes `--switch=true`, `--switch=false` and the flags that are ignored."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        switches = {each.opts[0]: each for each in self.params if getattr(each, "is_flag", False)}
        kept: list[str] = []
        for argument in args:
            flag, _, value = argument.partition("=")
            name, truth = flag[2:] if flag.startswith("--") else "", _TRUTH.get(value.lower())
            if name in IGNORED:
                report(f"{flag} has no effect on opweave.")
            elif name in ALWAYS_ON:
                report(f"{flag} is always on in opweave.")
            elif name == "use_alts_credentials":
                if truth is not False:
                    message = "opweave has no ALTS. For TLS, pass --ssl_config_file."
                    raise BadParameter(message, param_hint=flag)
            elif flag in switches and truth is not None:
                kept = [each for each in kept if each != flag]
                kept += [flag] if truth else switches[flag].secondary_opts
            else:
                kept.append(argument)
        return super().parse_args(ctx, kept)


def image_model() -> tuple[str, str] | None:
    """Return the name and the base path that the Docker image makes of its two variables."""
    name, base = os.environ.get("MODEL_NAME"), os.environ.get("MODEL_BASE_PATH")
    if not name and not base:
        return None
    return name or "model", os.path.join(base or "/models", name or "model")


def channel_arguments(text: str) -> dict[str, int | str]:
    arguments: dict[str, int | str] = {}
    for argument in filter(None, text.split(",")):
        key, _, value = (part.strip() for part in argument.partition("="))
        is_number = value.removeprefix("-").isdecimal()
        if not key or not value or (is_number and not -(2**31) <= int(value[:20]) < 2**31):
            message = f"{argument!r} is not KEY=VALUE, with text or a 32-bit number."
            raise BadParameter(message, param_hint="--grpc_channel_arguments")
        arguments[key] = int(value) if is_number else value
    return arguments
