"""A full load: from a model's files to an instance."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from opweave.execution.options import Options
from opweave.formats import files
from opweave.frontends.interface import Choice, read_model_file
from opweave.models.definition import DEFAULT_SIGNATURE
from opweave.models.identity import Identity, name_weights
from opweave.models.instance import Instance
from opweave.models.supplied import USER_SUPPLIED
from opweave.runtime import collector


def read_model(
    source: str | bytes,
    choices: Sequence[Any],
    tags: Sequence[str] | None,
    weights: str | None,
    options: Options,
    folder: object = None,
) -> tuple[Instance, Sequence[str], Identity | None]:
    """Return the instance, the file's signatures, and its identity if it can be cached.

    `choices` are the fields of a `Choice`. A temporary `folder` with the source lasts as long as
    the model does.
    """
    choice, path = Choice(*choices), Path(source) if isinstance(source, str) else source
    with collector.paused(), files.recording() as read:
        file = read_model_file(path, tags, Path(weights) if weights else None)
        definition = file.define(choice)
    if folder is not None:
        definition = dataclasses.replace(definition, folder=folder)
    assets = map(Path, sorted(definition.resources.get("assets", ())))
    identity = None if USER_SUPPLIED else Identity(read, assets, (file.format, file.tags, choice))
    name_weights(definition, identity)
    only = file.signatures[0] if len(file.signatures) == 1 else DEFAULT_SIGNATURE
    name = choice.signature or only
    return (
        Instance(definition, options, signature=name, identity=identity),
        file.signatures,
        identity,
    )
