"""Photos and sounds in `run` and `batch`, and class names."""

import io
import json
import wave
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from formats.support import tflite_calls, tflite_file
from PIL import Image

import opweave as ow
from opweave import cli
from opweave.media.inputs import Preparation, as_input
from opweave.media.labels import Labels

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


def png(pixels, **options):
    Image.fromarray(np.asarray(pixels)).save(buffer := io.BytesIO(), "PNG", **options)
    return buffer.getvalue()


def wav(samples, rate):
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return buffer.getvalue()


def fitted(data, dtype, shape, *how, **steps):
    return as_input(Path("x"), data, ow.TensorSpec(dtype, shape, **steps), Preparation(*how))[0]


@pytest.mark.parametrize(
    ("dtype", "scaling", "steps", "expected"),
    [
        ("float32", None, {}, [1, 0.2, 0]),
        ("float32", "-1..1", {}, [1, -0.6, -1]),
        ("float32", "0..255", {}, [255, 51, 0]),
        ("float32", "torch", {}, [0.515 / 0.229, -0.256 / 0.224, -0.406 / 0.225]),
        ("float32", "caffe", {}, [-103.939, 51 - 116.779, 255 - 123.68]),
        ("uint8", None, {"scale": 0.5, "zero_point": 128}, [255, 51, 0]),
        ("int8", None, {"scale": 0.5, "zero_point": 0}, [127, -77, -128]),
        ("int8", "0..1", {"scale": 0.005, "zero_point": -10}, [127, 30, -10]),
    ],
)
def test_scalings(dtype, scaling, steps, expected):
    data = png(np.full((5, 7, 3), (255, 51, 0), np.uint8))
    found = fitted(data, dtype, (None, 2, 4, 3), scaling, **steps)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, np.broadcast_to(expected, (1, 2, 4, 3)), rtol=1e-5)


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ((None, None, None, 3), (1, 6, 2, 3)),
        ((1, 3, 5, 8), (1, 3, 5, 8)),
        ((5, 8, 4), (5, 8, 4)),
        ((None, 28, 28), (1, 28, 28)),
        ((5, 8), (5, 8)),
    ],
)
def test_layouts(declared, expected):
    assert fitted(png(np.zeros((6, 2, 3), np.uint8)), "float32", declared).shape == expected


def test_exif_rotation_and_16_bits():
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown turned clockwise.
    data = png(np.uint16([[1, 2, 3], [4, 5, 6]]) << 8, exif=exif)
    found = fitted(data, "uint8", (1, None, None, 1))
    assert found[0, ..., 0].tolist() == [[4, 1], [5, 2], [6, 3]]


def test_sounds_are_mixed_resampled_and_padded():
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate)

    data = wav(np.stack([tone(48000) * 2**14, tone(48000) * 0], 1), 48000)
    (found,) = fitted(data, "float32", (None, 2000))
    np.testing.assert_allclose(found[100:1500], tone(16000)[100:1500] / 4, atol=1e-3)
    assert not found[1600:].any()
    plain = wav(np.array([[-32768], [5], [32767]]), 8000)
    assert fitted(plain, "int16", (None,), None, 8000).tolist() == [-32768, 5, 32767]


def test_a_model_that_decodes_gets_the_bytes():
    assert (
        fitted(b"BM\0", ow.string, ()).item() == fitted(b"BM\0", ow.string, (None,))[0] == b"BM\0"
    )


@pytest.mark.parametrize(
    ("data", "shape", "words"),
    [
        (png(np.eye(50, dtype=np.uint8))[:60], (1, 8, 8, 3), "damaged"),
        (b"text", (1, 8, 8, 3), "not an image"),
        (png(np.eye(2, dtype=np.uint8)), (None, 784), "shape of one"),
        (wav(np.ones((9, 1)), 8000), (None, 49, 10), "row of samples"),
        (wav(np.ones((9, 1)), 8000)[:20], (None,), "WAV"),
        (wav(np.ones((9, 1)), 1), (None,), "rate below"),
    ],
    ids=range(6),
)
def test_what_does_not_fit_is_refused(data, shape, words):
    with pytest.raises(ow.OpweaveError, match=words):
        fitted(data, "float32", shape)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """In a folder with photos of one colour each, and a model that scores the colours."""
    monkeypatch.chdir(tmp_path)
    ow.save(lambda x: ow.mean(x, axis=(1, 2)), "model", ow.TensorSpec("float32", (None, 4, 4, 3)))
    Path("photos").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (9, 6), colour).save(f"photos/{name}.{'JPG' if name == 'red' else 'png'}")
    Path("labels.txt").write_bytes(b"red\r\ngreen\r\nblue\r\n")

    def command(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            cli.main(["run", "model", *arguments, "--backend", "numpy"])
        printed = capsys.readouterr()
        assert stopped.value.code == status, printed.err
        return printed

    return command


def test_run_labels_a_photo_or_a_folder(run):
    out, err = run("photos/green.png", "--labels", "labels.txt", "--top", "2")
    assert out == "green (1.000), red (0.000)\n" and "4x4 RGB" in err and "0..1" in err
    Path("photos/cut.jpg").write_bytes(b"\xff\xd8\xff")
    out, err = run("photos", "--labels", "labels.txt", "--json", status=1)
    rows = list(map(json.loads, out.splitlines()))
    assert [Path(x["file"]).stem for x in rows] == [x["classes"][0]["label"] for x in rows]
    assert len(rows) == 3 and "cut.jpg" in err and "1 of 4" in err


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"0": ["n1", "r"], "1": ["n2", "g"], "2": ["n3", "b, ish"]}'),
        ("a.csv", 'index,name\n0,r\n1,g\n2,"b, ish"\n'),
    ],
)
def test_label_files(run, name, text):
    Path(name).write_text(text)
    assert run("photos/blue.png", "--labels", name, "--top", "1").out == "b, ish (1.000)\n"


def test_quantised_scores_are_ranked_as_floats(tmp_path):
    model = ow.load(tflite_file(tmp_path, "vision.int8"))
    ((name, spec),), (_, outputs) = model.outputs.items(), tflite_calls("vision.int8")[0]
    ((best,),) = Labels(None, 1).rank(model, outputs, is_one=True)
    scores = (outputs[name].astype(float) - spec.zero_point) * spec.scale
    assert best == (str(scores.argmax()), scores.max())


def test_labels_must_be_as_many_as_the_classes(run):
    Path("labels.txt").write_text("background\nred\ngreen\nblue\n")
    assert "each of the 4 labels" in run("photos", "--labels", "labels.txt", status=1).err


def test_batch_labels_a_folder(run):
    ow.batch("model", "photos", "named", labels="labels.txt", top=1)
    rows = pq.read_table("named").to_pylist()
    assert sorted(([Path(x["file"]).stem], x["labels"]) for x in rows) == [
        ([name], [name]) for name in sorted(COLOURS)
    ]
    with pytest.raises(ow.OpweaveError, match="another query, model or options"):
        ow.batch("model", "photos", "named", labels="labels.txt", top=2)
    for _ in range(2):  # Results inside the folder are no inputs.
        ow.batch("model", "photos", "photos/plain")
    assert pq.read_table("photos/plain")["output_0"][0].as_py() == [0, 0, 1]


def test_a_damaged_npy_is_called_that(run):
    Path("x.npy").write_bytes(b"\0NUMPY" + bytes(100))
    assert "damaged" in run("x.npy", status=1).err
    with pytest.raises(ow.OpweaveError, match="damaged"):
        ow.batch("model", "x.npy", "out")
