"""Following one model's folder: which versions are there, and which of them serve."""

import gc
import os
import time
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

from opweave.errors import OpweaveError
from opweave.serve.models.servable import MODEL_SUFFIXES, Servable, is_saved_model
from opweave.serve.models.settings import ModelConfig
from opweave.serve.models.status import NotFoundError, RequestError, log

Loader: TypeAlias = Callable[[str, int, Path], Servable]

# A version that failed is tried again when its files change, or else after this long.
_RETRY_SECONDS = 60
_MAX_ENDED = 16


@dataclass(frozen=True)
class Version:
    """`files` and `tried_at` tell what the last attempt to load it saw, and when."""

    servable: Servable | None = None
    error: str = ""
    is_loading: bool = False
    files: Hashable = None
    tried_at: float = 0

    @property
    def state(self) -> Literal["AVAILABLE", "LOADING", "END"]:
        return "AVAILABLE" if self.servable else "LOADING" if self.is_loading else "END"


class Versions:
    """One thread at a time refreshes it, while any may read.

    A request holds on to its `Servable`, so to unload one is only to forget it.
    """

    def __init__(self, config: ModelConfig, load: Loader) -> None:
        self.config, self._load = config, load
        # Newest first. It is replaced, never changed.
        self.known: Mapping[int, Version] = {}
        self._files_seen: dict[int, Hashable] = {}
        self._folder_error = ""

    @property
    def newest(self) -> Servable | None:
        return next((each.servable for each in self.known.values() if each.servable), None)

    @property
    def why_idle(self) -> str:
        """Say why no version serves, if none does."""
        if self.newest:
            return ""
        if self._folder_error:
            return f"Its folder cannot be read: {self._folder_error}"
        if any(each.is_loading for each in self.known.values()):
            return "A version is loading."
        if any(each.error for each in self.known.values()):
            return "No version can be loaded."
        wanted = "numbered version folder" if self.config.specific is None else "listed version"
        return f"Waiting for a {wanted} in '{self.config.path}'."

    def labelled(self, label: str) -> int:
        if label not in self.config.labels:
            raise RequestError(f"Unrecognized servable version label: {label:.200}")
        return self.config.labels[label]

    def find(self, number: int | None) -> Servable:
        servable = self.newest if number is None else self.known.get(number, Version()).servable
        if servable is None:
            raise not_found(self.config.name, number)
        return servable

    def configure(self, config: ModelConfig) -> None:
        """Labels move after the new versions have loaded, and before the old ones go."""
        serving = self._load_wanted(config, at_once=True)
        self.config = config
        self._unload_all_but(serving)

    def refresh(self) -> None:
        """Load what should serve, and only then unload what should not."""
        self._unload_all_but(self._load_wanted(self.config, at_once=False))

    def _load_wanted(self, config: ModelConfig, *, at_once: bool) -> list[int]:
        """Return the versions that should go on serving.

        Unless `at_once`, files are left alone until two refreshes have seen them unchanged: a
        vocabulary that is half copied would load without complaint.
        """
        earlier, self._files_seen = self._files_seen, {}
        serving: list[int] = []
        for number, path in self._candidates(config):
            files = self._files_seen[number] = _listing(path)
            if at_once or files == earlier.get(number):
                self._load_if_due(number, path, files)
            if number in self.known and self.known[number].servable:
                serving.append(number)
            if len(serving) >= config.latest:
                return serving
        # A version whose folder has gone serves on until another can take its place.
        is_settled = at_once or self._files_seen == earlier
        return serving if serving and is_settled else list(self.known)

    def _candidates(self, config: ModelConfig) -> list[tuple[int, Path]]:
        try:
            found, self._folder_error = find_versions(config.path), ""
        except OSError as error:
            if str(error) != self._folder_error:
                log.warning("Cannot list the versions of %r: %s", config.name, error)
            found, self._folder_error = {}, str(error)
        else:
            self._forget_failures(found)
        allowed = found.keys() if config.specific is None else config.specific
        return sorted(((n, path) for n, path in found.items() if n in allowed), reverse=True)

    def _forget_failures(self, found: Mapping[int, Path]) -> None:
        """An error is no news once its folder has gone."""
        self.known = {
            number: each
            for number, each in self.known.items()
            if number in found or each.servable or not each.error
        }

    def _load_if_due(self, number: int, path: Path, files: Hashable) -> None:
        name, old = self.config.name, self.known.get(number, Version())
        retry = old.error and time.monotonic() - old.tried_at > _RETRY_SECONDS
        if files == old.files and not retry:
            return
        self._set(number, replace(old, is_loading=True))
        try:
            servable = self._load(name, number, path)
            if _listing(path) != files:
                raise OpweaveError("Its files changed while it was loading.")
        except Exception as error:  # Whatever it is, the versions that serve must go on serving.
            is_ours = not isinstance(error, OpweaveError | OSError | MemoryError)
            log.error("Cannot load version %d of %r: %s", number, name, error, exc_info=is_ours)
            message = str(error).encode(errors="replace").decode() or type(error).__name__
            self._set(number, Version(old.servable, message, False, files, time.monotonic()))
        else:
            self._set(number, Version(servable, files=files))
            log.info("Version %d of %r is available.", number, name)

    def _unload_all_but(self, serving: list[int]) -> None:
        for number in [n for n, each in self.known.items() if each.servable and n not in serving]:
            self._set(number, Version())
            log.info("Version %d of %r is unloaded.", number, self.config.name)
            gc.collect()  # Graphs are cyclic, and hold the weights.

    def _set(self, number: int, version: Version) -> None:
        known = dict(sorted({**self.known, number: version}.items(), reverse=True))
        for ended in [n for n, each in known.items() if each == Version()][_MAX_ENDED:]:
            del known[ended]
        self.known = known


def not_found(name: str, number: int | None) -> NotFoundError:
    wanted = f"Latest({name:.200})" if number is None else f"Specific({name:.200}, {number})"
    return NotFoundError(f"Servable not found for request: {wanted}")


def is_model(path: Path) -> bool:
    """Tell a model from a folder of versions."""
    return path.is_file() or is_saved_model(path)


def find_versions(path: Path) -> dict[int, Path]:
    if is_model(path):
        return {1: path}
    numbered = (each for each in path.iterdir() if each.name.isascii() and each.name.isdecimal())
    return {int(each.name): each for each in sorted(numbered) if int(each.name) < 2**63}


def _listing(path: Path) -> Hashable:
    """Return something that changes whenever one of a model's own files does."""
    files = [path]
    if os.path.isdir(path):
        files = [path / name for name in _names(path) if name.endswith(MODEL_SUFFIXES)]
        for part in ("variables", "assets", "assets.extra"):
            files += [Path(root, name) for root, _, names in os.walk(path / part) for name in names]
    return frozenset((file, _stamp(file)) for file in files)


def _names(folder: Path) -> list[str]:
    return next(os.walk(folder), ("", [], []))[2]


def _stamp(file: Path) -> Hashable:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
