"""`opweave compile`."""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import opweave as ow
from opweave.cli import options
from opweave.cli.inputs import read_inputs
from opweave.cli.terminal import report
from opweave.compiled.writing import Signature, write
from opweave.errors import OpweaveError
from opweave.frontends.interface import DEFAULT_SIGNATURE, read_model_file
from opweave.models.instance import Instance

Output = Annotated[Path, Option("--output", "-o", help="The file, or a folder with --library.")]
Library = Annotated[bool, Option("--library", help="Write a shared library and a C header.")]
Name = Annotated[str, Option(help="The library's name, and the prefix of its functions.")]
Targets = Annotated[
    list[str] | None,
    Option(help="x86-64, arm64, or one instruction set, such as avx2. May be repeated."),
]
System = Annotated[str | None, Option(help="linux or macos; by default this machine's.")]
Examples = Annotated[
    list[Path] | None,
    Option(metavar="FILE", help="Inputs whose shapes get code of their own. May be repeated."),
]


def compile(
    path: options.ModelPath,
    output: Output,
    library: Library = False,
    name: Name = "model",
    target: Targets = None,
    system: System = None,
    example: Examples = None,
    signature: options.Signature = None,
    tags: options.Tags = None,
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
    strict: options.Strict = False,
    floats: options.Floats = False,
    quantize: options.Quantize = None,
    weights: options.Weights = None,
) -> None:
    """Compile a model ahead of time, to a file for --compiled or to a C library."""
    if output.exists() and path.exists() and output.samefile(path):
        raise OpweaveError(f"'{output}' is the model itself. Write to another path.")
    choices: dict[str, Any] = {
        "tags": tags,
        "weights": weights,
        "strict": strict,
        "floats": floats,
        "quantize": quantize,
    }
    names: list[str | None] = [signature]
    if not (signature or feeds or fetches or library):
        found = read_model_file(path, tags, weights).signatures
        names = [*sorted(found, key=lambda each: each != DEFAULT_SIGNATURE)] or names
    model = ow.load(path, signature=names[0], inputs=feeds, outputs=fetches, **choices)
    examples = [read_inputs([os.fspath(each)], model.inputs) for each in example or ()]
    if library:
        from opweave.compiled.library.source import write_library

        def can_cut(inputs: list[str], outputs: list[str]) -> bool:
            with contextlib.suppress(OpweaveError):
                ow.load(path, signature=signature, inputs=inputs, outputs=outputs, **choices)
                return True
            return False

        write_library(Signature.of(model, examples), output, name, target, system, can_cut)
        report(f"Wrote {name}.h and its library to '{output}'.")
        return
    signatures = [Signature.of(model, examples)]
    for other in names[1:]:
        try:
            loaded = ow.load(path, signature=other, **choices).instance
            twin = Instance(loaded.definition, loaded.options, twin=model.instance)
            twin.signature = loaded.signature
            signatures.append(Signature.of(ow.Model(twin), []))
        except OpweaveError as error:
            report(f"The signature {other!r} is left out. {error}")
    write(signatures, output, target, system)
    report(f"Wrote '{output}', {output.stat().st_size / 1e6:.1f} MB.")
