import re
import signal
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave.train.history import Progress

ROOT = Path(__file__).parents[2]
DIGITS = np.load(ROOT / "tests" / "fixtures" / "digits.npz")
IMAGES, LABELS = DIGITS["image"], (DIGITS["label"] + 1) % 10


def loss(outputs, labels):
    return ow.train.cross_entropy(outputs["probabilities"], labels)


def tuned(backend="numpy", images=IMAGES, labels=LABELS, model=None, **changes):
    model = model or ow.load(ROOT / "examples" / "digits", backend=backend)
    settings = {"epochs": 2, "batch_size": 12, "progress": False} | changes
    history = ow.train.fit(model, {"image": images}, labels, loss, **settings)
    return history, {name: variable.numpy() for name, variable in model.variables.items()}


def interrupt_after(monkeypatch, steps, times=1):
    add = Progress.add

    def interrupting(history, *details):
        for _ in range(times if history.steps + 1 == steps else 0):
            signal.raise_signal(signal.SIGINT)
        add(history, *details)

    monkeypatch.setattr(Progress, "add", interrupting)


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_ends_with_the_weights_that_tensorflow_does(backend):
    optimizer = ow.train.SGD(0.002, momentum=0.9)
    history, weights = tuned(backend, optimizer=optimizer, shuffle=False)
    recorded = np.load(ROOT / "tests" / "fixtures" / "training.npz")
    for name in ("conv1/kernel", "conv1/bias"):
        np.testing.assert_allclose(weights[name], recorded[f"digits/{name}"], atol=1e-6)
    assert history[1] < history[0]


def test_frozen_variables_stay_and_progress_goes_to_stderr(capsys):
    _, before = tuned(epochs=0)
    _, after = tuned(frozen=["conv*", "dense/bias"], progress=True)
    assert [name for name in before if (before[name] != after[name]).any()] == ["dense/kernel"]
    output = capsys.readouterr()
    assert not output.out and "Epoch 2" in output.err and "6/6" in output.err


@pytest.mark.parametrize(("backend", "steps"), [("native", 2), ("numpy", 3), ("numpy", 4)])
def test_a_run_resumed_after_ctrl_c_equals_an_unbroken_one(backend, steps, tmp_path, monkeypatch):
    expected = tuned(backend)
    interrupt_after(monkeypatch, steps)
    with pytest.raises(KeyboardInterrupt):
        tuned(backend, checkpoint=tmp_path)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    # Were the interrupted step lost, this run would repeat it and be interrupted too.
    np.testing.assert_equal(tuned(backend, checkpoint=tmp_path), expected)


def test_a_second_ctrl_c_leaves_the_last_whole_checkpoint(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after(patch, 4, times=2)
        tuned(checkpoint=tmp_path, checkpoint_every=2)
    np.testing.assert_equal(tuned(checkpoint=tmp_path, epochs=3), tuned(epochs=3))


def test_a_finished_run_is_restored_and_can_go_on(tmp_path):
    first = tuned(checkpoint=tmp_path / "run")
    np.testing.assert_equal(tuned(checkpoint=tmp_path / "run"), first)
    np.testing.assert_equal(tuned(checkpoint=tmp_path / "run", epochs=3), tuned(epochs=3))


def test_a_loss_that_is_not_finite_stops_the_run_before_it_does_harm(tmp_path):
    images, model = IMAGES.copy(), ow.load(ROOT / "examples" / "digits", backend="numpy")
    images[20] = np.nan
    with pytest.raises(ow.OpweaveError, match="loss is nan"):
        tuned(model=model, images=images, shuffle=False, checkpoint=tmp_path)
    assert all(np.isfinite(variable.numpy()).all() for variable in model.variables.values())
    np.testing.assert_equal(tuned(shuffle=False, checkpoint=tmp_path), tuned(shuffle=False))


@pytest.mark.parametrize(
    "changes", [{"batch_size": 8}, {"seed": 1}, {"frozen": "conv*"}, {"optimizer": ow.train.SGD()}]
)
def test_the_checkpoint_of_another_run_is_refused(changes, tmp_path):
    tuned(checkpoint=tmp_path, epochs=1)
    with pytest.raises(ow.OpweaveError, match="another run"):
        tuned(checkpoint=tmp_path, **changes)


def test_other_files_are_never_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for folder in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ow.OpweaveError, match=r"notes\.txt"):
            tuned(checkpoint=folder)
    assert (tmp_path / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"labels": LABELS[:5]}, "first axes"),
        ({"images": IMAGES[:0], "labels": LABELS[:0]}, "first axes"),
        ({"images": IMAGES[..., 0]}, "'image'"),
        ({"labels": LABELS + 5}, "10 classes"),
        ({"frozen": "conv3/*"}, "No variable matches"),
        ({"frozen": "*"}, "no variable to train"),
        ({"batch_size": 0}, "batch_size"),
        ({"epochs": 1.5}, "epochs"),
        ({"optimizer": "adam"}, "ow.train.Adam"),
    ],
)
def test_bad_arguments_are_refused(changes, words):
    with pytest.raises(ow.OpweaveError, match=words):
        tuned(**changes)


@pytest.mark.parametrize("page", ["fine-tuning.md", "expressions.md"])
def test_the_examples_of_the_manual_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
