"""What a model file holds, found without restoring or running it."""

import math
from collections import Counter
from collections.abc import Iterable

from opweave import dtypes
from opweave.formats.graph import Node
from opweave.frontends.graph.refusals import reason
from opweave.frontends.interface import Summary
from opweave.frontends.tensorflow.lowerings.variables import VARIABLE_OPS
from opweave.frontends.tensorflow.plan import make_plan
from opweave.frontends.tensorflow.selection import GraphFile, Selection


def summarise(source: GraphFile, selection: Selection) -> Summary:
    plan = make_plan(source, selection)
    counts = Counter(node.op for node in plan.call.needed)
    missing = sorted({node.op for node in plan.unsupported})
    return Summary(
        inputs={name: terminal.port.spec for name, terminal in selection.inputs.items()},
        outputs={name: terminal.port.spec for name, terminal in selection.outputs.items()},
        parameters=sum(_parameter_counts(plan.call.needed)),
        ops=dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))),
        unsupported={op: reason(op) for op in missing},
    )


def _parameter_counts(nodes: Iterable[Node]) -> Iterable[int]:
    for node in nodes:
        if node.op in VARIABLE_OPS and isinstance(shape := node.attrs.get("shape"), tuple):
            yield math.prod(size if isinstance(size, int) else 0 for size in shape)
        elif node.op == "Const":
            value = node.attrs.get("value")
            if getattr(value, "ndim", 0) and dtypes.kind(node.attrs["value"].dtype) == "f":
                yield node.attrs["value"].size
