"""What the server's page shows."""

import json
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from opweave import dtypes, viewer
from opweave.frontends.interface import DEFAULT_SIGNATURE
from opweave.models.specs import TensorSpec
from opweave.serve.models.metrics import Figures
from opweave.serve.models.servable import Servable
from opweave.serve.models.service import Service
from opweave.serve.models.signature import Signature
from opweave.serve.models.versions import Versions
from opweave.serve.models.warmup import cancelled_after

_PROFILE_SECONDS = 60

_graphs: weakref.WeakKeyDictionary[Signature, bytes] = weakref.WeakKeyDictionary()
_graphs_lock = threading.Lock()


def page() -> str:
    return viewer.server_page()


def graph(servable: Servable, signature_name: str) -> bytes:
    """Return the JSON of a signature's graph, which is worked out once."""
    if not signature_name and DEFAULT_SIGNATURE not in servable.signatures:
        signature_name = min(servable.signatures)
    signature = servable.signature(signature_name)
    with _graphs_lock:
        if signature not in _graphs:
            # Describing a model times it on random inputs, which must not touch the served state.
            with cancelled_after(_PROFILE_SECONDS):
                description = viewer.describe(signature.model.copy(), servable.name)
            _graphs[signature] = json.dumps(description).encode()
        return _graphs[signature]


def models(service: Service) -> dict[str, Any]:
    figures = service.metrics.figures
    listed = service.registry.models.items()
    return {"models": [_model(versions, figures[name]) for name, versions in listed]}


def _model(versions: Versions, figures: Figures) -> dict[str, Any]:
    known, newest, labels = versions.known, versions.newest, versions.config.labels
    states = {version.state for version in known.values()}
    return {
        "name": versions.config.name,
        "state": next((state for state in ("AVAILABLE", "LOADING") if state in states), "END"),
        "reason": versions.why_idle,
        "load_id": newest.load_id if newest else None,
        "versions": [
            {
                "version": number,
                "state": version.state,
                "error": version.error,
                "labels": sorted(label for label in labels if labels[label] == number),
            }
            for number, version in known.items()
        ],
        "signatures": _signatures(newest) if newest else {},
        "requests": figures.requests,
        "errors": figures.errors,
        "latency_ms": figures.latency_ms(),
    }


def _signatures(servable: Servable) -> dict[str, Any]:
    return {
        name: {
            "method": servable.definitions[name].method_name,
            "inputs": _specs(signature.inputs),
            "outputs": _specs(signature.outputs),
        }
        for name, signature in servable.signatures.items()
    }


def _specs(specs: Mapping[str, TensorSpec]) -> dict[str, Any]:
    return {
        name: {
            "dtype": None if spec.dtype is None else dtypes.name(spec.dtype),
            "shape": spec.shape,
        }
        for name, spec in specs.items()
    }
