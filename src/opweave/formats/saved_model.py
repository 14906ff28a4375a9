"""SavedModel folders: the graph, and what is needed to restore, initialise and call it."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opweave.errors import FormatError
from opweave.formats import protos
from opweave.formats.files import parse_binary, read_message
from opweave.formats.graph import FunctionRef, Graph, parse_endpoint
from opweave.formats.graphdef import decode_graph
from opweave.formats.signatures import Signature, decode_signature

_INIT_SIGNATURE = "__saved_model_init_op"
_TRAIN_SIGNATURE = "__saved_model_train_op"
_MODEL_SUFFIXES = (".pb", ".tflite", ".keras", ".h5")
NO_GRAPH = (
    "A checkpoint without a .meta file holds values but no graph. "
    "Build the model in TensorFlow, restore it, and export it with tf.saved_model.save."
)


@dataclass(frozen=True, slots=True)
class Saver:
    """To restore the variables, feed the checkpoint's prefix to one tensor and run one node."""

    filename_tensor: str
    restore_op: str


@dataclass(frozen=True, slots=True)
class SavedModel:
    """One meta graph of a SavedModel, or that of a checkpoint."""

    graph: Graph
    tags: frozenset[str]
    signatures: Mapping[str, Signature]
    # The nodes to run once, after the variables are restored and with the assets fed.
    init_ops: tuple[str, ...]
    saver: Saver | None
    # The prefix for `Checkpoint`. A model without variables may have no such files.
    checkpoint: Path
    # The file to feed, by the name of the tensor that stands for it. It may be missing.
    assets: Mapping[str, Path]
    # The names of the variables' nodes in `graph`. In a TensorFlow 2 export, a variable
    # that no signature uses is left out.
    trainable: frozenset[str]
    path: Path
    meta: Any = field(compare=False, repr=False)
    # For saving a SavedModel again: its message, the graph's index there, and the assets by name.
    message: Any = field(default=None, compare=False, repr=False)
    meta_index: int = 0
    asset_files: Mapping[str, Path] = field(default_factory=dict)


def read_saved_model(
    folder: str | os.PathLike[str], tags: str | Iterable[str] | None = None
) -> SavedModel:
    """Read the meta graph with exactly these tags; by default the only one, or else "serve"."""
    path = _find_model_file(Path(folder))
    proto = read_message(path, protos.SavedModel, _has_graph)
    meta = _choose_meta_graph(proto.meta_graphs, tags, path)
    files = {asset.filename: _asset_path(path, asset.filename) for asset in _assets(meta)}
    assets = {asset.tensor_info.name: files[asset.filename] for asset in _assets(meta)}
    checkpoint = path.parent / "variables" / "variables"
    return replace(
        decode_meta_graph(meta, decode_graph(meta.graph_def), path, checkpoint, assets),
        message=proto,
        meta_index=[each is meta for each in proto.meta_graphs].index(True),
        asset_files=files,
    )


def decode_meta_graph(
    meta: Any, graph: Graph, path: Path, checkpoint: Path, assets: Mapping[str, Path]
) -> SavedModel:
    names = sorted(set(meta.signature_def) - {_INIT_SIGNATURE, _TRAIN_SIGNATURE})
    return SavedModel(
        graph=graph,
        tags=frozenset(meta.meta_info_def.tags),
        signatures={name: decode_signature(meta.signature_def[name]) for name in names},
        init_ops=tuple(parse_endpoint(name).node for name in _init_ops(meta)),
        saver=_saver(meta.saver_def),
        checkpoint=checkpoint,
        assets=assets,
        trainable=frozenset(_trainable(meta, graph)),
        path=path,
        meta=meta,
    )


def _find_model_file(folder: Path) -> Path:
    if not os.path.isdir(folder):
        problem = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise FormatError(f"Cannot read '{folder}' as a SavedModel: it {problem}.")
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if os.path.lexists(folder / name):
            return folder / name
    advice = ""
    if inner := max(folder.glob("*/saved_model.pb*"), default=None):
        advice = f" There is one in '{inner.parent}'."
    elif file := min((x for x in folder.glob("*.*") if x.suffix in _MODEL_SUFFIXES), default=None):
        advice = f" If '{file}' is the model, load that."
    elif any(folder.glob("*.index")):
        advice = f" {NO_GRAPH}"
    raise FormatError(f"'{folder}' is not a SavedModel: it has no saved_model.pb.{advice}")


def _has_graph(proto: Any) -> bool:
    return any(meta.graph_def.node for meta in proto.meta_graphs)


def _choose_meta_graph(metas: Any, tags: str | Iterable[str] | None, path: Path) -> Any:
    if tags is None:
        if len(metas) == 1:
            return metas[0]
        # A TF Hub module's graph for inference has no tags.
        offered = [set(meta.meta_info_def.tags) for meta in metas]
        tags = () if set() in offered and {"serve"} not in offered else "serve"
    wanted = {tags} if isinstance(tags, str) else set(tags)
    for meta in metas:
        if set(meta.meta_info_def.tags) == wanted:
            return meta
    choices = ", ".join(str(sorted(meta.meta_info_def.tags)) for meta in metas)
    raise FormatError(
        f"'{path}' has no graph with the tags {sorted(wanted)}. The choices are {choices}."
    )


def collection(meta: Any, name: str, kind: str) -> Any:
    collection = meta.collection_def.get(name)
    return () if collection is None else getattr(collection, kind).value


def _init_ops(meta: Any) -> Iterable[str]:
    # TensorFlow's loader tries the three conventions in this order.
    if _INIT_SIGNATURE in meta.signature_def:
        names = [info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
    else:
        names = collection(meta, "saved_model_main_op", "node_list")
        names = names or collection(meta, "legacy_init_op", "node_list")
    if len(names) > 1:
        raise FormatError(f"The SavedModel names {len(names)} init ops; it may have one.")
    # Without one, `tf.saved_model.load` initialises the local variables and the tables.
    local = [each.initializer_name for each in collected_variables(meta, "local_variables")]
    return names or [*filter(None, local), *collection(meta, "table_initializer", "node_list")]


def _saver(proto: Any) -> Saver | None:
    if not proto.restore_op_name:
        return None
    return Saver(proto.filename_tensor_name, parse_endpoint(proto.restore_op_name).node)


def _assets(meta: Any) -> Iterable[Any]:
    packed = collection(meta, "saved_model_assets", "any_list")
    return meta.asset_file_def or [parse_binary(one.value, protos.AssetFileDef) for one in packed]


def _asset_path(model_file: Path, filename: str) -> Path:
    """Return the real path of an asset, which must not be some other file of the user's.

    Caches build a model's folder out of links, so a link may lead out of it, but only to where
    saved_model.pb itself really is: to the assets folder there (Bazel), or, if that index is a
    store named "blobs", to another file in the store (Hugging Face).
    """
    name = Path(filename)
    if not name.parts or name.anchor or ".." in name.parts or "\0" in filename:
        raise FormatError(f"The asset {filename!r} is not a path inside the assets folder.")
    folder = Path(os.path.realpath(model_file.parent))
    origin = Path(os.path.realpath(model_file)).parent
    try:
        # Unless it is strict, realpath gives up at a loop and leaves later links unresolved.
        path = Path(os.path.realpath(folder / "assets" / name, strict=True))
    except FileNotFoundError:  # As in TensorFlow, that matters only to an op that reads it.
        return folder / "assets" / name
    except OSError as error:
        raise FormatError(f"Cannot follow the asset {filename!r}: {error.strerror}.") from None
    in_store = origin != folder and origin.name == "blobs" and path.parent == origin
    if not (path.is_relative_to(folder) or path.is_relative_to(origin / "assets") or in_store):
        raise FormatError(
            f"The asset {filename!r} is a link that leads out of the model. "
            f"Copy the file into '{model_file.parent / 'assets'}' if you trust it."
        )
    return path


def collected_variables(meta: Any, name: str) -> Iterator[Any]:
    """Yield VariableDefs. TensorFlow 1 at first listed variables by name, and later as those."""
    for each in collection(meta, name, "node_list"):
        yield protos.VariableDef(variable_name=each)
    for data in collection(meta, name, "bytes_list"):
        yield parse_binary(data, protos.VariableDef)


def captured_objects(meta: Any, graph: Graph) -> Iterator[tuple[str, int]]:
    """Yield nodes' names with the numbers of TensorFlow 2's objects, whose names are not unique.

    A function's captured objects are the last inputs of a call to it, and that pairs them up.
    """
    functions = meta.object_graph_def.concrete_functions
    for node in graph.nodes.values():
        callee = node.attrs.get("f") if node.op == "StatefulPartitionedCall" else None
        if isinstance(callee, FunctionRef) and callee.name in functions:
            captures = functions[callee.name].bound_inputs
            for source, number in zip(reversed(node.inputs), reversed(captures), strict=False):
                yield source.node, number


def _trainable(meta: Any, graph: Graph) -> Iterator[str]:
    for variable in collected_variables(meta, "trainable_variables"):
        yield parse_endpoint(variable.variable_name).node
    objects = meta.object_graph_def.nodes
    trainable = {number for number, one in enumerate(objects) if one.variable.trainable}
    yield from (name for name, number in captured_objects(meta, graph) if number in trainable)
