"""Telling one loaded model from every other, so that its programs can be cached."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from opweave.core.variable import Variable
from opweave.core.weight import Weight
from opweave.execution import program_cache
from opweave.execution.weights import content_name
from opweave.formats.files import Stamp, stamp_of
from opweave.models.definition import Definition
from opweave.models.snapshot import Snapshot
from opweave.runtime import cache

_CHUNK_BYTES = 1 << 18


class Identity:
    """A digest of a model's files and of the choices that it was loaded with.

    `read` has the files that loading opened, as they were then. Tracing may read the `assets` too,
    and puts their paths in programs.
    """

    def __init__(self, read: Mapping[Path, Stamp], assets: Iterable[Path], choices: object) -> None:
        self._assets = {path: stamp_of(path) for path in assets}
        files = {**self._assets, **read}
        digests = [_digest(path) for path, stamp in files.items() if stamp is not None]
        self.digest = cache.key_for(choices, *self._assets, *digests)
        self._was_intact = bool(read) and _are_intact(files)
        self._files = list(files)
        self._warm_start: tuple[Snapshot, str, Any] | None = None

    def is_intact(self) -> bool:
        """Tell whether the digest stands for all that tracing would see."""
        return self._was_intact and _are_intact(self._assets)

    def offer(self, snapshot: Snapshot, key: str, description: Any) -> None:
        """Say what `remember` stores, if the snapshot has all the files that the model read."""
        if all(map(snapshot.covers, self._files)):
            self._warm_start = snapshot, key, description

    def remember(self) -> None:
        """Let the next load find the programs without parsing the files."""
        offered, self._warm_start = self._warm_start, None
        if offered is not None and offered[0].is_current():
            snapshot, key, description = offered
            snapshot.copy_to_cache()
            program_cache.write(key, description)


def name_weights(definition: Definition, identity: Identity | None) -> None:
    """Name the loaded weights by their content, so that their packed forms can be found again."""
    for key, value in definition.resources.items():
        if isinstance(value, Variable) and not (weight := value._weight).is_loaded:
            weight.mark_loaded(_name(weight, key, identity))


def _name(weight: Weight, key: object, identity: Identity | None) -> bytes:
    if not weight.type[0].hasobject:
        return content_name(np.asarray(weight.data))
    return cache.key_for(identity.digest, key).encode() if identity else weight.name


def _digest(path: Path) -> str:
    digest = xxhash.xxh3_128()
    try:
        with open(path, "rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                digest.update(chunk)
    except OSError:
        return os.urandom(16).hex()
    return digest.hexdigest()


def _are_intact(stamps: Mapping[Path, Stamp]) -> bool:
    return all(stamp_of(path) == stamp for path, stamp in stamps.items())
