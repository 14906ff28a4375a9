"""A new head on a cut model: functions, streams of batches, validation and metrics."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

import opweave as ow

X = np.random.default_rng(0).normal(size=(24, 3)).astype(np.float32)
Y = (X[:, 0] > 0).astype(np.int64)
BATCHES = [(X[at : at + 8], Y[at : at + 8]) for at in range(0, 24, 8)]


def loss(logits, labels):
    return ow.train.cross_entropy(logits, labels, from_logits=True)


def fitted(data, **options):
    head = ow.train.Dense(3, 2)
    options = {"epochs": 2, "optimizer": ow.train.SGD(0.5), "progress": False} | options
    return ow.train.fit(head, *data, loss, **options), head


def by_hand(epochs):
    """Return NumPy's kernel, and its loss and accuracy on all the examples, after each epoch."""
    kernel, bias = ow.train.Dense(3, 2).kernel.numpy().astype(float), np.zeros(2)

    def softmax(x):
        powers = np.exp(x @ kernel + bias)
        return powers / powers.sum(-1, keepdims=True)

    for _ in range(epochs):
        for x, y in BATCHES:
            error = (softmax(x) - np.eye(2)[y]) / len(x)
            kernel, bias = kernel - 0.5 * x.T @ error, bias - 0.5 * error.sum(0)
        p = softmax(X)
        yield kernel, -np.log(p[np.arange(24), Y]).mean(), np.mean(p.argmax(-1) == Y)


class Indexed:
    __len__, __getitem__ = BATCHES.__len__, BATCHES.__getitem__


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ((X, Y), {"batch_size": 8, "shuffle": False, "validation": (X, Y)}),
        ((BATCHES,), {"validation": [(X[:5], Y[:5]), (X[5:], Y[5:])]}),
        ((lambda: iter(BATCHES),), {"validation": lambda: iter(BATCHES)}),
        ((Indexed(),), {"validation": Indexed()}),
        ((BATCHES,), {"validation": [X, Y]}),
        ((itertools.cycle(BATCHES),), {"steps_per_epoch": 3, "validation": BATCHES}),
    ],
)
def test_every_form_of_data_trains_as_numpy_does(data, options):
    history, head = fitted(data, metrics=[ow.train.accuracy], **options)
    kernels, losses, accuracies = zip(*by_hand(2), strict=True)
    np.testing.assert_allclose(head.kernel.numpy(), kernels[-1], rtol=1e-5)
    np.testing.assert_allclose(history.metrics["val_loss"], losses, rtol=1e-5)
    np.testing.assert_allclose(history.metrics["val_accuracy"], accuracies, rtol=1e-6)
    assert history == history.metrics["loss"] and len(history.metrics["accuracy"]) == 2


def test_a_model_takes_its_columns_from_a_table(tmp_path):
    head = ow.train.Dense(3, 2)
    ow.save(lambda x: head(x), tmp_path, ow.TensorSpec("float32", (None, 3)))
    model, table = ow.load(tmp_path, backend="numpy"), pa.table({"x": X.tolist(), "label": Y})
    options = {"optimizer": ow.train.SGD(0.5), "batch_size": 8, "shuffle": False, "progress": False}
    ow.train.fit(model, table, table["label"], lambda y, t: loss(y["output_0"], t), **options)
    np.testing.assert_allclose(model.variables["head/kernel"], next(by_hand(1))[0], rtol=1e-5)


def test_short_epochs_go_on_through_the_batches():
    _, head = fitted((BATCHES,), epochs=3, steps_per_epoch=2)
    np.testing.assert_allclose(head.kernel.numpy(), [*by_hand(2)][-1][0], rtol=1e-5)


def test_a_stream_that_fails_resumes_at_its_place_with_the_same_dropout(tmp_path):
    def run(batches, **options):
        head, dropout = ow.train.Dense(3, 2), ow.train.Dropout(0.5)
        options |= {"loss": loss, "epochs": 2, "progress": False, "validation": (X, Y)}
        history = ow.train.fit(lambda x: head(dropout(x)), batches, **options)
        assert history.metrics["val_loss"][-1] == pytest.approx(float(loss(head(X), Y)))
        return history.metrics, head.kernel.numpy()

    def failing():
        yield from BATCHES[:2]
        raise OSError("unplugged")

    with pytest.raises(OSError, match="unplugged"):
        run(failing, checkpoint=tmp_path)
    np.testing.assert_equal(run(BATCHES, checkpoint=tmp_path), run(BATCHES))


def test_dropout_drops_afresh_and_only_in_training():
    dropout, ones = ow.train.Dropout(0.25), np.ones(4000, np.float32)

    @ow.function(backend="numpy")
    def step(x):
        with ow.train.training():
            return dropout(x)

    first, second = np.asarray(step(ones)), np.asarray(step(ones))
    assert (first != second).any() and np.mean(first == 0) == pytest.approx(0.25, abs=0.03)
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3])
    np.testing.assert_array_equal(dropout(ones), ones)
    with pytest.raises(ow.OpweaveError, match="inside the function"), ow.train.training():
        pass


def test_variables_and_frozen_choose_what_changes():
    first, second = ow.train.Dense(3, 2), ow.train.Dense(2, 2)
    every = [first.kernel, first.bias, second.kernel, second.bias]
    before = [variable.numpy() for variable in every]
    options = {"variables": second, "frozen": second.bias, "progress": False}
    ow.train.fit(lambda x: second(first(x)), X, Y, loss, **options)
    changed = [(x.numpy() != old).any() for x, old in zip(every, before, strict=True)]
    assert changed == [False, False, True, False] and first.kernel.trainable


@pytest.mark.parametrize(
    ("predictions", "targets", "expected"),
    [
        ([[1.0, 2], [4, 3], [5, 6]], [1, 1, 1], 2 / 3),
        ([[1.0, 2], [4, 3]], [[0.2, 0.8], [0.9, 0.1]], 1),
        ([[0.6], [0.4], [0.1], [0.2]], [1, 1, 1, 0], 0.5),
    ],
)
def test_accuracy(predictions, targets, expected):
    assert float(ow.train.accuracy(predictions, targets)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        ((iter(BATCHES),), {}, "only one epoch"),
        ((iter(BATCHES),), {"steps_per_epoch": 2}, "no more batches"),
        (([],), {}, "no more batches"),
        (([X],), {}, "must be a pair"),
        ((3,), {}, "arrays or batches"),
        ((X, Y), {"steps_per_epoch": 2}, "not with arrays"),
        ((X, Y), {"validation": iter(BATCHES)}, "validation is a generator"),
        ((X, Y), {"metrics": ["accuracy"]}, "must be a function"),
        ((X, Y), {"metrics": {"each": lambda x, y: x}}, "one number"),
        ((X[:, :2], Y), {}, "3 features"),
    ],
)
def test_bad_arguments_are_refused(data, options, words):
    with pytest.raises(ow.OpweaveError, match=words):
        fitted(data, **options)
