import shutil

import numpy as np
import pytest
from formats.support import FIXTURES, INDEX, NUMERIC_TYPES, STRINGS, block, table

from opweave.errors import FormatError
from opweave.formats import protos
from opweave.formats.checkpoint import Checkpoint
from opweave.formats.table import read_table

EXPECTED = {
    **{name: np.arange(6).reshape(2, 3).astype(name) for name in NUMERIC_TYPES},
    "string": np.array(STRINGS, object),
    "scalar": np.array(2.5, np.float32),
    "empty": np.zeros((0, 3), np.float32),
    "grid": np.arange(12, dtype=np.float32).reshape(3, 4),
    "line": (np.arange(8200) % 251).astype(np.uint8),
    "words": np.array([b"a", b"bc", b"def"], object),
}
FIRST_SHARD = "all.data-00000-of-00002"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "checkpoint", tmp_path / "checkpoint")


def entry_of(key):
    return protos.BundleEntryProto.FromString(read_table(INDEX)[key])


def with_entry(folder, key, message):
    entries = read_table(INDEX) | {key: message.SerializeToString()}
    (folder / "all.index").write_bytes(table(block(entries.items())))
    return Checkpoint(folder / "all")


def test_keys():
    checkpoint = Checkpoint(FIXTURES / "checkpoint" / "all")
    assert checkpoint.keys() == sorted(EXPECTED)
    with pytest.raises(FormatError, match="nearest names are 'grid'"):
        checkpoint.read("gird")


@pytest.mark.parametrize("key", EXPECTED)
def test_values(key):
    array = Checkpoint(FIXTURES / "checkpoint" / "all").read(key)
    np.testing.assert_array_equal(array, EXPECTED[key], strict=True)
    assert not array.flags.writeable


def test_an_index_of_several_blocks():
    entries = list(read_table(INDEX).items())
    assert read_table(table(block(entries[:5]), block(entries[5:]))) == dict(entries)


def test_arrays_outlive_their_file(folder):
    checkpoint = Checkpoint(folder / "all")
    array = checkpoint.read("float32")
    (folder / FIRST_SHARD).write_bytes(b"")
    np.testing.assert_array_equal(array, EXPECTED["float32"])
    with pytest.raises(FormatError, match="cut short at 0 bytes"):
        checkpoint.read("float32")
    (folder / FIRST_SHARD).write_text("version https://git-lfs.github.com/spec/v1\n" + "0" * 999)
    with pytest.raises(FormatError, match="Git LFS"):
        checkpoint.read("float32")
    (folder / FIRST_SHARD).unlink()
    with pytest.raises(FormatError, match=FIRST_SHARD):
        checkpoint.read("float32")


@pytest.mark.parametrize("key", ["float32", "string"])
def test_any_changed_byte_of_data_is_noticed(folder, key):
    checkpoint = Checkpoint(folder / "all")
    entry = entry_of(key.encode())
    sound = (folder / FIRST_SHARD).read_bytes()
    for position in range(entry.offset, entry.offset + entry.size):
        data = bytearray(sound)
        data[position] ^= 1
        (folder / FIRST_SHARD).write_bytes(data)
        with pytest.raises(FormatError, match=key):
            checkpoint.read(key)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (INDEX[:-1], "cut short"),
        (INDEX[:20] + b"?" + INDEX[21:], "fails its checksum"),
        (table(block([]), compression=1), "compressed"),
        (table(block([(b"a", b"")])), "no header"),
        (table(b"\0\x7f\0" + b"k" * 127 + b"\x7f\x7f\0" + bytes(4)), "are left"),
        (table(b"\5\0\0" + bytes(4)), "borrows too much"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    ],
    ids=lambda value: value if isinstance(value, str) else "index",
)
def test_refused_indexes(folder, data, message):
    (folder / "all.index").write_bytes(data)
    with pytest.raises(FormatError, match=message):
        Checkpoint(folder / "all")


def test_big_endian(folder):
    checkpoint = with_entry(folder, b"", protos.BundleHeaderProto(num_shards=2, endianness="BIG"))
    for key in ("int16", "grid", "complex64"):
        np.testing.assert_array_equal(checkpoint.read(key), EXPECTED[key].byteswap(), strict=True)


@pytest.mark.parametrize("key", ["uint8", "string", "line"])
def test_a_huge_tensor_is_refused_before_it_is_allocated(folder, key):
    entry = entry_of(key.encode())
    entry.shape.dim[0].size = 2**50
    entry.size = 3 * 2**50
    with pytest.raises(FormatError, match="short"):
        with_entry(folder, key.encode(), entry).read(key)


def test_slices_must_cover_the_tensor_once(folder):
    entry = entry_of(b"grid")
    entry.slices[1].CopyFrom(entry.slices[0])
    with pytest.raises(FormatError, match="overlap"):
        with_entry(folder, b"grid", entry).read("grid")
    del entry.slices[1]
    with pytest.raises(FormatError, match="gap"):
        with_entry(folder, b"grid", entry).read("grid")
