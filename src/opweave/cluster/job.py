"""What a batch does to each file, as plain data that can be sent to a worker."""

import functools
import hashlib
import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from opweave.cluster import arrays
from opweave.compiled.loading import load_compiled
from opweave.errors import OpweaveError, suggest
from opweave.formats import keras
from opweave.frontends.loading import load
from opweave.media.inputs import Preparation, is_media
from opweave.media.labels import Labels
from opweave.models.model import Model
from opweave.sql import files
from opweave.sql.evaluation.analysis import QueryPlan, analyse
from opweave.sql.parsing.parser import parse
from opweave.sql.select import select
from opweave.sql.syntax import Key
from opweave.sql.writers import tables

# What the model is called in the query that stands for it.
MODEL = "model"


class ModelFile(NamedTuple):
    path: Path
    signature: str | None


class Job(NamedTuple):
    """Without `sql`, the one model is called on every row."""

    sql: str | None
    models: dict[str, ModelFile]
    keep: tuple[str, ...]
    reading: files.Reading
    preparation: Preparation = Preparation()
    labels: Labels | None = None
    quantize: str | None = None
    compiled: bool = False

    @property
    def is_for_media(self) -> bool:
        return self.labels is not None or self.preparation != Preparation()

    def reads_as_media(self, path: Path) -> bool:
        return self.is_for_media or (
            self.sql is None and not self.reading.format and is_media(path)
        )

    def kinds(self) -> list[Callable[[Path], bool]]:
        """Return the tests for a folder's inputs. Photos beside a table are not its rows."""
        if self.is_for_media:
            return [is_media]
        return [self.can_read, *([is_media] if self.sql is None else [])]

    def can_read(self, path: Path) -> bool:
        """Tell whether a file that lies in a folder of inputs is one."""
        if self.reading.format or (self.sql is None and arrays.is_array_file(path)):
            return True
        name = path.stem if path.suffix.lower() in (".gz", ".bz2") else path.name
        return files.format_of(name) is not None

    def load(self) -> dict[str, Model]:
        how = load_compiled if self.compiled else functools.partial(load, quantize=self.quantize)
        return {name: how(path, signature=chosen) for name, (path, chosen) in self.models.items()}

    def query(self, models: Mapping[str, Model], table: Path | None = None) -> str:
        if self.sql is not None:
            return self.sql
        outputs = [_quoted(name.removesuffix(":0")) for name in models[MODEL].outputs]
        items = [f"s.{_quoted(name)}" for name in self.keep]
        arguments = self._arguments(models[MODEL], table) if table and self.keep else "s.*"
        items += [f"{MODEL}({arguments}).{name} AS {name}" for name in outputs]
        return f"SELECT {', '.join(items)} FROM S3Object s"

    def _arguments(self, model: Model, table: Path) -> str:
        """Where the only input would take the whole row, leave the kept columns out of it."""
        if len(model.inputs) != 1 or model.instance.features:
            return "s.*"
        first = files.run("SELECT * FROM S3Object LIMIT 1", table, {}, self.reading)
        names = [name for rows in tables.with_names(first) for name in rows.names or ()]
        only = Key(next(iter(model.inputs)).removesuffix(":0"))
        others = [f"s.{_quoted(name)}" for name in names if name not in self.keep]
        return "s.*" if any(map(only.matches, names)) or not others else ", ".join(others)

    def plan(self, models: Mapping[str, Model]) -> QueryPlan:
        """Find the faults that every file would have."""
        plan = analyse(parse(self.query(models)), models, has_columns=True, is_lenient=True)
        for name, count in Counter(plan.names).items():
            if count > 1:
                message = f"Two columns would be called {name!r}. Rename one with AS in a query."
                raise OpweaveError(message)
        return plan

    def fingerprint(self) -> str:
        """Equal for jobs that give equal results. A model counts by its bytes, not its path."""
        models = {name: (_digests(path), chosen) for name, (path, chosen) in self.models.items()}
        media = [self.preparation, self.labels] if self.is_for_media else []
        storage = [self.quantize] if self.quantize else []
        text = json.dumps(
            [self.sql, models, self.keep, self.reading, *media, *storage], sort_keys=True
        )
        return hashlib.sha256(text.encode()).hexdigest()


def describe(
    work: Any,
    models: Mapping[str, Any],
    signature: str | None,
    keep: str | Iterable[str],
    options: Mapping[str, Any],
) -> Job:
    defaults = select.__kwdefaults__ or {}
    for name in options.keys() - defaults.keys():
        raise OpweaveError(f"There is no option {name!r}.{suggest(name, defaults)}")
    reading = files.Reading(**{**defaults, **options})
    kept = (keep,) if isinstance(keep, str) else tuple(keep)
    if isinstance(work, str) and re.match(r"(?i)\s*select[\s*]", work) and not os.path.exists(work):
        if kept or signature:
            raise OpweaveError("--keep and --signature go with a model, not with a query.")
        return Job(work, {name: _model_file(each) for name, each in models.items()}, (), reading)
    if models:
        raise OpweaveError(f"--model goes with a query, but {work!r:.60} does not start as one.")
    return Job(None, {MODEL: _model_file(work, signature)}, kept, reading)


def _model_file(where: Any, signature: str | None = None) -> ModelFile:
    if not isinstance(where, str | os.PathLike):
        raise OpweaveError(
            f"A batch takes a model by its path, not as a {type(where).__name__}. "
            "Write it with ow.save first."
        )
    text = os.fspath(where)
    name, _, suffix = (text, "", "") if os.path.exists(text) else text.partition("#")
    path = Path(name).absolute()
    if path.name in ("saved_model.pb", "saved_model.pbtxt"):
        path = path.parent
    return ModelFile(path, signature or suffix or None)


def _digests(model: Path) -> dict[str, str]:
    found = [model, *filter(None, [keras.weights_beside(model)])]
    if model.is_dir():
        patterns = ("saved_model.pb*", "variables/**/*", "assets/**/*")
        if not any(model.glob(patterns[0])):
            patterns = (keras.CONFIG, keras.WEIGHTS, patterns[2])
        found = [path for pattern in patterns for path in model.glob(pattern) if path.is_file()]
    digests = {}
    for path in found:
        with path.open("rb") as file:
            digests[os.path.relpath(path, model)] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
