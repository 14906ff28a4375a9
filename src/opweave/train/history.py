"""How far a run has come, and what it has measured."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opweave.dtypes import Array


class History(list[float]):
    """The mean loss of each epoch.

    `metrics` has such a list under "loss" and each metric's name, and with validation data under
    the same names after "val_".
    """

    metrics: dict[str, list[float]]


@dataclass
class Means:
    """Sums over batches, each weighted by its size."""

    count: int = 0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, size: int, values: Mapping[str, Any]) -> None:
        self.count += size
        for name, value in values.items():
            self.sums[name] = self.sums.get(name, 0.0) + size * float(value)

    def result(self) -> dict[str, float]:
        return {name: total / self.count for name, total in self.sums.items()}


@dataclass
class Progress:
    """`epochs` holds the means of the finished ones. The next has had `steps_in_epoch` so far."""

    steps: int = 0
    steps_in_epoch: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)
    current: Means = field(default_factory=Means)

    def add(self, size: int, values: Mapping[str, Any]) -> None:
        self.current.add(size, values)
        self.steps += 1
        self.steps_in_epoch += 1

    def end_epoch(self, validation: Mapping[str, float]) -> None:
        self.epochs.append(self.current.result() | {f"val_{k}": x for k, x in validation.items()})
        self.steps_in_epoch, self.current = 0, Means()

    def history(self) -> History:
        names = dict.fromkeys(["loss", *(name for means in self.epochs for name in means)])
        history = History(means["loss"] for means in self.epochs)
        history.metrics = {k: [means.get(k, math.nan) for means in self.epochs] for k in names}
        return history

    def to_arrays(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "steps_in_epoch": self.steps_in_epoch,
            "count": self.current.count,
            **{f"sums/{name}": total for name, total in self.current.sums.items()},
            **{f"means/{name}": means for name, means in self.history().metrics.items()},
        }

    @classmethod
    def from_arrays(cls, saved: Mapping[str, Array], settings: Mapping[str, int]) -> "Progress":
        if "totals" in saved:
            return cls._from_format_1(saved, settings["examples"], settings["batch_size"])
        sums, means = (
            {k.removeprefix(part): x.tolist() for k, x in saved.items() if k.startswith(part)}
            for part in ("sums/", "means/")
        )
        epochs = [dict(zip(means, row, strict=True)) for row in zip(*means.values(), strict=True)]
        current = Means(int(saved["count"]), sums)
        return cls(int(saved["steps"]), int(saved["steps_in_epoch"]), epochs, current)

    @classmethod
    def _from_format_1(cls, saved: Mapping[str, Array], count: int, batch_size: int) -> "Progress":
        """It has the steps, and for each epoch that they reach, the sum of its examples' losses."""
        steps, totals = int(saved["steps"]), saved["totals"].tolist()
        finished, rest = divmod(steps, -(-count // batch_size))
        current = Means(rest * batch_size, {"loss": totals[finished]} if rest else {})
        return cls(steps, rest, [{"loss": total / count} for total in totals[:finished]], current)
