"""Timing a model's kernels, and sharing their time among its nodes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from opweave.models.model import Model
from opweave.viewer.nodes import INPUT, OUTPUT, Entry

_PRODUCT = re.compile("conv|matmul|einsum|fully_connected", re.IGNORECASE)


def time_kernels(
    model: Model, inputs: Mapping[str, Any], entries: Sequence[Entry]
) -> list[dict[str, Any]]:
    """Return the kernels, slowest first. The model's state is left alone.

    A kernel's time counts for its `owners`: the products among its nodes, or else all of them.
    """
    by_name = defaultdict(list)
    for index, entry in enumerate(entries):
        if not entry.is_stored and entry.node.op not in (INPUT, OUTPUT):
            by_name[entry.name].append(index)
    kernels: list[dict[str, Any]] = []
    for kernel in model.profile(inputs):
        nodes = sorted({index for name in kernel.nodes for index in by_name[name]})
        products = [index for index in nodes if _PRODUCT.search(entries[index].node.op)]
        kernels.append(
            {
                "kind": kernel.kind,
                "result": kernel.result,
                "native": kernel.native,
                "seconds": kernel.least_seconds,
                "nodes": nodes,
                "owners": products or nodes,
            }
        )
    return sorted(kernels, key=lambda kernel: -kernel["seconds"])
