"""Time opweave against tensorflow-text on batches of 256 sentences.

    python benchmarks/tokenizing.py [--cpu-time] [--text FILE] [NAME ...]

It needs tensorflow-text. Each tokeniser is exported as a SavedModel from strings to a dense tensor,
and both engines load that. No sentence is given twice, since opweave remembers words: the figure is
the median over one pass through the text, by default Python's own manual.
"""

import argparse
import collections
import io
import re
import statistics
import tempfile
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import sentencepiece
import tensorflow as tf
import tensorflow_text as text

import opweave as ow

BATCH, WORDS_PER_SENTENCE, WHOLE_WORDS = 256, 16, 1500


def vocabulary(sentences):
    """The commonest words, every character, and the commonest endings."""
    words = re.findall(r"\w+", " ".join(sentences).lower())
    common = [word for word, _ in collections.Counter(words).most_common(WHOLE_WORDS)]
    endings = collections.Counter(word[-size:] for word in set(words) for size in (2, 3, 4))
    characters = sorted(set("".join(sentences).lower()) - {" "})
    suffixes = [*characters, *(ending for ending, _ in endings.most_common(500))]
    return list(dict.fromkeys(["[UNK]", *common, *characters, *(f"##{x}" for x in suffixes)]))


def unigrams(sentences):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences), model_writer=model, vocab_size=2000, minloglevel=2
    )
    return model.getvalue()


def tokenizers(sentences):
    words, pieces = vocabulary(sentences), unigrams(sentences)
    entries = tf.lookup.KeyValueTensorInitializer(words, tf.range(len(words), dtype="int64"))
    table = tf.lookup.StaticVocabularyTable(entries, 1)
    return table, {
        "whitespace": text.WhitespaceTokenizer(),
        "script": text.UnicodeScriptTokenizer(),
        "regex": text.RegexSplitter(r"\s+|\pP"),
        "bert": text.BertTokenizer(table, lower_case=True),
        "fast_wordpiece": text.FastWordpieceTokenizer(words),
        "fast_bert": text.FastBertTokenizer(words, lower_case_nfd_strip_accents=True),
        "sentencepiece": text.SentencepieceTokenizer(pieces),
        "fast_sentencepiece": text.FastSentencepieceTokenizer(pieces),
    }


def export(tokenizer, table, folder):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(x):
        tokens = (getattr(tokenizer, "tokenize", None) or tokenizer.split)(x)
        return {"tokens": tokens.merge_dims(1, tokens.shape.rank - 1).to_tensor()}

    module = tf.Module()
    module.parts = tokenizer, table
    tf.saved_model.save(module, folder, serve)


def race(folder, batches, clock):
    """Return each engine's median seconds for a batch, after a first one."""
    loaded = tf.saved_model.load(folder)
    engines = {"opweave": ow.load(folder), "tensorflow": loaded.signatures["serving_default"]}
    times = {name: [] for name in engines}
    for batch in batches:
        results = []
        for name, x in (("opweave", batch), ("tensorflow", tf.constant(batch))):
            start = clock()
            results.append(engines[name](x=x)["tokens"])
            times[name].append(clock() - start)
        assert np.array_equal(*map(np.asarray, results)), "The engines disagree."
    return [statistics.median(each[1:]) for each in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--text", type=Path, help="a UTF-8 file of 20,000 words or more")
    parser.add_argument(
        "--cpu-time", action="store_true", help="of all threads, for a busy machine"
    )
    arguments = parser.parse_args()
    words = (arguments.text.read_text() if arguments.text else " ".join(topics.values())).split()
    starts = range(0, len(words), WORDS_PER_SENTENCE)
    sentences = [" ".join(words[start : start + WORDS_PER_SENTENCE]) for start in starts]
    encoded = np.array([sentence.encode() for sentence in sentences], object)
    batches = encoded[: len(encoded) // BATCH * BATCH].reshape(-1, BATCH)
    table, made = tokenizers(sentences)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    print(f"{'tokeniser':20}{'opweave ms':>12}{'tensorflow ms':>15}{'ratio':>8}")
    for name in arguments.names or made:
        with tempfile.TemporaryDirectory() as folder:
            export(made[name], table, folder)
            ours, theirs = race(folder, batches, clock)
        print(f"{name:20}{1e3 * ours:12.2f}{1e3 * theirs:15.2f}{theirs / ours:8.2f}", flush=True)


if __name__ == "__main__":
    main()
