"""`opweave run`."""

from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from opweave.cli import options
from opweave.cli.inputs import read_inputs
from opweave.cli.results import check_destination, show_results, to_json, write_results
from opweave.cli.terminal import report
from opweave.errors import OpweaveError
from opweave.frontends.loading import load
from opweave.frontends.stablehlo import to_stablehlo
from opweave.models.compare import compiled_name, find_divergence

Output = Annotated[Path | None, Option("--output", "-o", help="Write a .npz or .json file.")]
Check = Annotated[bool, Option("--check", help="Run both back ends, and fail where they part.")]
StableHlo = Annotated[
    bool, Option("--stablehlo", help="Print the model as StableHLO for these inputs' shapes.")
]


def run(
    path: options.ModelPath,
    files: options.InputFiles = None,
    output: Output = None,
    as_json: options.Json = False,
    check: Check = False,
    stablehlo: StableHlo = False,
    signature: options.Signature = None,
    tags: options.Tags = None,
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
    backend: options.Backend = "native",
    device: options.Device = None,
    strict: options.Strict = False,
    floats: options.Floats = False,
) -> None:
    """Run a model on inputs from files."""
    if stablehlo and (output or as_json or check):
        raise BadParameter("--stablehlo runs nothing, so it takes no --output, --json or --check.")
    if output:
        check_destination(output)
    model = load(
        path,
        signature=signature,
        tags=tags,
        inputs=feeds,
        outputs=fetches,
        backend=backend,
        device=device,
        strict=strict,
        floats=floats,
    )
    inputs = read_inputs(files or (), model.inputs)
    if stablehlo:
        # Converted, the lists from a JSON file are inputs and not constants.
        parts = iter(model.flatten(inputs))
        ports = model.instance.inputs.items()
        print(to_stablehlo(model, {name: port.assemble(parts) for name, port in ports}), end="")
        return
    if check:
        if divergence := find_divergence(model, inputs):
            message = f"The back ends part: {divergence.difference}."
            raise OpweaveError(message, node=divergence.node)
        report(f"The {compiled_name(model)} and NumPy back ends agree.")
    results = model(inputs)
    if output:
        write_results(results, output)
    if as_json:
        print(to_json(results))
    elif not output:
        show_results(results)
