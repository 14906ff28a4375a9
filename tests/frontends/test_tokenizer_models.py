"""The fast tokenisers' machine code trusts what the readers of their stored models have checked."""

import contextlib
import json
import zipfile

import numpy as np
import pytest
from frontends.graphs import ROOT

import opweave as ow
from opweave.formats import protos
from opweave.frontends.tensorflow.host.text import fast_wordpieces, unigrams

TEXT = np.array([b"the unaffable fox... ##", b"", "東京 ﬁ".encode(), b"\0\xff" * 9], object)
NO = np.array(False)


def stored_model(case, op, position):
    with zipfile.ZipFile(ROOT / "tests" / "fixtures" / "ops" / "text.zip") as archive:
        graph = bytes.fromhex(json.loads(archive.read("cases.json"))[case]["graph"])
    nodes = {node.name: node for node in protos.GraphDef.FromString(graph).node}
    user = next(node for node in nodes.values() if node.op == op)
    return nodes[user.input[position]].attr["value"].tensor.tensor_content


def wordpieces(model):
    ids, splits, starts, _ = fast_wordpieces.ids(TEXT, model)
    assert len(ids) == len(starts) == len(fast_wordpieces.pieces(TEXT, model))
    return ids, splits


@pytest.mark.parametrize(
    ("source", "tokenize"),
    [
        (("fast_wordpiece", "FastWordpieceTokenizeWithOffsets", 1), wordpieces),
        (
            ("fast_sentencepiece", "TFText>FastSentencepieceTokenize", 0),
            lambda model: unigrams.tokenize(model, TEXT, NO, NO, NO),
        ),
    ],
)
def test_a_damaged_model_gives_an_error_or_whole_rows(source, tokenize):
    intact, rng, finished = (
        np.frombuffer(stored_model(*source), np.uint8),
        np.random.default_rng(0),
        0,
    )
    for _ in range(60):
        damaged = intact.copy()
        damaged[rng.integers(min(len(intact), 8000), size=20)] = rng.integers(256, size=20)
        with contextlib.suppress(ow.FormatError):
            ids, splits = tokenize(np.array(damaged.tobytes(), object))
            assert len(splits) == len(TEXT) + 1
            assert splits[-1] == len(ids)
            assert (np.diff(splits) >= 0).all()
            finished += 1
    assert 0 < finished < 60
