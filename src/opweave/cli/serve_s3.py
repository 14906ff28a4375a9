"""`opweave serve-s3`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from opweave import extras
from opweave.cli import options
from opweave.cli.terminal import report
from opweave.errors import OpweaveError


def serve_s3(
    folder: Annotated[Path, Argument(metavar="DIR", help="Objects are the files DIR/BUCKET/KEY.")],
    port: Annotated[int, Option(min=0, max=65535, help="0 takes any free port.")] = 9000,
    host: Annotated[str, Option(help="An address beyond loopback needs keys.")] = "127.0.0.1",
    model: options.Models = None,
    quantize: options.Quantize = None,
    compiled: options.Compiled = False,
) -> None:
    """Serve a folder to S3 clients, read-only, with S3 Select.

    With AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY set, requests must be signed with those keys.
    """
    extras.require("opweave serve-s3", "serve", "sql")
    from opweave.serve import listener
    from opweave.serve.s3.app import Application
    from opweave.serve.s3.signature import keys_from_environment
    from opweave.serve.s3.store import Store

    keys = keys_from_environment()
    if keys is None and not listener.is_loopback(host):
        raise OpweaveError(
            f"On {host} anyone could read the folder. Set AWS_ACCESS_KEY_ID and"
            " AWS_SECRET_ACCESS_KEY, or leave out --host."
        )
    store = Store(folder)
    models = options.load_models(model, quantize, compiled)
    with listener.listen(host, port) as socket:
        who = "signed requests only" if keys else "any signature"
        report(f"Serving {folder} at {listener.url(socket)} ({who})")
        listener.run(Application(store, models, keys), socket)
