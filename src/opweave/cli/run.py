"""`opweave run`."""

import json
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

import opweave as ow
from opweave.cli import classes, options
from opweave.cli.inputs import MediaFile, decoded, read_files
from opweave.cli.results import check_destination, show_results, to_json, write_results
from opweave.cli.terminal import report, show
from opweave.errors import OpweaveError
from opweave.media.inputs import Preparation
from opweave.media.labels import Labels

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
    labels: options.Labels = None,
    top: options.Top = None,
    scaling: options.Scaling = None,
    sample_rate: options.SampleRate = None,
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
    """Run a model on inputs from files, or on each of several photos or sounds, or a folder."""
    if stablehlo and (output or as_json or check):
        raise BadParameter("--stablehlo runs nothing, so it takes no --output, --json or --check.")
    if quantize and (check or stablehlo):
        raise BadParameter("--check and --stablehlo take the float model; `bench` gives the error.")
    how, names = Preparation(scaling, sample_rate), Labels.chosen(labels, top)
    how.check()
    many = classes.media_files(files or ())
    if many and (output or check or stablehlo):
        raise BadParameter(
            "--output, --check and --stablehlo take one photo or sound, not several."
        )
    if compiled:
        options.refuse_with_compiled(check=check, stablehlo=stablehlo)
    if output:
        check_destination(output)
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
    if many:
        classes.run_on_each(model, many, how, names, as_json)
        return
    given = read_files(files or (), model.inputs)
    inputs = decoded(given, model.inputs, how)
    if stablehlo:
        # Converted, the lists from a JSON file are inputs and not constants.
        parts = iter(model.flatten(inputs))
        ports = model.instance.inputs.items()
        print(ow.to_stablehlo(model, {name: port.assemble(parts) for name, port in ports}), end="")
        return
    if check:
        from opweave.models.compare import compiled_name, find_divergence

        if divergence := find_divergence(model, inputs):
            message = f"The back ends part: {divergence.difference}."
            raise OpweaveError(message, node=divergence.node)
        report(f"The {compiled_name(model)} and NumPy back ends agree.")
    results = model(inputs)
    if output:
        write_results(results, output)
    if names:
        is_one = any(isinstance(value, MediaFile) for value in given.values())
        for ranking in names.rank(model, results, is_one=is_one):
            show(json.dumps(classes.to_json(ranking)) if as_json else classes.to_text(ranking))
    elif as_json:
        print(to_json(results))
    elif not output:
        show_results(results)
