"""The figures of a server, for Prometheus and for the page."""

from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np
from grpc import StatusCode
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from opweave.serve.models.serving_metrics import ServingMetrics

_API_NAMES = {method: method.title() for method in ("predict", "classify", "regress")}
_API_NAMES["multi_inference"] = "MultiInference"
_RECENT = 1000
_PERCENTILES = (50, 90, 99)


@dataclass
class Figures:
    """One model's counts, and the seconds that its latest successful requests took."""

    requests: int = 0
    errors: int = 0
    recent: deque[float] = field(default_factory=lambda: deque(maxlen=_RECENT))

    def latency_ms(self) -> dict[str, float | None]:
        return {
            f"p{rank}": float(np.percentile(self.recent, rank)) * 1000 if self.recent else None
            for rank in _PERCENTILES
        }


class Metrics:
    def __init__(self, serving: ServingMetrics) -> None:
        self.serving = serving
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.figures: defaultdict[str, Figures] = defaultdict(Figures)
        self._requests = Counter(
            "opweave_requests", "Requests answered.", ["model", "method", "code"], registry=registry
        )
        self._latency = Histogram(
            "opweave_request_seconds",
            "How long successful requests took.",
            ["model"],
            registry=registry,
            buckets=[0.00025 * 2**step for step in range(18)],
        )
        self.held = Gauge("opweave_requests_held", "Requests under way.", registry=registry)
        self.batch_requests = Histogram(
            "opweave_batch_requests",
            "The number of requests in each batch of several.",
            registry=registry,
            buckets=[2**step for step in range(1, 11)],
        )

    def text(self) -> bytes:
        return generate_latest(self.registry) + self.serving.text()

    def record(self, model: str, method: str, side: str, code: StatusCode, seconds: float) -> None:
        self.serving.requests.add(1, model, code.name)
        self._requests.labels(model, method, code.name).inc()
        figures = self.figures[model]
        figures.requests += 1
        if code is StatusCode.OK:
            self._latency.labels(model).observe(seconds)
            api = method if side == "REST" else _API_NAMES[method]
            self.serving.request_latency.add(seconds * 1e6, model, api, side)
            figures.recent.append(seconds)
        else:
            figures.errors += 1

    def record_run(self, model: str, method: str, waited: float | None, seconds: float) -> None:
        """`waited` is the time that a request spent in a batch's queue."""
        serving = self.serving
        serving.runtime_latency.add(seconds * 1e6, model, _API_NAMES[method], "TF1")
        serving.runs.add(1)
        serving.run_time.add(round(seconds * 1e6))
        if waited is not None:
            serving.queuing_latency.add(waited * 1e6, "model_server_batch_threads")

    def record_examples(self, model: str, count: int) -> None:
        self.serving.example_counts.add(count, model)
        self.serving.examples.add(count, model)
