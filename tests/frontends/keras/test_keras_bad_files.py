"""A Keras file that is damaged, incomplete or beyond a limit is refused, with the cause."""

import contextlib
import json
import zipfile

import h5py
import numpy as np
import pytest
from frontends.keras.support import edited, model_file

import opweave as ow

KERNEL = "model_weights/head/head/kernel:0"


def replacing_kernel(make):
    def change(file, layers):
        del file[KERNEL]
        make(file)

    return change


def setting(layer, **options):
    return lambda file, layers: layers[layer]["config"].update(options)


def reading(layer, source):
    return lambda file, layers: layers[layer].update(inbound_nodes=[[[source, 0, 0, {}]]])


def virtual(file):
    layout = h5py.VirtualLayout((4, 3), "f")
    layout[...] = h5py.VirtualSource("other.h5", "x", (4, 3))
    file.create_virtual_dataset(KERNEL, layout)


def huge(file):
    file.create_dataset(KERNEL, (2**20, 2**20), "f", chunks=(8, 8))[0, 0] = 1


def with_plug_in(file):
    options = {"compression": 32015, "allow_unknown_filter": True}
    file.create_dataset(KERNEL, (4, 3), "f", **options)


EDITS = {
    "an external link": replacing_kernel(
        lambda file: file.update({KERNEL: h5py.ExternalLink("other.h5", "x")})
    ),
    "a soft link": replacing_kernel(lambda file: file.update({KERNEL: h5py.SoftLink(KERNEL)})),
    "has external storage": replacing_kernel(
        lambda file: file.create_dataset(KERNEL, (4, 3), "f", external=[("other.bin", 0, 48)])
    ),
    "external storage, which": replacing_kernel(virtual),
    "beyond the limit": replacing_kernel(huge),
    "but no data": replacing_kernel(lambda file: file.create_dataset(KERNEL, (4, 3), "f")),
    "plug-in for filter 32015": replacing_kernel(with_plug_in),
    "does not hold it": replacing_kernel(lambda file: None),
    "holds text": replacing_kernel(lambda file: file.update({KERNEL: np.array([b"a"])})),
    "groups form a cycle": lambda file, layers: file.update({"again": file}),
    "graph has a cycle": reading("pool", "head"),
    "layer 'nowhere'": reading("pool", "nowhere"),
    "config is damaged": lambda file, layers: layers["head"].update(config=7),
    "(?s)does not fit the config.*'head'": setting("head", units=5),
    "has 1 weights, but the file holds 2": setting("head", use_bias=False),
    "'head': lora_rank=4 is not implemented": setting("head", lora_rank=4),
    "'pool': data_format='sideways' is not": setting("pool", data_format="sideways"),
    "quantised layers": setting("head", dtype="int8_from_float32"),
    "type 'float7'": setting("head", dtype="float7"),
    "not the shape of an input": setting("x0", batch_input_shape=[None, -6, 6, 2]),
    "other layers frozen": lambda file, layers: layers["base"]["config"]["layers"][1][
        "config"
    ].update(trainable=True),
}


@pytest.mark.parametrize("message", EDITS)
def test_an_edited_file(cases, tmp_path, message):
    path = edited(model_file(cases, "classifier-2.h5"), tmp_path, EDITS[message])
    with pytest.raises(ow.OpweaveError, match=message):
        ow.load(path)


@pytest.mark.parametrize("name", ["classifier-2.h5", "classifier-3.keras"])
@pytest.mark.parametrize("share", [0.001, 0.3, 0.999])
def test_a_cut_file(cases, tmp_path, name, share):
    data = model_file(cases, name).read_bytes()
    (path := tmp_path / name).write_bytes(data[: int(len(data) * share)])
    with pytest.raises(ow.FormatError, match="cut short"):
        ow.load(path)


def test_a_zeroed_heap_does_not_hang(cases, tmp_path):
    data = bytearray(model_file(cases, "classifier-2.h5").read_bytes())
    start = data.index(b"GCOL") + 16
    data[start : start + 512] = bytes(512)
    (path := tmp_path / "model.h5").write_bytes(data)
    with pytest.raises(ow.FormatError, match="damaged"):
        ow.load(path)


def test_a_damaged_type_does_not_crash(cases, tmp_path):
    data = bytearray(model_file(cases, "classifier-2.h5").read_bytes())
    data[data.index(b"\x19\x01", data.index(b"model_config")) + 1] = 0x0D
    (path := tmp_path / "model.h5").write_bytes(data)
    with pytest.raises(ow.FormatError, match="damaged"):
        ow.load(path)


def test_a_changed_byte_in_an_archive(cases, tmp_path):
    data = bytearray(model_file(cases, "classifier-3.keras").read_bytes())
    data[len(data) // 2] ^= 1
    (path := tmp_path / "model.keras").write_bytes(data)
    with pytest.raises(ow.FormatError, match="CRC"):
        ow.load(path)


def test_a_zip_bomb(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.keras", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as z:
        z.writestr("config.json", bytes(80 << 20))
    with pytest.raises(ow.FormatError, match="unpacks to 83,886,080 bytes"):
        ow.load(tmp_path / "model.keras")


@pytest.mark.parametrize("part", ["classifier-2.h5/parts.h5", "classifier-3.h5/parts.weights.h5"])
def test_weights_alone(cases, part):
    with pytest.raises(ow.FormatError, match=r"only weights.*architecture is missing"):
        ow.load(cases / part)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("model.h5", b"", "empty"),
        ("model.keras", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.hdf5", b"<!DOCTYPE html>", "web page"),
        ("model.json", b'{"class_name": "Seq', "not valid JSON"),
        ("model.json", b"[" * 100_000, "nests too deeply"),
    ],
)
def test_another_kind_of_file(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ow.FormatError, match=message):
        ow.load(tmp_path / name)


@pytest.mark.parametrize(("depth", "message"), [(30, "over 100,000 times"), (70, "nest more than")])
def test_nested_models_cannot_ask_for_endless_work(cases, tmp_path, depth, message):
    entry = {"class_name": "Activation", "config": {"name": "inner"}}
    for _ in range(depth):
        start = {"class_name": "InputLayer", "config": {"name": "x"}}
        twice = entry | {"inbound_nodes": [[["x", 0, 0]], [["inner", 0, 0]]]}
        ports = {"input_layers": [["x", 0, 0]], "output_layers": [["inner", 1, 0]]}
        entry = {
            "class_name": "Model",
            "config": {"name": "inner", "layers": [start, twice]} | ports,
        }
    (tmp_path / "model.json").write_text(json.dumps(entry))
    with pytest.raises(ow.OpweaveError, match=message):
        ow.load(tmp_path / "model.json", weights=model_file(cases, "classifier-2.h5"))


@pytest.mark.parametrize("name", ["recurrent-2.h5", "classifier-3.h5"])
def test_any_value_in_the_config_gives_a_model_or_an_opweave_error(cases, tmp_path, name):
    rng, refusals = np.random.default_rng(0), 0

    def change(file, layers):
        nest = list(layers.values())
        nest = nest[rng.integers(len(nest))]
        while True:
            keys = list(nest) if isinstance(nest, dict) else range(len(nest))
            key = keys[rng.integers(len(keys))]
            if not (isinstance(nest[key], dict | list) and nest[key] and rng.random() < 0.9):
                nest[key] = [None, -1, 0, 2**40, "x", [], [[]], {}, 1.5, True][rng.integers(10)]
                return

    for _ in range(15):
        refusals += 1
        with contextlib.suppress(ow.OpweaveError):
            ow.load(edited(model_file(cases, name), tmp_path, change))
            refusals -= 1
    assert 0 < refusals < 15
