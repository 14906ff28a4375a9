"""`opweave view`."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from opweave.cli import options
from opweave.cli.inputs import read_inputs
from opweave.cli.terminal import report
from opweave.formats.atomic import replacing
from opweave.frontends.loading import load

Output = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE.html", help="Write the page to a file.")
]
Port = Annotated[int, Option(min=0, max=65535, help="Where to serve it. 0 takes any free port.")]
Profile = Annotated[bool, Option(help="Compile and run the model, to show its kernels and times.")]
# Names that exporters give to every model, and the numbers of versions.
_USUAL_NAME = re.compile(r"((saved_?)?model|export|\d+)(\.\w+)?", re.IGNORECASE)


def view(
    path: options.ModelPath,
    files: options.InputFiles = None,
    output: Output = None,
    port: Port = 0,
    profile: Profile = True,
    signature: options.Signature = None,
    tags: options.Tags = None,
    feeds: options.Feeds = None,
    fetches: options.Fetches = None,
    backend: options.Backend = "native",
    strict: options.Strict = False,
    weights: options.Weights = None,
    quantize: options.Quantize = None,
) -> None:
    """Draw a model's graph in a web page. Without input files, it is timed on random inputs."""
    from opweave.viewer import describe, file_page, local

    if output and output.suffix.lower() not in (".html", ".htm"):
        raise BadParameter("The name must end in .html.", param_hint="--output")
    model = load(
        path,
        signature=signature,
        tags=tags,
        weights=weights,
        inputs=feeds,
        outputs=fetches,
        backend=backend,
        strict=strict,
        quantize=quantize,
    )
    inputs = read_inputs(files, model.inputs) if files else None
    description = describe(model, _title(path, signature), inputs, profile=profile)
    report(description["note"])
    page = file_page(description).encode()
    if output:
        with replacing(output) as scratch:
            scratch.write_bytes(page)
        return
    with local.page_server(page, port) as server, suppress(KeyboardInterrupt):
        report(f"Open http://{local.HOST}:{server.server_port}/ and press Ctrl+C when done.")
        server.serve_forever()


def _title(path: Path, signature: str | None) -> str:
    """Return as much of the path's end as it takes to say which model this is."""
    parts = Path(os.path.abspath(path)).parts[1:]
    start = max((at for at, part in enumerate(parts) if not _USUAL_NAME.fullmatch(part)), default=0)
    return "/".join(parts[start:]) + (f" · {signature}" if signature else "")
