"""Writing GraphDef files and SavedModel folders, each in one step."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import EncodeError

from opweave.dtypes import Array
from opweave.errors import OpweaveError, UnsupportedError
from opweave.formats.atomic import replacing
from opweave.formats.checkpoint_writer import write_checkpoint
from opweave.formats.files import MAX_FILE_BYTES
from opweave.formats.leftovers import COPIED, Leftovers

_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_OTHER_FORMATS = (".tflite", ".keras", ".h5", ".onnx")
# The fingerprint is that of the old content, and TensorFlow does without one.
_OWN_ENTRIES = (*_MODEL_FILES, *COPIED, "variables", "fingerprint.pb")


def is_graph_path(path: Path) -> bool:
    return path.suffix in (".pb", ".pbtxt")


def check_destination(path: Path) -> None:
    """Refuse a path at which saving would destroy something other than an older model."""
    if path.name in _MODEL_FILES:
        raise OpweaveError(f"To save a SavedModel, give its folder, '{path.parent}'.")
    if path.suffix in _OTHER_FORMATS:
        raise UnsupportedError(
            f"opweave writes SavedModels and GraphDefs, not {path.suffix} files. Only a model "
            "that was loaded from a Keras file can be written back as one."
        )
    if not os.path.exists(path):
        return
    if is_graph_path(path):
        if not path.is_file():
            raise OpweaveError(f"Cannot write a GraphDef to '{path}': it is not a regular file.")
    elif not path.is_dir():
        raise OpweaveError(
            f"'{path}' is a file, but a SavedModel is a folder. "
            "For a frozen graph, give a name that ends in .pb or .pbtxt."
        )
    elif not any(os.path.isfile(path / name) for name in _MODEL_FILES) and any(path.glob("*")):
        raise OpweaveError(f"'{path}' is neither a SavedModel nor empty, so it is left as it is.")


def write_graphdef(path: Path, graph: Any) -> None:
    is_text = path.suffix == ".pbtxt"
    data = text_format.MessageToString(graph).encode() if is_text else _serialized(graph)
    with replacing(path) as new:
        new.write_bytes(_within_limit(data))


def write_saved_model(
    folder: Path, model: Any, tensors: Mapping[str, Array], leftovers: Leftovers | None = None
) -> None:
    """Replace the model in a folder. Whatever else the folder holds stays."""
    with replacing(folder) as new:
        (new / "variables").mkdir(parents=True)
        (new / "saved_model.pb").write_bytes(_within_limit(_serialized(model)))
        if tensors:
            write_checkpoint(new / "variables" / "variables", tensors)
        if leftovers:
            leftovers.write_files(new)
        if folder.is_dir():
            top = os.fspath(folder)
            shutil.copytree(
                top,
                new,
                symlinks=True,
                ignore=lambda parent, _: _OWN_ENTRIES if parent == top else (),
                copy_function=_link_or_copy,
                dirs_exist_ok=True,
            )


def _link_or_copy(source: str, target: str) -> None:
    """A link keeps a file that is still being written, but not all file systems have links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def _serialized(message: Any) -> bytes:
    try:
        return message.SerializeToString(deterministic=True)
    except (EncodeError, ValueError):
        raise _too_large() from None


def _within_limit(data: bytes) -> bytes:
    if len(data) >= MAX_FILE_BYTES:
        raise _too_large()
    return data


def _too_large() -> UnsupportedError:
    return UnsupportedError(
        f"A graph's file is limited to {MAX_FILE_BYTES >> 30} GiB. "
        "Hold the weights in variables, and save a SavedModel."
    )
