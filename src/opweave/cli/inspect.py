"""`opweave inspect`."""

import dataclasses
from contextlib import suppress
from typing import Annotated, Any

from typer import Option

from opweave import dtypes
from opweave.cli import options
from opweave.cli.inspect_tensors import show_tensors, tensor_to_json
from opweave.cli.terminal import printable, show, show_json, show_table
from opweave.errors import NotStaticError, OpweaveError
from opweave.execution.options import Options
from opweave.execution.tracing import trace_function
from opweave.frontends.interface import Choice, ModelFile, Summary, read_model_file
from opweave.models.instance import Instance
from opweave.models.model import Model
from opweave.models.specs import TensorSpec


def inspect(
    path: options.ModelPath,
    as_json: options.Json = False,
    signature: options.Signature = None,
    tags: options.Tags = None,
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
    nodes: Annotated[
        bool, Option("--nodes", help="List the nodes, by the names that --feed and --fetch take.")
    ] = False,
    weights: options.Weights = None,
) -> None:
    """Show a model's signatures, parameters and ops, and every op that is not supported."""
    file, names = read_model_file(path, tags, weights), [signature]
    if nodes:
        _list_nodes(file, Choice(signature, feeds, fetches), as_json)
        return
    if not (signature or feeds or fetches):
        names = [*file.signatures] or names
    summaries = {name: _summary(file, Choice(name, feeds, fetches)) for name in names}
    if as_json:
        listed = [_to_json(name, summary) for name, summary in summaries.items()]
        show_json({"format": file.format, "tags": list(file.tags), "signatures": listed})
        return
    show(f"{file.format}, tags {list(file.tags)}" if file.tags else file.format)
    for name, summary in summaries.items():
        if name is not None:
            show(f"\nSignature {name!r}")
        _show(summary)


def _list_nodes(file: ModelFile, choice: Choice, as_json: bool) -> None:
    from opweave.viewer.description import list_results

    rows = list_results(Model(Instance(file.define(choice), Options())))
    if as_json:
        show_json([{"name": name, "op": op, "outputs": types} for name, op, types in rows])
    else:
        show_table(["Node", "Op", "Outputs"], [(*row[:2], ", ".join(row[2])) for row in rows])


def _summary(file: ModelFile, choice: Choice) -> Summary:
    """Load and trace the model too, for the shapes and the failures that only that shows."""
    summary = file.summarise(choice)
    if summary.unsupported:
        return summary
    try:
        instance = Instance(file.define(choice), Options())
        if (types := instance.declared_types()) is not None:
            with suppress(NotStaticError):  # A call then compiles for its own sizes or values.
                trace_function(instance.copy().function, types)
    except OpweaveError as error:
        return dataclasses.replace(summary, failure=str(error))
    return dataclasses.replace(summary, outputs=instance.output_specs)


def _show(summary: Summary) -> None:
    rows = [("input", *item) for item in summary.inputs.items()]
    rows += [("output", *item) for item in summary.outputs.items()]
    show("")
    show_table(["Role", "Name", "Type"], rows)
    show(f"\n{summary.parameters:,} parameters, {sum(summary.ops.values()):,} nodes\n")
    show_table(["Op", "Nodes"], summary.ops.items(), numeric=["Nodes"])
    if summary.failure:
        show("\nIt cannot run:")
        for line in summary.failure.splitlines():
            show(printable(f"  {line}"))
    else:
        show("\nNot supported:" if summary.unsupported else "\nEvery op is supported.")
    for op, reason in summary.unsupported.items():
        show(printable(f"  {op}: {reason}"))
    show_tensors(summary.tensors or ())


def _to_json(name: str | None, summary: Summary) -> dict[str, Any]:
    tensors = summary.tensors
    return {
        "name": name,
        "inputs": {key: _spec_to_json(spec) for key, spec in summary.inputs.items()},
        "outputs": {key: _spec_to_json(spec) for key, spec in summary.outputs.items()},
        "parameters": summary.parameters,
        "ops": summary.ops,
        "unsupported": summary.unsupported,
        "failure": summary.failure,
        **({} if tensors is None else {"tensors": list(map(tensor_to_json, tensors))}),
    }


def _spec_to_json(spec: TensorSpec) -> dict[str, Any]:
    dtype = None if spec.dtype is None else dtypes.name(spec.dtype)
    steps = {} if spec.scale is None else {"scale": spec.scale, "zero_point": spec.zero_point}
    return {"dtype": dtype, "shape": spec.shape, "kind": spec.kind, **steps}
