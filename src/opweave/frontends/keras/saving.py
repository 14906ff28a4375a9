"""Writing a model's present weights into a copy of the Keras file that it came from."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from opweave.formats import hdf5
from opweave.formats.keras import KerasFile, write_keras
from opweave.models.definition import Resources


@dataclass(frozen=True)
class KerasOrigin:
    """The file without the arrays that have become variables, and the paths of those.

    So the file itself may be replaced or removed once it has been loaded.
    """

    rest: KerasFile
    paths: tuple[str, ...]

    @classmethod
    def of(cls, file: KerasFile, keys: Collection[Hashable]) -> "KerasOrigin":
        arrays = file.weights.arrays
        rest = hdf5.Tree(file.weights.groups, {p: a for p, a in arrays.items() if p not in keys})
        return cls(replace(file, weights=rest), tuple(path for path in arrays if path in keys))

    def write(self, path: Path, resources: Resources) -> None:
        write_keras(path, self.rest, {key: np.asarray(resources[key]) for key in self.paths})
