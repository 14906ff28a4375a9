"""A batch from start to end: skip what is done, hand out the rest, and join the results."""

import functools
import sys
from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from opweave.cluster import folder, parts, schemas
from opweave.cluster.job import MODEL, Job
from opweave.cluster.parts import Origin, Part
from opweave.cluster.report import BatchError, Outcome
from opweave.cluster.sources import InputFile
from opweave.cluster.worker import Worker
from opweave.sql import engine, files
from opweave.sql.evaluation.analysis import QueryPlan
from opweave.sql.writers import tables

# The stem of each file as it ends, and its error.
Endings = Generator[tuple[str, str | None], None, None]
_UNSEEN = "Its result was written, but is not in the output folder."


def run(
    job: Job,
    sources: Sequence[InputFile],
    output: Path,
    ray: str | None,
    workers: int | None,
    overwrite: bool,
) -> list[Outcome]:
    models = job.load()
    if job.labels:
        job.labels.output_of(models[MODEL])
    plan = None if all(job.reads_as_media(each.path) for each in sources) else job.plan(models)
    has_total = plan is not None and bool(plan.aggregates)
    worker = Worker(job, job.fingerprint(), output.absolute(), models)
    with folder.locked(output):
        found = folder.prune(output, worker.fingerprint, sources, overwrite)
        skipped = set(found)
        waiting = [source for source in sources if source.stem not in skipped]
        if ray is not None and waiting:
            from opweave.cluster import ray_workers

            endings = ray_workers.run(worker, waiting, ray, workers)
        else:
            endings = ((source.stem, worker(source)) for source in waiting)
        ended = _watched(endings, len(skipped), len(sources))
        errors = {}
        for source in waiting:
            # The folder is the judge: a worker may die after its rename and before its answer.
            part = next(filter(None, map(parts.read, parts.paths(output, source.stem))), None)
            if part and part.origin == worker.origin(source):
                found[source.stem] = part
            else:
                errors[source.stem] = ended[source.stem] or _UNSEEN
        for stem, error in schemas.align(found).items():
            found.pop(stem).path.unlink()
            errors[stem] = error
        outcomes = [
            _outcome(source, found[source.stem], source.stem in skipped)
            if source.stem in found
            else Outcome(source.path, "failed", error=errors[source.stem])
            for source in sources
        ]
        files.warn(sum((Counter(part.notes) for part in found.values()), Counter()))
        if errors:
            raise BatchError(outcomes, has_total)
        if plan and has_total and plan.limit != 0:
            # A sum of floats depends on its order, so that is not left to chance.
            ordered = (found[stem] for stem in sorted(found))
            _write_total(plan, ordered, output / folder.TOTAL, worker.fingerprint)
        (output / folder.SUCCESS).touch()
    return outcomes


def _watched(endings: Endings, done: int, total: int) -> dict[str, str | None]:
    ended = {}
    bar = Progress(
        *(BarColumn(), MofNCompleteColumn(), "files", TimeRemainingColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    )
    task = bar.add_task("", completed=done, total=total)
    with bar, closing(endings):
        for stem, error in endings:
            ended[stem] = error
            bar.update(task, completed=done + len(ended))
    return ended


def _outcome(source: InputFile, part: Part, is_old: bool) -> Outcome:
    output = part.path if part.rows else None
    return Outcome(source.path, "skipped" if is_old else "done", part.rows, output)


def _write_total(plan: QueryPlan, found: Iterable[Part], path: Path, job: str) -> None:
    totals = functools.reduce(functools.partial(engine.merged, plan), (p.totals for p in found))
    results = (rows for rows in [engine.summary(plan, totals)])
    parts.write(path, Origin(job, "", ""), tables.reader(results))
