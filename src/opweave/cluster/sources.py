"""Finding the files that a batch reads."""

import glob
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opweave.errors import FormatError, OpweaveError

# Readers of a folder pass over names that start so: they mark scratch files and markers.
HIDDEN = (".", "_")
_STEM_BYTES = 100
Kind = Callable[[Path], bool]


class InputFile(NamedTuple):
    """`stem` names its results, whatever the other inputs are. `stamp` changes when it does."""

    path: Path
    stem: str
    stamp: str


def find(given: Any, output: Path, kinds: Sequence[Kind]) -> list[InputFile]:
    """Return each file once, however many ways it is named. The output is never among them.

    A folder gives its files of the first of the `kinds` that it has.
    """
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    found: dict[Path, InputFile] = {}
    results = output.resolve()
    for name in given if is_many else [given]:
        if not isinstance(name, str | os.PathLike) or "://" in os.fspath(name):
            raise OpweaveError(f"An input is a file, a folder or a glob, not {name!r:.60}.")
        paths = {
            path: Path(os.path.realpath(path)) for path in _files(os.fspath(name), kinds, results)
        }
        outside = {path: real for path, real in paths.items() if results not in real.parents}
        if not outside:
            why = "are in the output folder" if paths else "match it with a known format"
            raise FormatError(f"Cannot read '{name}': {'its' if paths else 'no'} files {why}.")
        for path, real in outside.items():
            found.setdefault(real, InputFile(path, _stem(real), _stamp(real)))
    if not found:
        raise OpweaveError("A batch needs at least one input.")
    return list(found.values())


def _files(name: str, kinds: Sequence[Kind], results: Path) -> Iterator[Path]:
    matches = [name] if os.path.lexists(name) else sorted(glob.glob(name, recursive=True))
    if not matches:
        raise FormatError(f"Cannot read '{name}': there is no such file or folder.")
    for match in matches:
        for kind in kinds:
            yield from (found := list(files_in(Path(match), kind)))
            if any(results not in Path(os.path.realpath(path)).parents for path in found):
                break


def files_in(path: Path, is_wanted: Kind) -> Iterator[Path]:
    """Yield a file itself, or the wanted files of a folder, at all depths and in order."""
    if not os.path.isdir(path):
        yield path
        return
    for folder, folders, names in os.walk(path, onerror=_refuse):
        folders[:] = sorted(each for each in folders if not each.startswith(HIDDEN))
        paths = (Path(folder, each) for each in sorted(names) if not each.startswith(HIDDEN))
        yield from filter(is_wanted, paths)


def _refuse(error: OSError) -> None:
    raise FormatError(f"Cannot read '{error.filename}': {error.strerror}.")


def _stem(real: Path) -> str:
    start = os.fsencode(real.stem.lstrip("".join(HIDDEN)))[:_STEM_BYTES].decode(errors="ignore")
    return f"{start or 'part'}-{hashlib.sha256(bytes(real)).hexdigest()[:16]}"


def _stamp(real: Path) -> str:
    try:
        status = real.stat()
    except OSError:  # Reading it will say why, and fail this file alone.
        return ""
    # A copy can keep the time of modification, but not the time of change.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
