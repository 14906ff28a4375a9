"""Saying why an op is not supported, and what can be done about it."""

import re
from collections.abc import Iterable

from opweave import extras
from opweave.errors import UnsupportedError
from opweave.formats.graph import Node
from opweave.frontends.graph.registry import REGISTRY

RESTORE_OPS = ("Restore", "RestoreV2", "RestoreSlice")
_FILE_OPS = (
    *("ReadFile", "WriteFile", "MatchingFiles", "MatchingFilesDataset", "ImmutableConst"),
    *("Save", "SaveV2", "SaveSlices", "MergeV2Checkpoints", "LoadAndRemapMatrix"),
    *(*RESTORE_OPS, "GenerateVocabRemapping", "CreateSummaryFileWriter"),
    *("WholeFileReaderV2", "TextLineReaderV2", "TFRecordReaderV2", "FixedLengthRecordReaderV2"),
    *("TextLineDataset", "TFRecordDataset", "FixedLengthRecordDataset", "CSVDataset"),
)
_PYTHON_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")
REFUSED = {
    **dict.fromkeys(_FILE_OPS, "a model may not read or write files"),
    **dict.fromkeys(_PYTHON_OPS, "it calls Python code that is not in the model's files"),
}
# The libraries whose ops exports hold, by how the ops' names begin.
LIBRARIES = {
    "TensorFlow Decision Forests": r"SimpleML",
    "TensorFlow's boosted trees": r"(Is)?BoostedTrees|GradientTrees|TensorForest",
    "TensorFlow Addons": r"Addons>",
    "TensorFlow I/O": r"IO>",
    "TensorFlow Recommenders Addons": r"TFRA>",
    "ScaNN": r"Scann",
    "TensorFlow Compression": (
        r"(UnboundedIndex)?Range(En|De)code|Entropy(En|De)code|CreateRange|PmfToQuantizedCdf"
    ),
    "TensorFlow Quantum": r"Tfq",
    "tensorflow-text": (
        r"TFText>|SentenceFragments|SplitMerge|TokenizerFromLogits|RougeL|ConstrainedSequence"
        r"|MaxSpanningTree|PhraseTokenize"
    ),
    "tf_sentencepiece": r"Sentencepiece(Encode|Decode|GetPiece|PieceToId|IdToPiece)",
    "struct2tensor": r"DecodeProto(Sparse|Map)|EquiJoin|RunLengthBefore|ParquetDataset",
    "Horovod": r"Horovod",
    "TensorRT": r"TRTEngineOp|\w+TRTResource",
    "AWS Neuron": r"NeuronOp",
    "the TPU runtime": r"_?TPU|\w+TPUEmbedding",
    "the Edge TPU runtime": r"CUSTOM:edgetpu",
}
_INPUT_PIPELINE = r"\w*Queue|Iterator|OneShotIterator|ReaderRead"


def lacks_extra(op: str) -> str | None:
    extra = REGISTRY[op].extra if op in REGISTRY else None
    return None if extra is None or extras.is_installed(extra) else extra


def _known_reason(op: str) -> str | None:
    if extra := lacks_extra(op):
        return f'it needs opweave[{extra}]; in a clone, pip install ".[{extra}]"'
    if op in REFUSED:
        return REFUSED[op]
    if re.match(_INPUT_PIPELINE, op):
        return "it belongs to an input pipeline; name what that gives as an input"
    libraries = (name for name, start in LIBRARIES.items() if re.match(start, op))
    return next((f"it comes from {name}, and opweave lacks it" for name in libraries), None)


def reason(op: str) -> str:
    """Say why an op that a survey found is not supported."""
    return _known_reason(op) or "not implemented"


def refusal(nodes: Iterable[Node]) -> UnsupportedError:
    """Return the error that names the op of every one of these nodes."""
    by_op: dict[str, list[str]] = {}
    for node in nodes:
        by_op.setdefault(node.op, []).append(node.name)
    lines = ["The model needs ops that are not supported:"]
    for op, names in sorted(by_op.items()):
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        why = f": {known}" if (known := _known_reason(op)) else ""
        lines.append(f"  {op}, at node {names[0]!r}{others}{why}")
    advice = "Cut them off by naming inputs or outputs"
    if any(map(_can_be_supplied, by_op)):
        advice += ", or supply them with ow.register_op"
    return UnsupportedError("\n".join([*lines, f"{advice}."]))


def _can_be_supplied(op: str) -> bool:
    """A user's op takes only tensors, and cannot replace a built-in op or a part of one."""
    if op in REGISTRY or "Dataset" in op or not re.fullmatch(r"(CUSTOM:.*|[\w>]+)", op):
        return False
    return not _known_reason(op) or op in _PYTHON_OPS or op.startswith("Addons>")
