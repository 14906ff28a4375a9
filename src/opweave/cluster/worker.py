"""Doing a job, one file at a time. This is the same in one process and on Ray."""

from contextlib import closing
from pathlib import Path

import pyarrow as pa

from opweave.cluster import arrays, media, parts
from opweave.cluster.job import MODEL, Job
from opweave.cluster.sources import InputFile
from opweave.errors import OpweaveError
from opweave.models.model import Model
from opweave.sql import engine, files
from opweave.sql.evaluation.aggregates import Partial
from opweave.sql.writers import tables


class Worker:
    """Unless it is given the models, it loads them when they are first needed."""

    def __init__(
        self, job: Job, fingerprint: str, folder: Path, models: dict[str, Model] | None = None
    ) -> None:
        self.job, self.fingerprint, self.folder = job, fingerprint, folder
        self._models = models

    @property
    def models(self) -> dict[str, Model]:
        if self._models is None:
            loaded = self.job.load()
            if self.job.fingerprint() != self.fingerprint:
                raise OpweaveError("A worker sees other model files than the batch began with.")
            self._models = loaded
        return self._models

    def origin(self, source: InputFile) -> parts.Origin:
        return parts.Origin(self.fingerprint, str(source.path.absolute()), source.stamp)

    def __call__(self, source: InputFile) -> str | None:
        """Write the file's part, or say why not. To do so twice is to do so once."""
        notes: dict[str, int] = {}
        try:
            with closing(self._results(source.path, notes)) as results:
                self._write(source, results, notes)
        except (OpweaveError, OSError, pa.ArrowException) as error:
            return str(error)
        except MemoryError:
            return "There is not enough memory."
        return None

    def _results(self, path: Path, notes: dict[str, int]) -> tables.Results:
        job = self.job
        # A result must not depend on which files this worker happened to get before.
        for model in self.models.values():
            model.reset()
        if path.exists() and not path.is_file():
            raise OpweaveError("It is not a regular file.")
        if job.reads_as_media(path):
            if job.keep:
                raise OpweaveError("A photo or a sound has no columns to keep.")
            return media.score(self.models[MODEL], path, job.preparation, job.labels)
        if job.sql is None and arrays.is_array_file(path) and not job.reading.format:
            return arrays.score(self.models[MODEL], path, job.keep)
        sql = job.query(self.models, path)
        return files.run(sql, path, self.models, job.reading, is_share=True, tell=notes.update)

    def _write(self, source: InputFile, results: tables.Results, notes: dict[str, int]) -> None:
        visible, hidden = parts.paths(self.folder, source.stem)
        first = next((rows for rows in results if rows.size), None)
        if first is None:
            parts.write(hidden, self.origin(source), notes=notes)
        elif first.names == ():
            totals: list[Partial] = [total for (total,) in first.columns]
            results.close()
            parts.write(hidden, self.origin(source), totals=totals, notes=notes)
        else:
            rows = tables.reader(_joined(first, results))
            parts.write(visible, self.origin(source), rows, notes=notes)


def _joined(first: engine.Rows, rest: tables.Results) -> tables.Results:
    yield first
    yield from rest
