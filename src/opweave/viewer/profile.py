"""Timing a model's kernels, and sharing their time among its nodes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opweave.models.model import Model
from opweave.viewer.nodes import INPUT, OUTPUT, Entry

_PRODUCT = re.compile("conv|matmul|einsum|fully_connected|^dense$", re.IGNORECASE)


def time_kernels(
    model: Model, inputs: Mapping[str, Any], entries: Sequence[Entry]
) -> list[dict[str, Any]]:
    """Return the kernels, slowest first. The model's state is left alone.

    A kernel's `owners` pair nodes with their seconds. Each part of a kernel counts for the products
    among its nodes, or else evenly for all of them.
    """
    by_name = defaultdict(list)
    for index, entry in enumerate(entries):
        if not entry.is_stored and entry.node.op not in (INPUT, OUTPUT):
            by_name[entry.name].append(index)

    def indices_of(names: Iterable[str]) -> list[int]:
        return sorted({index for name in names for index in by_name[name]})

    kernels: list[dict[str, Any]] = []
    for kernel in model.profile(inputs):
        owners: dict[int, float] = defaultdict(float)
        for names, share in kernel.parts:
            nodes = indices_of(names) or indices_of(kernel.nodes)
            nodes = [index for index in nodes if _PRODUCT.search(entries[index].node.op)] or nodes
            for index in nodes:
                owners[index] += kernel.least_seconds * share / len(nodes)
        kernels.append(
            {
                "kind": kernel.kind,
                "result": kernel.result,
                "native": kernel.native,
                "seconds": kernel.least_seconds,
                "nodes": indices_of(kernel.nodes),
                "owners": [list(pair) for pair in owners.items()],
            }
        )
    return sorted(kernels, key=lambda kernel: -kernel["seconds"])
