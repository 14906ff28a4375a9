"""`ow.batch`. This module loads without the sql and cluster extras."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from opweave import extras
from opweave.cluster.report import Outcome
from opweave.errors import OpweaveError


def batch(
    work: str | os.PathLike[str],
    inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    models: Mapping[str, str | os.PathLike[str]] | None = None,
    *,
    signature: str | None = None,
    keep: str | Iterable[str] = (),
    ray: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    labels: str | os.PathLike[str] | None = None,
    top: int | None = None,
    scaling: str | None = None,
    sample_rate: int | None = None,
    quantize: str | None = None,
    compiled: bool = False,
    **reading: Any,
) -> list[Outcome]:
    """Run a model or a SELECT query on files, folders or globs, into a folder of Parquet files.

    `work` is the path of a model, whose outputs follow the columns in `keep`, or a query that may
    call `models`. `ray` is "local", "auto" or HOST:PORT, and `reading` takes the options of
    `select`. Files that are done already are skipped; `overwrite` discards results that this job
    would not give. If files fail, the rest are finished, and then the error has their `outcomes`.

    A model also takes photos, with a `scaling`, and WAV files, at a `sample_rate`. With a file of
    `labels`, each gives the names and scores of its `top` classes. `quantize` is `load`'s.
    With `compiled`, the models are files from `compile`: machine code, which you must trust.
    """
    if ray is None:
        extras.require("A batch", "sql")
    else:
        extras.require("A batch on Ray", "cluster", "sql")
    from opweave.cluster import job, running, sources
    from opweave.media.inputs import Preparation
    from opweave.media.labels import Labels

    if not isinstance(output, str | os.PathLike) or "://" in os.fspath(output):
        raise OpweaveError(f"The output is the path of a folder, which {output!r:.60} is not.")
    if compiled and quantize:
        raise OpweaveError("--quantize needs the model's own file, not a compiled one.")
    if workers is not None and (ray is None or not isinstance(workers, int) or workers < 1):
        raise OpweaveError("--workers takes a number from 1 up, and needs --ray.")
    described = job.describe(work, models or {}, signature, keep, reading)
    how, names = Preparation(scaling, sample_rate), None if labels is None else Path(labels)
    how.check()
    described = described._replace(
        preparation=how, labels=Labels.chosen(names, top), quantize=quantize, compiled=compiled
    )
    if described.is_for_media and described.sql is not None:
        raise OpweaveError("--labels, --top, --scaling and --sample-rate go with a model.")
    found = sources.find(inputs, Path(output), described.kinds())
    return running.run(described, found, Path(output), ray, workers, overwrite)
