"""`opweave bench`."""

import time
from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from typer import Option

from opweave import config
from opweave.cli import options
from opweave.cli.inputs import read_inputs
from opweave.cli.terminal import report, show, show_json, show_table
from opweave.core.device import HOST
from opweave.dtypes import Array
from opweave.models.model import Model
from opweave.models.samples import random_inputs
from opweave.models.specs import KernelProfile, TensorSpec

_MIN_CALLS, _MAX_CALLS = 3, 100_000
_MANY_CORES = 16, 64
_SHOWN_NODES = 3

Seconds = Annotated[float, Option(min=0, help="How long to keep calling the model.")]
Size = Annotated[int, Option(min=1, help="The size of unknown axes in random inputs.")]
Top = Annotated[int, Option(min=1, help="How many of the slowest kernels the table shows.")]


def bench(
    path: options.ModelPath,
    files: options.InputFiles = None,
    as_json: options.Json = False,
    seconds: Seconds = 1.0,
    size: Size = 1,
    top: Top = 30,
    compiled: options.Compiled = False,
    signature: options.Signature = None,
    tags: options.Tags = None,
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
    backend: options.Backend = "native",
    device: options.Device = None,
    strict: options.Strict = False,
    floats: options.Floats = False,
    weights: options.Weights = None,
    quantize: options.Quantize = None,
) -> None:
    """Time a model and each of its kernels. Without input files, the inputs are random."""
    start = time.perf_counter()
    model = options.load_model(
        path,
        compiled,
        signature,
        tags=tags,
        weights=weights,
        inputs=feeds,
        outputs=fetches,
        backend=backend,
        device=device,
        strict=strict,
        quantize=quantize,
        floats=floats,
    )
    load_time = time.perf_counter() - start
    inputs = read_inputs(files, model.inputs) if files else _random_inputs(model, size)
    arrays = model.flatten(inputs)
    if len(arrays) == len(model.inputs):  # Time the model, and not the conversion of lists.
        inputs = dict(zip(model.inputs, arrays, strict=True))
    (first_call,) = _time_calls(model, inputs, 1, 0)
    times = _time_calls(model, inputs, _MAX_CALLS, seconds)
    least, median, slow = np.percentile(times, [0, 50, 90]).tolist()

    instance: Any = model.instance
    if compiled:  # It has no code that times its kernels.
        kernels, placement = [], {"backend": "native", "device": HOST}
        placement |= {"target": instance.file.target, "host_ops": instance.host_steps}
    else:
        kernels = [k for k in model.profile(inputs, seconds=seconds) if k.runs or not k.native]
        placement = {"backend": instance.options.backend, "device": instance.options.device}
    kernels.sort(key=lambda kernel: -kernel.seconds)
    measured = {
        **placement,
        "threads": config.thread_count(),
        "load_seconds": load_time,
        "compile_seconds": max(first_call - median, 0),
        "calls": len(times),
        "latency_seconds": {"min": least, "median": median, "p90": slow},
        "kernels": list(map(_kernel_to_json, kernels)),
    }
    if kernels and placement["backend"] == "native":
        measured["scaling"] = _scaling(kernels)
    if quantize:
        from opweave.models.compare import quantization_errors

        measured |= {"quantize": quantize, "errors": quantization_errors(model, inputs)}
    if as_json:
        show_json(measured)
    else:
        _show(measured, top)


def _time_calls(model: Model, inputs: Mapping[str, Any], most: int, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(times) < most and (len(times) < _MIN_CALLS or time.perf_counter() < deadline):
        start = time.perf_counter()
        model(inputs)
        times.append(time.perf_counter() - start)
    return times


def _random_inputs(model: Model, size: int) -> dict[str, Array]:
    inputs = random_inputs(model, size)
    for name, array in inputs.items():
        report(f"{name!r} is a random {TensorSpec(array.dtype, array.shape)}.")
    return inputs


def _scaling(kernels: list[KernelProfile]) -> dict[str, Any]:
    """Apply Amdahl's law to each kernel. It leaves out memory bandwidth and synchronisation."""
    threads = config.thread_count()
    work = [(k.least_seconds * min(k.max_threads, threads), k.max_threads) for k in kernels]
    total = sum(seconds for seconds, _ in work)

    def share(time: float) -> float:
        return time / total if total else 1.0

    return {
        "serial_share": share(sum(seconds for seconds, most in work if most == 1)),
        "speedup_limits": {
            str(cores): 1 / share(sum(seconds / min(most, cores) for seconds, most in work))
            for cores in _MANY_CORES
        },
    }


def _kernel_to_json(kernel: KernelProfile) -> dict[str, Any]:
    has_rate = kernel.flops and kernel.seconds
    return {
        "kind": kernel.kind,
        "result": kernel.result,
        "native": kernel.native,
        "runs": kernel.runs,
        "max_threads": kernel.max_threads,
        "seconds": kernel.seconds,
        "gflops_per_second": kernel.flops / kernel.seconds / 1e9 if has_rate else None,
        "nodes": list(kernel.nodes),
    }


def _show(measured: Mapping[str, Any], top: int) -> None:
    latency, kernels = measured["latency_seconds"], measured["kernels"]
    total = sum(kernel["seconds"] for kernel in kernels) or 1.0
    host = [kernel["seconds"] for kernel in kernels if not kernel["native"]]
    is_host = measured["device"] == HOST
    placement = f"threads: {measured['threads']}" if is_host else f"device: {measured['device']}"
    where = "native" if is_host else measured["device"]
    show(f"Back end  {measured['backend']}, {placement}")
    show(f"Load      {_duration(measured['load_seconds'])}")
    show(f"Compile   {_duration(measured['compile_seconds'])}")
    show(
        f"Latency   {_duration(latency['median'])} (median of {measured['calls']:,} calls; "
        f"least {_duration(latency['min'])}, 90th percentile {_duration(latency['p90'])})"
    )
    for name, error in measured.get("errors", {}).items():
        show(f"Error     {name!r} with {measured['quantize']}: {_error(error)}")
    if "target" in measured:
        show(f"Target    {measured['target']}")
        show(f"Host ops  {', '.join(measured['host_ops']) or 'none'}")
        return
    if scaling := measured.get("scaling"):
        limits = (f"{limit:.1f} on {n}" for n, limit in scaling["speedup_limits"].items())
        show(
            f"Scaling   {scaling['serial_share']:.1%} of the work cannot be divided; "
            f"the speed-up is at most {' and '.join(limits)} cores"
        )
    show(
        f"Kernels   {len(kernels) - len(host)} {'' if is_host else 'on '}{where}, "
        f"{len(host)} on the host ({sum(host) / total:.0%} of the time)\n"
    )
    headers = ["Time", "Share", "GFLOP/s", "Where", "Kernel", "Result", "Nodes"]
    rows = (_row(kernel, total, where) for kernel in kernels[:top])
    show_table(headers, rows, numeric=headers[:3])
    if rest := kernels[top:]:
        show(f"{len(rest)} more take {_duration(sum(kernel['seconds'] for kernel in rest))}.")


def _error(error: Mapping[str, float]) -> str:
    if "differing" in error:
        return f"{error['differing']:.1%} of the elements differ from the float model's"
    share, greatest = error["relative"], error["greatest"]
    return f"{share:.2g} of the float result's length; at most {greatest:.2g} in one element"


def _row(kernel: Mapping[str, Any], total: float, where: str) -> list[str]:
    nodes, rate = kernel["nodes"], kernel["gflops_per_second"]
    more = f" and {len(nodes) - _SHOWN_NODES} more" if len(nodes) > _SHOWN_NODES else ""
    return [
        _duration(kernel["seconds"]),
        f"{kernel['seconds'] / total:.0%}",
        "" if rate is None else f"{rate:.1f}",
        where if kernel["native"] else "host",
        kernel["kind"],
        kernel["result"],
        ", ".join(nodes[:_SHOWN_NODES]) + more,
    ]


def _duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"
