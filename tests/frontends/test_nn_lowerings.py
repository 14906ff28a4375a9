"""What recorded cases cannot hold: layouts that TensorFlow's CPU refuses, state, and limits."""

import io
import struct
import sys
import zlib

import numpy as np
import pytest
from PIL import Image

import opweave as ow
import opweave.frontends.tensorflow.lowerings
from opweave import operations as ops
from opweave.core.variable import Variable
from opweave.frontends.graph.registry import REGISTRY


def run(op, *inputs, **attrs):
    tensors = [x if isinstance(x, Variable) else ops.asarray(x) for x in inputs]
    return np.asarray(REGISTRY[op](tensors, attrs, None))


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative", "MaxPool"])
def test_channels_first(op):
    random = np.random.default_rng(0)
    x = random.normal(size=(2, 6, 7, 3))
    rest = [] if op == "MaxPool" else [random.normal(size=(2, 3, 3, 2))]
    last = {"strides": (1, 2, 1, 1), "ksize": (1, 2, 3, 1)}
    first = {"strides": (1, 1, 2, 1), "ksize": (1, 1, 2, 3), "data_format": b"NCHW"}
    last["explicit_paddings"] = 0, 0, 1, 0, 2, 1, 0, 0
    first["explicit_paddings"] = 0, 0, 0, 0, 1, 0, 2, 1
    want = run(op, x, *rest, padding=b"EXPLICIT", **last)
    got = run(op, np.moveaxis(x, 3, 1), *rest, padding=b"EXPLICIT", **first)
    np.testing.assert_allclose(np.moveaxis(got, 1, 3), want)


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize("seed", [0, 5])
def test_each_call_draws_anew(seed, backend, tmp_path):
    path = tmp_path / "graph.pbtxt"
    path.write_text(f"""
        node {{ name: "shape" op: "Const" attr {{ key: "value" value {{ tensor {{
            dtype: DT_INT32 tensor_shape {{ dim {{ size: 1 }} }} int_val: 8 }} }} }} }}
        node {{ name: "y" op: "RandomUniform" input: "shape"
            attr {{ key: "dtype" value {{ type: DT_FLOAT }} }}
            attr {{ key: "seed" value {{ i: {seed} }} }} }}
    """)
    model = ow.load(path, outputs=["y:0"], backend=backend)
    draws = [np.asarray(model()["y:0"]).tobytes() for _ in range(3)]
    assert len(set(draws)) == 3
    model.reset()
    assert (np.asarray(model()["y:0"]).tobytes() == draws[0]) == bool(seed)


def test_a_generator_skips_with_a_carry():
    state = Variable(np.array([-256, 7, 9]))
    assert run("RngReadAndSkip", state, np.int32(1), np.uint64(3)).tolist() == [-256, 7, 9]
    assert state.numpy().tolist() == [512, 8, 9]


def png_claiming(side):
    buffer = io.BytesIO()
    Image.new("L", (1, 1)).save(buffer, "PNG")
    data = bytearray(buffer.getvalue())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [10_000, 1_000_000])
def test_a_decompression_bomb_is_refused(side):
    with pytest.raises(ow.OpweaveError, match=r"more than \d+ pixels"):
        run("DecodePng", png_claiming(side))


def test_without_pillow_the_error_names_the_extra(monkeypatch):
    data = png_claiming(1)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(ow.UnsupportedError, match=r"opweave\[image\]"):
        run("DecodePng", data)
