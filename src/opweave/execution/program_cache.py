"""A loaded model's programs in the disk cache, so that a warm start traces and rewrites nothing.

One entry has a program and its manifest, and another the prepared weights, which programs for other
shapes often share. Both hold only while the weights are those that were loaded.
"""

import contextlib
from typing import IO, Any

import numpy as np

from opweave.dtypes import Array
from opweave.errors import OpweaveError
from opweave.execution.options import Options
from opweave.execution.pattern import Arguments, describe
from opweave.formats.container import Container
from opweave.runtime import cache, machine


def program_key(identity: str, arguments: Arguments, options: Options) -> str:
    host = cache.source_digest(), machine.host_identity(), np.__version__
    return cache.key_for(*host, identity, options, describe(arguments))


def weights_of(entry: dict[str, Any]) -> list[Array] | None:
    """Map the prepared weights of a program's entry."""
    prepared = read(entry["weights"])
    return None if prepared is None else [prepared[key.hex()] for key, _ in entry["manifest"]]


def read(key: str) -> Any:
    content = cache.read(key)
    with contextlib.suppress(OpweaveError):  # A package that it names is gone.
        return content and Container(content, key, is_checked=True).root
    return None


def write(key: str, document: Any) -> None:
    from opweave.formats.container_writer import ContainerWriter  # A warm start writes nothing.

    def fill(file: IO[bytes]) -> None:
        ContainerWriter(file, checksums=False).finish(document)

    cache.write(key, fill)
