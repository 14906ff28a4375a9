"""`opweave inspect`."""

import dataclasses
from contextlib import suppress
from pathlib import Path
from typing import Any

from opweave import dtypes
from opweave.cli import options
from opweave.cli.terminal import printable, show, show_json, show_table
from opweave.errors import OpweaveError
from opweave.execution.options import Options
from opweave.frontends.loading import is_tflite
from opweave.frontends.model import Model
from opweave.frontends.specs import TensorSpec
from opweave.frontends.tensorflow.loader import define
from opweave.frontends.tensorflow.selection import Selection, Source, read_source, select
from opweave.frontends.tensorflow.summary import Summary, summarise


def inspect(
    path: options.ModelPath,
    as_json: options.Json = False,
    signature: options.Signature = None,
    tags: options.Tags = None,
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
) -> None:
    """Show a model's signatures, parameters and ops, and every op that is not supported."""
    if is_tflite(path):
        _inspect_tflite(path, as_json, signature, tags, feeds, fetches)
        return
    source = read_source(path, tags)
    names = [signature]
    if source.saved and not (signature or feeds or fetches):
        names = [*source.saved.signatures] or names
    summaries = {name: _summary(source, select(source, name, feeds, fetches)) for name in names}
    kind, found_tags = (
        ("SavedModel", sorted(source.saved.tags)) if source.saved else ("GraphDef", [])
    )
    if as_json:
        listed = [_to_json(name, summary) for name, summary in summaries.items()]
        show_json({"format": kind, "tags": found_tags, "signatures": listed})
        return
    show(f"{kind}, tags {found_tags}" if source.saved else kind)
    for name, summary in summaries.items():
        if name is not None:
            show(f"\nSignature {name!r}")
        _show(summary)


def _inspect_tflite(
    path: Path, as_json: bool, signature: str | None, tags: list[str] | None, *cut: list[str] | None
) -> None:
    from opweave.cli.inspect_tensors import show_tensors, tensor_to_json
    from opweave.frontends.tflite import loader

    source, names = loader.Source(path, tags), [signature]
    if not (signature or any(cut)):
        names = [*source.model.signatures] or names
    plans = {name: loader.Plan(source, name, *cut) for name in names}
    if as_json:
        listed = [
            _to_json(name, plan.summarise()) | {"tensors": list(map(tensor_to_json, plan.tensors))}
            for name, plan in plans.items()
        ]
        show_json({"format": "TFLite", "tags": [], "signatures": listed})
        return
    show("TFLite")
    for name, plan in plans.items():
        if name is not None:
            show(f"\nSignature {name!r}")
        _show(plan.summarise())
        show_tensors(plan.tensors)


def _summary(source: Source, selection: Selection) -> Summary:
    """Add the shapes that only tracing gives, if the model loads."""
    summary = summarise(source, selection)
    if any(spec.shape is None for spec in summary.outputs.values()):
        with suppress(OpweaveError):
            outputs = Model(define(source, selection), Options()).outputs
            return dataclasses.replace(summary, outputs=dict(outputs))
    return summary


def _show(summary: Summary) -> None:
    rows = [("input", *item) for item in summary.inputs.items()]
    rows += [("output", *item) for item in summary.outputs.items()]
    show("")
    show_table(["Role", "Name", "Type"], rows)
    show(f"\n{summary.parameters:,} parameters, {sum(summary.ops.values()):,} nodes\n")
    show_table(["Op", "Nodes"], summary.ops.items(), numeric=["Nodes"])
    show("\nNot supported:" if summary.unsupported else "\nEvery op is supported.")
    for op, reason in summary.unsupported.items():
        show(printable(f"  {op}: {reason}"))


def _to_json(name: str | None, summary: Summary) -> dict[str, Any]:
    return {
        "name": name,
        "inputs": {key: _spec_to_json(spec) for key, spec in summary.inputs.items()},
        "outputs": {key: _spec_to_json(spec) for key, spec in summary.outputs.items()},
        "parameters": summary.parameters,
        "ops": summary.ops,
        "unsupported": summary.unsupported,
    }


def _spec_to_json(spec: TensorSpec) -> dict[str, Any]:
    dtype = None if spec.dtype is None else dtypes.name(spec.dtype)
    steps = {} if spec.scale is None else {"scale": spec.scale, "zero_point": spec.zero_point}
    return {"dtype": dtype, "shape": spec.shape, "kind": spec.kind, **steps}
