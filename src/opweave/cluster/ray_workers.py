"""Handing files to workers through Ray Data. Only paths and errors travel; rows do not."""

import logging
import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray
import ray.data

from opweave import config
from opweave.cluster import folder, ray_session
from opweave.cluster.job import Job
from opweave.cluster.sources import InputFile
from opweave.cluster.worker import Worker
from opweave.errors import OpweaveError

# Ray retries for ever, so a file that kills every worker would hold up the batch.
_MAX_TRIES = 3


class BatchActor:
    """`tallies` is a scratch folder of this run, where it counts the tries of each file."""

    def __init__(self, job: Job, fingerprint: str, tallies: Path, threads: int) -> None:
        os.environ["OPWEAVE_THREADS"] = str(threads)
        pa.set_cpu_count(threads)
        self._worker, self._tallies = Worker(job, fingerprint, tallies.parent), tallies

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        error = self._attempt(InputFile(Path(os.fsdecode(row["path"])), row["stem"], row["stamp"]))
        return {"stem": row["stem"], "error": (error or "").encode(errors="backslashreplace")}

    def _attempt(self, source: InputFile) -> str | None:
        try:
            with (self._tallies / source.stem).open("ab") as tally:
                tally.write(b"|")
                tries = tally.tell()
        except OSError as error:
            return f"All nodes must share the output folder, but one says: {error.strerror}."
        if tries > _MAX_TRIES:
            return f"{_MAX_TRIES} workers died on it, as happens when memory runs out."
        return self._worker(source)


def run(
    worker: Worker, sources: Sequence[InputFile], address: str, most: int | None
) -> Generator[tuple[str, str | None], None, None]:
    """Yield the stem and the error of each file as it ends."""
    rows = [
        {"path": bytes(path.absolute()), "stem": stem, "stamp": stamp}
        for path, stem, stamp in sources
    ]
    tallies = folder.scratch(worker.folder)
    with ray_session.session(address):
        logging.getLogger("ray.data").setLevel(logging.CRITICAL)
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        count, threads = shares(cores, len(sources), most)
        dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
        dataset.context.enable_progress_bars = False
        endings = dataset.map(
            BatchActor,
            fn_constructor_args=(worker.job, worker.fingerprint, tallies, threads),
            # No file waits behind a slow one while another worker is idle.
            compute=ray.data.ActorPoolStrategy(
                min_size=1, initial_size=count, max_size=count, max_tasks_in_flight_per_actor=1
            ),
            num_cpus=threads,
        )
        try:
            for row in endings.iter_rows():
                yield row["stem"], row["error"].decode() or None
        except ray.exceptions.RayError as error:
            raise OpweaveError(f"Ray could not run the batch: {error}") from None


def shares(cores: Sequence[int], files: int, most: int | None) -> tuple[int, int]:
    """Return how many workers to start on nodes with these cores, and the threads of each."""
    count = min(files, most or max(sum(cores), 1))
    choices = range(1, config.MAX_THREADS + 1)
    return count, max((t for t in choices if sum(n // t for n in cores) >= count), default=1)
