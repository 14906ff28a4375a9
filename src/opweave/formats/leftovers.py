"""What a SavedModel's folder holds beyond the loaded state, kept so that it can be saved again."""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError
from opweave.formats.checkpoint import Checkpoint
from opweave.formats.checkpoint_entries import Tensors
from opweave.formats.saved_model import SavedModel

# Enough for the vocabularies and optimizer slots of small models, and no burden on a load.
MAX_KEPT_BYTES = 16 << 20
# The entries of the folder that a saved copy takes over unchanged.
COPIED = ("assets", "assets.extra", "keras_metadata.pb")


class Leftovers:
    """The assets, and the tensors that were not read from `checkpoint` when this was made.

    The smallest are held in memory. The rest come from the folder, if they are still the same.
    """

    def __init__(self, saved: SavedModel, checkpoint: Tensors | None) -> None:
        self._folder = Path(os.path.realpath(saved.path.parent))
        self._prefix = self._folder / "variables" / "variables"
        self._checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else None
        self._failure = "Its checkpoint has an old format." * (self._checkpoint is not checkpoint)
        if checkpoint is None and os.path.lexists(f"{self._prefix}.index"):
            try:
                self._checkpoint = Checkpoint(self._prefix)
            except OpweaveError as error:  # The loaded signature can do without it.
                self._failure = error.message
        self._files = {name: (path, _stamp(path)) for name, path in self._find_files(saved)}
        self._tensors: dict[str, Array] = {}
        self._contents: dict[str, bytes] = {}
        with contextlib.suppress(OpweaveError, OSError):  # Saving will meet it again, and say so.
            self._keep_smallest()

    @property
    def keys(self) -> list[str]:
        """The names of all tensors in the checkpoint."""
        if self._failure:
            raise FormatError(f"The model cannot be saved with all its variables. {self._failure}")
        return self._checkpoint.keys() if self._checkpoint else []

    def tensors(self, keys: Sequence[str]) -> dict[str, Array]:
        found = {key: self._tensors[key] for key in keys if key in self._tensors}
        if not (wanted := [key for key in keys if key not in found]):
            return found
        assert self._checkpoint is not None
        try:
            current = Checkpoint(self._prefix)
            for key in wanted:
                if current.fingerprint(key) != self._checkpoint.fingerprint(key):
                    raise FormatError(f"Its {key!r} has been overwritten.")
                found[key] = current.read(key)
        except OpweaveError as error:
            raise self._lost("more of the checkpoint", error.message) from None
        return found

    def write_files(self, folder: Path) -> None:
        for name, (path, stamp) in self._files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if name in self._contents:
                (folder / name).write_bytes(self._contents[name])
            elif _stamp(path) == stamp:
                shutil.copyfile(path, folder / name)
                # With the same stamp, a copy can stand for its source after replacing it.
                os.utime(folder / name, ns=(stamp[1], stamp[1]))
            else:
                raise self._lost(f"the file {name!r}", "It has been moved or changed.")

    def _lost(self, what: str, reason: str) -> FormatError:
        return FormatError(
            f"Saving the model needs {what} from '{self._folder}', which is not held in memory. "
            f"{reason} Put the original model back there, or save a frozen graph."
        )

    def _find_files(self, saved: SavedModel) -> Iterator[tuple[str, Path]]:
        """Links are followed only for the declared assets, whose targets have been checked."""
        for name in COPIED:
            top = self._folder / name
            for path in [] if top.is_symlink() else [top, *top.rglob("*")]:
                if os.path.isfile(path) and not path.is_symlink():
                    yield path.relative_to(self._folder).as_posix(), path
        for name, path in saved.asset_files.items():
            if os.path.isfile(path):
                yield f"assets/{name}", path

    def _keep_smallest(self) -> None:
        sizes = [(size, True, name) for name, (_, (size, _)) in self._files.items()]
        if self._checkpoint:
            sizes += [(size, False, key) for key, size in self._checkpoint.unread_sizes().items()]
        room = MAX_KEPT_BYTES
        for size, is_file, name in sorted(sizes):
            if (room := room - size) < 0:
                return
            if is_file:
                self._contents[name] = self._files[name][0].read_bytes()
            elif self._checkpoint:
                self._tensors[name] = self._checkpoint.read(name)


def _stamp(path: Path) -> tuple[int, int]:
    """Return a file's size and time of change, or zeros if it is gone."""
    try:
        status = path.stat()
    except OSError:
        return 0, 0
    return status.st_size, status.st_mtime_ns
