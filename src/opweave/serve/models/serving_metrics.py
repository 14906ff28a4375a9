"""TensorFlow Serving's main metrics, under its names, labels and buckets, for its dashboards.

prometheus_client would add `_total` to a counter's name, so their text is written here.
"""

import bisect
import itertools
from collections.abc import Iterator, Sequence


class Series:
    """A counter, or a histogram if it has `bounds`. One thread at a time may add to it."""

    def __init__(self, name: str, labels: Sequence[str], bounds: Sequence[float] = ()) -> None:
        self._name, self._labels, self._bounds = name.replace("/", ":"), labels, bounds
        # For each set of labels: the count in each bucket, and then the sum.
        self._cells: dict[tuple[str, ...], list[float]] = {}

    def add(self, value: float, *labels: str) -> None:
        if (cell := self._cells.get(labels)) is None:
            cell = self._cells[labels] = [0] * (len(self._bounds) + 2)
        cell[bisect.bisect_right(self._bounds, value)] += 1
        cell[-1] += value

    def lines(self) -> Iterator[str]:
        name = self._name
        yield f"# TYPE {name} {'histogram' if self._bounds else 'counter'}\n"
        for values, cell in self._cells.copy().items():
            *counts, total = cell
            pairs = zip(self._labels, map(_escaped, values), strict=True)
            labels = [f'{label}="{value}"' for label, value in pairs]
            if not self._bounds:
                yield _line(name, labels, total)
                continue
            limits = [*(f"{bound:g}" for bound in self._bounds), "+Inf"]
            for limit, count in zip(limits, itertools.accumulate(counts), strict=True):
                yield _line(f"{name}_bucket", [*labels, f'le="{limit}"'], count)
            yield _line(f"{name}_sum", labels, total)
            yield _line(f"{name}_count", labels, sum(counts))


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")


def _line(name: str, labels: Sequence[str], value: float) -> str:
    return f"{name}{{{','.join(labels)}}} {value}\n"


def _growing(first: float, factor: float, count: int) -> list[float]:
    return [first * factor**step for step in range(count)]


class ServingMetrics:
    """Times are in microseconds."""

    def __init__(self) -> None:
        serving, times = "/tensorflow/serving", _growing(10, 1.8, 33)
        self.requests = Series(f"{serving}/request_count", ["model_name", "status"])
        self.request_latency = Series(
            f"{serving}/request_latency", ["model_name", "API", "entrypoint"], times
        )
        self.runtime_latency = Series(
            f"{serving}/runtime_latency", ["model_name", "API", "runtime"], times
        )
        self.example_counts = Series(
            f"{serving}/request_example_counts", ["model"], _growing(1, 2, 15)
        )
        self.examples = Series(f"{serving}/request_example_count_total", ["model"])
        self.queuing_latency = Series(
            f"{serving}/batching_session/queuing_latency",
            ["thread_pool_name"],
            _growing(100, 1.2, 52),
        )
        self.runs = Series("/tensorflow/core/graph_runs", [])
        self.run_time = Series("/tensorflow/core/graph_run_time_usecs", [])
        saved_model = "/tensorflow/cc/saved_model"
        self.loads = Series(f"{saved_model}/load_attempt_count", ["model_path", "status"])
        self.load_latency = Series(f"{saved_model}/load_latency", ["model_path"])

    def text(self) -> bytes:
        lines = (line for series in vars(self).values() for line in series.lines())
        return "".join(lines).encode(errors="replace")
