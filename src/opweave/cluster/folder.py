"""The output folder, which holds the results of one job on one set of inputs and nothing else."""

import fcntl
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from opweave.cluster import parts
from opweave.cluster.parts import Part
from opweave.cluster.sources import HIDDEN, InputFile
from opweave.errors import OpweaveError

TOTAL = "total.parquet"
SUCCESS = "_SUCCESS"
_SCRATCH = ".opweave-"  # As in `formats.atomic`.
_PART = re.compile(r"(?s)_(.+-[0-9a-f]{16})\.done|(.+-[0-9a-f]{16})\.parquet")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other runs out. The lock ends with the process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _refuse_other_files(folder)
        lock = (folder / ".lock").open("ab")
    except OSError as error:
        raise OpweaveError(f"Cannot write to the folder '{folder}': {error.strerror}.") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OpweaveError(f"Another batch is writing to '{folder}'.") from None
        try:
            yield
        finally:
            for debris in folder.glob(f"{_SCRATCH}*"):  # Killed writers leave theirs.
                shutil.rmtree(debris, ignore_errors=True)


def scratch(folder: Path) -> Path:
    """Make a hidden folder, open to all who may write results, that lasts as long as the lock."""
    path = folder / f"{_SCRATCH}{uuid.uuid4().hex}"
    path.mkdir()
    shutil.copymode(folder, path)
    return path


def _refuse_other_files(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        is_ours = _PART.fullmatch(path.name) or (path.name == TOTAL and parts.read(path))
        if not is_ours and not path.name.startswith(HIDDEN):
            raise OpweaveError(
                f"The output folder '{folder}' holds '{path.name}', which no batch wrote. "
                "Name a new or empty folder."
            )


def prune(folder: Path, job: str, sources: Sequence[InputFile], overwrite: bool) -> dict[str, Part]:
    """Return the parts that still hold, by stem, and remove all other results."""
    stamps = {source.stem: source.stamp for source in sources}
    kept, stale = {}, [folder / SUCCESS, folder / TOTAL]
    for path in sorted(folder.iterdir()):
        if not (match := _PART.fullmatch(path.name)):
            continue
        stem, part = match[1] or match[2], parts.read(path)
        if part and part.origin.job == job and part.origin.stamp == stamps.get(stem):
            kept[stem] = part
            continue
        if not overwrite and part and part.origin.job != job:
            raise OpweaveError(
                f"'{folder}' holds the results of another query, model or options. "
                "Name another folder, or pass --overwrite to discard them."
            )
        if not overwrite and stem not in stamps:
            raise OpweaveError(
                f"'{folder}' holds the result for '{part.origin.input if part else path.name}', "
                "which is not among the inputs. Add it, or pass --overwrite to discard it."
            )
        stale.append(path)
    for path in stale:
        path.unlink(missing_ok=True)
    return kept
