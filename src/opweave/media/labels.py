"""Class names, and the best of them for a model's scores."""

import csv
import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from opweave import dtypes
from opweave.errors import FormatError, OpweaveError
from opweave.models.model import Model
from opweave.models.specs import TensorSpec

DEFAULT_TOP = 5
# The best classes of one example, with their scores.
Ranking = list[tuple[str, float]]


class Labels(NamedTuple):
    """Without `names`, classes go by their numbers."""

    names: tuple[str, ...] | None
    top: int

    @classmethod
    def chosen(cls, path: Path | None, top: int | None) -> "Labels | None":
        if top is not None and not (isinstance(top, int) and top >= 1):
            raise OpweaveError(f"top must be an integer from 1 up, not {top!r}.")
        names = None if path is None else _read_names(path)
        return cls(names, top or DEFAULT_TOP) if names or top else None

    def output_of(self, model: Model) -> str:
        """Return the name of the output that has a score for each class."""
        scores = {name: spec for name, spec in model.outputs.items() if self._fits(spec)}
        if len(scores) != 1:
            listed = ", ".join(f"{k!r} is {spec}" for k, spec in (scores or model.outputs).items())
            what = f"each of the {len(self.names)} labels" if self.names else "each class"
            if scores:
                message = f"Several outputs may score {what}: {listed}."
                raise OpweaveError(f"{message} In `opweave run`, choose one with --fetch.")
            raise OpweaveError(f"No output has a score for {what}: {listed}.")
        return next(iter(scores))

    def rank(self, model: Model, results: Mapping[str, Any], *, is_one: bool) -> list[Ranking]:
        """Rank each row, or if the input `is_one` example, the mean of its frames."""
        name = self.output_of(model)
        scores, spec = np.asarray(results[name], np.float64), model.outputs[name]
        if not self._fits(dataclasses.replace(spec, shape=scores.shape)) or not scores.size:
            raise OpweaveError(f"{name!r}, of the shape {list(scores.shape)}, fits no labels.")
        if spec.scale:
            scores = (scores - (spec.zero_point or 0)) * spec.scale
        rows = scores.reshape(-1, scores.shape[-1])
        return [
            [(self._name(at), float(row[at])) for at in np.argsort(-row, kind="stable")[: self.top]]
            for row in (rows.mean(0, keepdims=True) if is_one else rows)
        ]

    def _name(self, number: int) -> str:
        return self.names[number] if self.names else str(number)

    def _fits(self, spec: TensorSpec) -> bool:
        is_real = spec.dtype is None or dtypes.kind(spec.dtype) == "f" or bool(spec.scale)
        if spec.kind != "dense" or not is_real or spec.shape == ():
            return False
        return not (self.names and spec.shape) or spec.shape[-1] in (None, len(self.names))


def _read_names(path: Path) -> tuple[str, ...]:
    """Read a name on each line, the last column of a CSV with a header, or JSON."""
    try:
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() == ".json":
            found = json.loads(text)
            listed = (
                [found[str(n)] for n in range(len(found))] if isinstance(found, dict) else found
            )
            names = [str(x[-1] if isinstance(x, list) else x) for x in listed]
        elif path.suffix.lower() == ".csv":
            names = [row[-1] for row in csv.reader(text.splitlines()) if row][1:]
        else:
            names = text.rstrip("\n").split("\n") if text.strip() else []
    except OSError as error:
        raise FormatError(f"Cannot read '{path}': {error.strerror}.") from None
    except (ValueError, RecursionError, csv.Error) as error:
        raise FormatError(f"Cannot read the labels in '{path}': {error}") from None
    except (LookupError, TypeError):
        raise FormatError(f"'{path}' must list the labels, or map 0, 1, 2... to them.") from None
    if not names:
        raise FormatError(f"'{path}' has no labels.")
    return tuple(name.strip() for name in names)
