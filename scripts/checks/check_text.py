"""Compare opweave with tensorflow-text on random strings, for each case of the recorded tests.

python scripts/checks/check_text.py [--batches N] [CASE ...]      (needs tensorflow-text)
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

import opweave as ow

sys.path.insert(0, str(Path(__file__).parents[1] / "fixtures"))
from make_op_cases import Feeds, tf
from op_cases import text

WORDS = b" ".join(text.AWKWARD).split(b" ")
CHARACTERS = [
    each.encode(errors="surrogateescape")
    for each in sorted(set(b"".join(text.AWKWARD).decode(errors="surrogateescape")))
]
SPACES = [b" "] * 6 + [b"", b"", b"\t", b"  ", b"\n"]


def random_batch(chance):
    """Some batches are ASCII and some are valid UTF-8, since those take other paths."""
    admits = chance.choice([bytes.isascii, lambda x: x.decode(errors="ignore").encode() == x, len])
    parts = [
        each for each in chance.choice([WORDS, WORDS + CHARACTERS, CHARACTERS]) if admits(each)
    ]
    rows = (chance.choices(parts, k=chance.randrange(9)) for _ in range(chance.randrange(1, 9)))
    strings = [b"".join(x + chance.choice(SPACES) for x in row) for row in rows]
    return np.array([*strings, b"end"], object)  # tensorflow-text crashes on some empty results.


def check(name, batches):
    """Return a difference, on the shortest string that shows one, or None."""
    feeds, chance = Feeds(0), random.Random(name)
    with tf.Graph().as_default() as graph:
        results = tf.nest.flatten(text.CASES[name](feeds), expand_composites=True)
        outputs = [tf.identity(result, name="y").name for result in results]
    (feed,) = feeds.good
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "graph.pb")).write_bytes(graph.as_graph_def().SerializeToString())
        model = ow.load(path, inputs=[feed], outputs=outputs, backend="numpy")
    # Tokenisers that share a SentencePiece model also share its options, so they must take turns.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1)
    session = tf.compat.v1.Session(graph=graph, config=config)

    def difference(batch):
        got = model({feed: batch})
        for output, want in zip(outputs, session.run(outputs, {feed: batch}), strict=True):
            ours, theirs = np.asarray(got[output]).tolist(), np.array(want, object).tolist()
            if ours != theirs:
                return f"{output} of {batch.tolist()!r:.300}\n  {ours!r:.300}\n  {theirs!r:.300}"
        return None

    for _ in range(batches):
        if found := difference(batch := random_batch(chance)):
            alone = (
                difference(np.array([each, b"end"], object)) for each in sorted(batch, key=len)
            )
            return next(filter(None, alone), found)
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batches", type=int, default=200)
    parser.add_argument("names", nargs="*")
    arguments = parser.parse_args()
    failed = 0
    for name in arguments.names or text.CASES:
        try:
            problem = check(name, arguments.batches)
        except ow.OpweaveError as error:
            problem = str(error)
        print(f"FAIL {name}: {problem}" if problem else f"ok   {name}", flush=True)
        failed += bool(problem)
    sys.exit(1 if failed else 0)
