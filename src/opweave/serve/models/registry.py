"""The models of a server, and the thread that keeps them up to date."""

import os
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from opweave.errors import FormatError, OpweaveError
from opweave.serve.models import protocol
from opweave.serve.models.config_files import read_models
from opweave.serve.models.servable import Servable, load_servable
from opweave.serve.models.serving_metrics import ServingMetrics
from opweave.serve.models.settings import ModelConfig, Settings
from opweave.serve.models.status import LoadError, NotFoundError, RequestError, log
from opweave.serve.models.versions import Versions, is_model, not_found
from opweave.serve.models.warmup import warm_up

# A version's number, its label, or None for the newest.
Choice = int | str | None


class Registry:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._configs: Sequence[ModelConfig] = ()
        self._config_error = ""
        self._lock = threading.Lock()  # Held by whoever loads or unloads.
        self.metrics = ServingMetrics()
        # It is replaced, never changed.
        self.models: Mapping[str, Versions] = {}

    @property
    def is_ready(self) -> bool:
        return all(versions.newest for versions in self.models.values())

    def find(self, name: str, choice: Choice) -> Servable:
        if (versions := self.models.get(name)) is None:
            if not name:
                raise RequestError("Missing model name in request.")
            raise not_found(name, choice if isinstance(choice, int) else None)
        return versions.find(versions.labelled(choice) if isinstance(choice, str) else choice)

    def status(self, name: str, choice: Choice) -> Any:
        """Return a GetModelStatusResponse."""
        if not name:
            raise RequestError("Missing model name in request.")
        if (versions := self.models.get(name)) is None or not (known := versions.known):
            raise NotFoundError(f"Could not find any versions of model {name:.200}")
        wanted = versions.labelled(choice) if isinstance(choice, str) else choice
        if wanted is not None and wanted not in known:
            raise NotFoundError(f"Could not find version {wanted} of model {name}")
        response = protocol.GetModelStatusResponse()
        for number in known if wanted is None else [wanted]:
            error = known[number].error
            response.model_version_status.add(
                version=number,
                state=known[number].state,
                status={"error_code": "UNKNOWN" if error else "OK", "error_message": error},
            )
        return response

    def load(self) -> None:
        """Load the first versions. A folder of versions may still be empty, or hold broken ones."""
        if missing := _missing_path(self._settings.models):
            raise FormatError(missing)
        self._configure(self._settings.models)
        for name, versions in self.models.items():
            if versions.newest:
                continue
            if is_model(versions.config.path):
                raise OpweaveError(f"There is nothing to serve as {name!r}.")
            log.warning("Waiting for a version of %r in '%s'.", name, versions.config.path)

    def reload(self, configs: Sequence[ModelConfig]) -> None:
        """Serve these models in place of all the present ones, and wait until they have loaded."""
        if missing := _missing_path(configs):
            raise NotFoundError(missing)
        with self._lock:
            self._configure(configs)
            idle = [each for each in self.models.values() if not each.newest]
        for versions in idle:
            for number, version in versions.known.items():
                if version.error:
                    name = versions.config.name
                    raise LoadError(f"Cannot load version {number} of {name!r}: {version.error}")

    @contextmanager
    def watching(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._watch, args=[stop], name="opweave-versions")
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()

    def _watch(self, stop: threading.Event) -> None:
        settings = self._settings
        intervals = {self._refresh: settings.poll_seconds}
        if settings.config_file:
            intervals[self._read_config] = settings.config_poll_seconds
        due = {task: time.monotonic() + wait for task, wait in intervals.items() if wait > 0}
        while due:
            task = min(due, key=due.__getitem__)
            if stop.wait(due[task] - time.monotonic()):
                return
            with self._lock:
                task()
            due[task] = time.monotonic() + intervals[task]

    def _refresh(self) -> None:
        for versions in self.models.values():
            versions.refresh()

    def _read_config(self) -> None:
        assert self._settings.config_file is not None
        try:
            configs, self._config_error = read_models(self._settings.config_file), ""
        except OpweaveError as error:
            if str(error) != self._config_error:
                log.error("The models stay as they are. %s", error)
            self._config_error = str(error)
            return
        if configs != self._configs:
            self._configure(configs)

    def _configure(self, configs: Sequence[ModelConfig]) -> None:
        models = {}
        for config in configs:
            versions = self.models.get(config.name) or Versions(config, self._load_version)
            if config.asks_for_logging:
                log.warning("The logging_config of %r has no effect on opweave.", config.name)
            versions.configure(config)
            models[config.name] = versions
        self._configs, self.models = configs, models

    def _load_version(self, name: str, number: int, path: Path) -> Servable:
        how, start = self._settings.loading, time.perf_counter()
        try:
            servable = load_servable(name, number, path, how)
        except Exception:
            self.metrics.loads.add(1, str(path), "fail")
            raise
        self.metrics.loads.add(1, str(path), "success")
        self.metrics.load_latency.add(round((time.perf_counter() - start) * 1e6), str(path))
        for message in servable.unsupported.values():
            log.warning("%s", message)
        if how.warm_up:
            warm_up(servable, path, how.warm_up_replays)
        for signature in servable.signatures.values():
            if signature.batching and (reason := signature.traits.why_not_batched):
                log.info("%r of %r is not batched: %s.", signature.name, name, reason)
        return servable


def _missing_path(configs: Sequence[ModelConfig]) -> str | None:
    for config in configs:
        if not os.path.exists(config.path):
            return f"'{config.path}', for the model {config.name!r}, does not exist."
    return None
