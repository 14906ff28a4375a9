"""Splitting a graph into what depends on weights alone and what each call must do."""

from opweave.ir.graph import Graph


def split_prepare(graph: Graph) -> tuple[Graph, Graph]:
    """Return `prepare`, from the weights, and `run`, which captures prepare's outputs.

    Tracing has already moved every weight-only node to the outermost graph.
    """
    prepared = {node for node in graph.nodes if node.outputs and node.outputs[0].is_weight_only}
    run = Graph(
        tuple(value for value in graph.inputs if not value.is_weight_only),
        tuple(node for node in graph.nodes if node not in prepared),
        graph.outputs,
        graph.symbols,
    )
    prepare = Graph(
        tuple(value for value in graph.inputs if value.is_weight_only),
        tuple(node for node in graph.nodes if node in prepared),
        run.captures,
    )
    return prepare, run
