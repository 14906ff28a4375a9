"""Choosing what to feed and fetch: a signature, tensors named by the user, or evident ones."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeAlias

from opweave import dtypes
from opweave.dtypes import Array
from opweave.errors import FormatError, OpweaveError, quoted, suggest
from opweave.formats.graph import Endpoint, Graph, Node, parse_endpoint
from opweave.formats.graphdef import read_graphdef
from opweave.formats.meta_graph import find_meta_graph, read_meta_graph
from opweave.formats.saved_model import NO_GRAPH, SavedModel, read_saved_model
from opweave.formats.signatures import DenseInfo, RaggedInfo, Signature, SparseInfo, TensorInfo
from opweave.frontends.tensorflow.declared import as_dtype, corrected_spec, declared_specs
from opweave.models.specs import Port, TensorSpec

_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")
# A node of one of these ops is no result of the model, even if nothing reads it.
_NOT_RESULTS = frozenset(
    {
        *PLACEHOLDERS,
        *("PlaceholderWithDefault", "Const", "NoOp", "Assert", "ControlTrigger", "Switch"),
        *("Variable", "VariableV2", "VarHandleOp", "ReadVariableOp", "VarIsInitializedOp"),
        *("IsVariableInitialized", "Save", "SaveV2", "MergeV2Checkpoints", "PrintV2"),
    }
)
_TRAINING = re.compile(r"(^|/)(gradients|save|Initializer|report_uninitialized_variables)(_\d+)?/")
_INNER = re.compile(r"(^|/)(cond|while)(_\d+)?/")
_SCORERS = ("ArgMax", "Softmax", "SparseSoftmaxCrossEntropyWithLogits", "InTopKV2")
_NOT_RESULT_PREFIXES = ("Assign", "Apply", "ResourceApply", "ResourceScatter", "InitializeTable")


class Terminal(NamedTuple):
    """An input or output, and the tensor of the graph for each of its parts."""

    port: Port
    endpoints: tuple[Endpoint, ...]


Terminals: TypeAlias = Mapping[str, Terminal]


@dataclass(frozen=True)
class GraphFile:
    """A model file as read. `saved` is None for a GraphDef.

    If it `is_inlined`, the graph has the nodes of called functions too, and so is not the file's.
    """

    graph: Graph
    saved: SavedModel | None = None
    is_inlined: bool = False

    @property
    def assets(self) -> dict[Endpoint, Path]:
        paths = self.saved.assets if self.saved else {}
        return {parse_endpoint(name): path for name, path in paths.items()}

    @property
    def init_ops(self) -> Sequence[str]:
        """A frozen graph keeps its tables by keeping the node of `tables_initializer`."""
        frozen = [name for name in ["init_all_tables"] if name in self.graph.nodes]
        return self.saved.init_ops if self.saved else frozen


@dataclass(frozen=True)
class Selection:
    inputs: Terminals
    outputs: Terminals
    defaults: Mapping[str, Array]

    @property
    def fed(self) -> list[Endpoint]:
        return _endpoints(self.inputs)

    @property
    def fetches(self) -> list[Endpoint]:
        return _endpoints(self.outputs)


def read_source(path: Path, tags: Sequence[str] | None) -> GraphFile:
    if path.name in _SAVED_MODEL_FILES and os.path.isfile(path):
        path = path.parent
    is_saved = any(os.path.lexists(path / name) for name in _SAVED_MODEL_FILES)
    if not is_saved and (meta := find_meta_graph(path)):
        if tags is not None:
            raise OpweaveError(f"'{meta}' is a checkpoint's one graph, which needs no tags.")
        saved = read_meta_graph(meta)
        return GraphFile(saved.graph, saved)
    if os.path.isdir(path):
        saved = read_saved_model(path, tags)
        return GraphFile(saved.graph, saved)
    if path.suffix == ".index" or (os.path.exists(f"{path}.index") and not os.path.exists(path)):
        raise FormatError(f"Cannot load '{path}'. {NO_GRAPH}")
    graph = read_graphdef(path)
    if tags is not None:
        raise OpweaveError(f"'{path}' is a GraphDef, which has no tags.")
    return GraphFile(graph)


def select(
    source: GraphFile,
    signature: str | None,
    inputs: Sequence[str] | None,
    outputs: Sequence[str] | None,
) -> Selection:
    """What is not named comes from the signature, or else is what the graph makes evident."""
    graph, chosen = source.graph, choose_signature(source, signature, outputs is None)
    fed = {key: _terminal(graph, info) for key, info in chosen.inputs.items()}
    fetched = {key: _terminal(graph, info) for key, info in chosen.outputs.items()}
    if inputs is not None:
        fed = _named(graph, inputs, fed, "feed")
    if outputs is not None:
        fetched = _named(graph, outputs, fetched, "fetch")
    elif source.saved is None:
        fetched = _named(graph, _evident_outputs(graph, _endpoints(fed)), {}, "fetch")
    if inputs is None and (outputs is not None or source.saved is None):
        fed = _needed_inputs(source, fed, _endpoints(fetched))
    if inputs is not None and len(set(_endpoints(fed))) < len(_endpoints(fed)):
        raise OpweaveError(f"The inputs {quoted(inputs)} name a tensor twice.")
    return Selection(fed, fetched, {**_constant_defaults(graph, fed), **_defaults(chosen, fed)})


def _endpoints(terminals: Terminals) -> list[Endpoint]:
    return [endpoint for terminal in terminals.values() for endpoint in terminal.endpoints]


def choose_signature(source: GraphFile, name: str | None, is_needed: bool) -> Signature:
    signatures = source.saved.signatures if source.saved else {}
    if name is None:
        name = next(iter(signatures)) if len(signatures) == 1 else "serving_default"
        if name not in signatures:
            if not (is_needed and source.saved):
                return Signature("", {}, {}, {})
            if signatures:
                raise OpweaveError(f"Choose one of the signatures {quoted(signatures)}.")
    if not signatures:
        hint = _likely_ends(source.graph)
        raise OpweaveError(f"The model has no signatures. Name its outputs instead.{hint}")
    if not isinstance(name, str) or name not in signatures:
        raise OpweaveError(f"The model has no signature {name!r}.{suggest(str(name), signatures)}")
    return signatures[name]


def _likely_ends(graph: Graph) -> str:
    """Offer names from a training graph: its results, and what it gives to a loss or an argmax."""
    nodes = {name: node for name, node in graph.nodes.items() if not _TRAINING.search(name)}
    fed = [name for name, node in nodes.items() if node.op in PLACEHOLDERS]
    read = {name for node in nodes.values() for name in _sources(node)}
    scored = [node.inputs[0].node for node in nodes.values() if node.inputs and node.op in _SCORERS]
    ends = [name for name, node in nodes.items() if name not in read and _is_result(nodes, node)]
    ends = [name for name in ends if not nodes[name].op.endswith("Summary")]
    shown = [name for name in dict.fromkeys(scored + ends[::-1]) if not _INNER.search(name)][:8]
    return (
        f" Likely ones are {quoted(shown)}; `opweave inspect --nodes --fetch NAME` lists all that "
        f"lead to one. The placeholders are {quoted(fed[:8]) or 'none'}."
        if shown
        else ""
    )


def _terminal(graph: Graph, info: TensorInfo) -> Terminal:
    if isinstance(info, DenseInfo):
        endpoint = parse_endpoint(info.name)
        spec = corrected_spec(graph, endpoint, TensorSpec(as_dtype(info.dtype), info.shape))
        return Terminal(Port.dense(spec), (endpoint,))
    if isinstance(info, SparseInfo):
        spec = TensorSpec(as_dtype(info.dtype), info.shape, "sparse")
        names = [info.indices, info.values, info.dense_shape]
        parts = [
            TensorSpec(dtypes.int64, (None, None)),
            TensorSpec(spec.dtype, (None,)),
            TensorSpec(dtypes.int64, (None,)),
        ]
    elif isinstance(info, RaggedInfo):
        spec = TensorSpec(as_dtype(info.dtype), info.shape, "ragged")
        names, depth = [info.values, *info.row_splits], len(info.row_splits)
        flat_shape = None if info.shape is None else (None, *info.shape[depth + 1 :])
        splits = TensorSpec(as_dtype(info.splits_dtype), (None,))
        parts = [TensorSpec(spec.dtype, flat_shape), *[splits] * depth]
    else:
        spec = TensorSpec(None, None, "composite")
        names = [component.name for component in info.components]
        parts = [TensorSpec(as_dtype(each.dtype), each.shape) for each in info.components]
    return Terminal(Port(spec, tuple(parts)), tuple(map(parse_endpoint, names)))


def _named(graph: Graph, names: Sequence[str], keys: Terminals, verb: str) -> dict[str, Terminal]:
    """Look each name up among the signature's keys, and then among the graph's tensors."""
    endpoints = {name: parse_endpoint(name) for name in names if name not in keys}
    for name, endpoint in endpoints.items():
        if endpoint.node not in graph.nodes or endpoint.arg is not None:
            if twins := [each for each in graph.nodes if each.rpartition("#")[0] == endpoint.node]:
                raise OpweaveError(f"Several tensors are called {name!r}. Choose {quoted(twins)}.")
            hint = suggest(endpoint.node, [*keys, *(n for n in graph.nodes if n[:1] != ":")])
            raise OpweaveError(f"The graph has no tensor {name!r} to {verb}.{hint}")
    specs = declared_specs(graph, endpoints.values())
    cuts = {name: Terminal(Port.dense(specs[at]), (at,)) for name, at in endpoints.items()}
    return {name: cuts[name] if name in cuts else keys[name] for name in names}


def _needed_inputs(
    source: GraphFile, offered: Terminals, fetches: Sequence[Endpoint]
) -> dict[str, Terminal]:
    """Return those of the signature's inputs that the fetches need, and any other placeholders."""
    nodes = source.graph.nodes
    taken = {endpoint.node for endpoint in (*_endpoints(offered), *source.assets)}
    needed = ancestors(nodes, [endpoint.node for endpoint in fetches], taken)
    names = [
        f"{name}:0"
        for name, node in nodes.items()
        if node.op in PLACEHOLDERS and name in needed and name not in taken
    ]
    used = {
        key: terminal
        for key, terminal in offered.items()
        if any(endpoint.node in needed for endpoint in terminal.endpoints)
    }
    return used | _named(source.graph, names, {}, "feed")


def ancestors(nodes: Mapping[str, Node], names: Iterable[str], stops: set[str]) -> set[str]:
    """Unlike a schedule, this allows the cycles of TensorFlow 1's loops."""
    found, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in found and name in nodes:
            found.add(name)
            if name not in stops:
                pending += _sources(nodes[name])
    return found


def descendants(readers: Mapping[str, Sequence[str]], names: Iterable[str]) -> set[str]:
    found, pending = set(), list(names)
    while pending:
        for name in readers.get(pending.pop(), ()):
            if name not in found:
                found.add(name)
                pending.append(name)
    return found


def _sources(node: Node) -> list[str]:
    return [*(endpoint.node for endpoint in node.inputs), *node.controls]


def _evident_outputs(graph: Graph, fed: Sequence[Endpoint]) -> list[str]:
    """Return the results that nothing reads; if some depend on the inputs, only those."""
    nodes = graph.nodes
    readers: dict[str, list[str]] = {}
    for node in nodes.values():
        for name in _sources(node):
            readers.setdefault(name, []).append(node.name)
    pending = [endpoint.node for endpoint in fed]
    pending = pending or [name for name, node in nodes.items() if node.op in PLACEHOLDERS]
    downstream = descendants(readers, pending)
    ends = [node for name, node in nodes.items() if name not in readers and _is_result(nodes, node)]
    ends = [node for node in ends if node.name in downstream] or ends
    # Every value of a loop leaves by an Exit, its counter too.
    ends = [node for node in ends if node.op != "Exit"] or ends
    if not ends:
        raise OpweaveError("The graph has no evident outputs. Name the tensors that you want.")
    return [f"{node.name}:0" for node in ends]


def _is_result(nodes: Mapping[str, Node], node: Node) -> bool:
    if node.op == "Identity" and node.inputs and node.inputs[0].node in nodes:
        # Unread copies come with every variable, and with both sides of every condition.
        return nodes[node.inputs[0].node].op not in ("Switch", "Variable", "VariableV2")
    return node.op not in _NOT_RESULTS and not node.op.startswith(_NOT_RESULT_PREFIXES)


def _defaults(signature: Signature, fed: Terminals) -> dict[str, Array]:
    return {name: array for name, array in signature.defaults.items() if name in fed}


def _constant_defaults(graph: Graph, fed: Terminals) -> dict[str, Array]:
    defaults = {}
    for name, terminal in fed.items():
        if terminal.port.spec.kind != "dense":
            continue
        node = graph.nodes.get(terminal.endpoints[0].node)
        if node and node.op == "PlaceholderWithDefault" and node.inputs:
            default = graph.nodes.get(node.inputs[0].node)
            if default and default.op == "Const" and "value" in default.attrs:
                defaults[name] = default.attrs["value"]
    return defaults
