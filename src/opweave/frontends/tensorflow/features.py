"""Finding the features that a traced graph parses from tf.Example records."""

from typing import Any

from opweave.dtypes import DType
from opweave.frontends.tensorflow.host import examples
from opweave.ir.graph import Graph
from opweave.primitives.host import Host

_READERS = (
    examples.fixed_features,
    examples.padded_feature,
    examples.ragged_feature,
    examples.sparse_features,
)


def find_features(graph: Graph) -> dict[str, DType]:
    features = {}
    for node in graph.walk():
        if isinstance(node.operation, Host) and node.operation.function in _READERS:
            options: dict[str, Any] = dict(node.operation.options)
            for key in options.get("keys") or [options["key"]]:
                features[key.decode()] = options.get("dtype", node.outputs[0].type.dtype)
    return features
