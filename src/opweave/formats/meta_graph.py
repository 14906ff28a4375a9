"""TensorFlow 1's training checkpoints, whose graph is in a .meta file beside them."""

import os
import re
from pathlib import Path
from typing import Any

from opweave.errors import FormatError, quoted
from opweave.formats import protos
from opweave.formats.files import read_file, read_message
from opweave.formats.graph import Graph, parse_endpoint
from opweave.formats.graphdef import decode_graph
from opweave.formats.saved_model import SavedModel, collection, decode_meta_graph
from opweave.formats.sliced_checkpoint import has_checkpoint

_LATEST = re.compile(rb'^model_checkpoint_path:\s*"(?:[^"]*[/\\])?([^"/\\\0]+)"', re.MULTILINE)


def find_meta_graph(path: Path) -> Path | None:
    """Return the .meta file that a path means: itself, that of a prefix, or a folder's latest."""
    if path.suffix == ".meta" and not os.path.isdir(path):
        return path
    if not os.path.isdir(path):
        meta = Path(re.sub(r"\.(index|data-\d+-of-\d+)$", "", str(path)) + ".meta")
        return meta if os.path.isfile(meta) and path.suffix not in (".pb", ".pbtxt") else None
    if not (metas := sorted(path.glob("[!.]*.meta"))):
        return None
    latest = Path(f"{_latest(path)}.meta")
    if latest not in metas and len(metas) > 1:
        names = quoted(meta.name for meta in metas[:8])
        raise FormatError(f"'{path}' holds several checkpoints. Load one of {names}.")
    return latest if latest in metas else metas[0]


def _latest(folder: Path) -> Path | None:
    """The file "checkpoint" names the last prefix, often as a path on its author's machine."""
    state = folder / "checkpoint"
    match = _LATEST.search(read_file(state)) if os.path.isfile(state) else None
    return folder / os.fsdecode(match[1]) if match else None


def read_meta_graph(path: Path) -> SavedModel:
    """Its values are under the same prefix, or else under the one prefix that the folder offers."""
    meta = read_message(path, protos.MetaGraphDef, lambda meta: bool(meta.graph_def.node))
    graph, indexes = decode_graph(meta.graph_def), [*path.parent.glob("[!.]*.index")]
    only = indexes[0].with_suffix("") if len(indexes) == 1 else None
    offered = filter(None, (path.with_suffix(""), _latest(path.parent), only))
    prefix = next(filter(has_checkpoint, offered), path.with_suffix(""))
    return decode_meta_graph(meta, graph, path, prefix, _assets(meta, graph, path.parent))


def _assets(meta: Any, graph: Graph, folder: Path) -> dict[str, Path]:
    """The graph has paths on its author's machine. Only a plain file beside it can stand in."""
    found = {}
    for name in collection(meta, "asset_filepaths", "node_list"):
        node = graph.nodes.get(parse_endpoint(name).node)
        value: Any = node.attrs.get("value") if node else None
        if getattr(value, "size", 0) == 1 and isinstance(value.item(), bytes):
            path = folder / os.fsdecode(re.split(rb"[/\\\0]", value.item())[-1])
            if not os.path.islink(path):
                found[name] = path
    return found
