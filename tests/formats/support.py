"""What the tests of the readers share with scripts/checks/fuzz_formats.py."""

import contextlib
import io
import struct
import zipfile
from pathlib import Path

import google_crc32c
import numpy as np

import opweave as ow
from opweave.errors import OpweaveError
from opweave.formats.checkpoint import Checkpoint
from opweave.formats.graphdef import read_graphdef
from opweave.formats.saved_model import read_saved_model
from opweave.formats.table import mask_crc, read_table

FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"
TFLITE = FIXTURES.parent / "tflite.zip"
NUMERIC_TYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
]
STRINGS = [[b"", b"a\0"], [b"\xff\xfe", b"x" * 200]]
INDEX = (FIXTURES / "checkpoint" / "all.index").read_bytes()


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def block(entries):
    """Lay out keys and values as a block of a checkpoint's index, sharing no prefixes."""
    rows = [b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in entries]
    return b"".join(rows) + struct.pack("<II", 0, 1)


def table(*blocks, compression=0):
    """Lay out blocks as an index file with valid checksums."""
    data = bytearray()

    def append(content):
        pointer = varint(len(data)) + varint(len(content))
        content += bytes([compression])
        data.extend(content + struct.pack("<I", mask_crc(google_crc32c.value(content))))
        return pointer

    pointers = [(b"", append(content)) for content in blocks]
    footer = append(block([])) + append(block(pointers))
    return bytes(data) + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def decode_everything(graph):
    """Force all that is decoded lazily, carrying on past the parts that are refused."""
    nodes = list(graph.nodes.values())
    for name in graph.functions:
        with contextlib.suppress(OpweaveError):
            nodes.extend(graph.functions[name].nodes.values())
    for node in nodes:
        with contextlib.suppress(OpweaveError):
            dict(node.attrs)


def try_graphdef(folder, data):
    (folder / "graph.pb").write_bytes(data)
    decode_everything(read_graphdef(folder / "graph.pb"))


def try_saved_model(folder, data):
    (folder / "saved_model.pb").write_bytes(data)
    decode_everything(read_saved_model(folder).graph)


def try_checkpoint(folder, data):
    (folder / "all.index").write_bytes(data)
    checkpoint = Checkpoint(folder / "all")
    keys = checkpoint.keys()
    for key in keys:
        with contextlib.suppress(OpweaveError):
            checkpoint.read(key)


def try_entries(folder, data):
    """Seal the block with a valid checksum, so that damage reaches the code behind that check."""
    try_checkpoint(folder, table(data))


def tflite(name):
    with zipfile.ZipFile(TFLITE) as archive:
        return archive.read(f"{name}.tflite")


def tflite_file(folder, name):
    (folder / "model.tflite").write_bytes(tflite(name))
    return folder / "model.tflite"


def tflite_calls(name):
    """Return the inputs and LiteRT's outputs of consecutive calls."""
    with zipfile.ZipFile(TFLITE) as archive:
        arrays = dict(np.load(io.BytesIO(archive.read(f"{name}.npz"))))

    def group(prefix, call):
        return {k.removeprefix(prefix): a[call] for k, a in arrays.items() if k.startswith(prefix)}

    calls = range(len(next(iter(arrays.values()))))
    return [(group("in/", call), group("out/", call)) for call in calls]


def try_tflite(folder, data):
    """Load the model and trace it, so that damage reaches the lowerings too."""
    (folder / "model.tflite").write_bytes(data)
    ow.load(folder / "model.tflite").instance.trace_declared()


def _contents(*names):
    return [(FIXTURES / name).read_bytes() for name in names]


TFLITE_SEEDS = [
    *("conv.int8", "softmax.int16", "streaming.int8", "lstm_extras.int8", "detection.uint8"),
    *("sparse.float", "branches.float", "table.float", "outside.float", "flex"),
]
# Sound inputs, and a function that reads an input in a copy of the checkpoint fixture's folder.
TARGETS = {
    "graphdef": (_contents("graph.pb"), try_graphdef),
    "graphdef_text": (_contents("graph.pbtxt"), try_graphdef),
    "saved_model": (_contents("v1/saved_model.pb", "v2/saved_model.pb"), try_saved_model),
    "saved_model_text": (_contents("v1_text/saved_model.pbtxt"), try_saved_model),
    "checkpoint": ([INDEX], try_checkpoint),
    "entries": ([block(read_table(INDEX).items())], try_entries),
    "tflite": (list(map(tflite, TFLITE_SEEDS)), try_tflite),
}
