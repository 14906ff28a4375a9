"""Custom ops that are TensorFlow's or tensorflow-text's, with their attributes in a FlexBuffer."""

import contextlib
import functools
from typing import Any

from flatbuffers import flexbuffers

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.formats.tflite import Operator
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.tflite.graph import flex_node, reading_options
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op

_SAME = (
    *("AudioSpectrogram", "FastBertNormalize", "FastWordpieceTokenizeWithOffsets"),
    *("RaggedTensorToTensor", "TFText>ByteSplitByOffsets", "TFText>ByteSplitWithOffsets"),
    *("TFText>FastSentencepieceDetokenize", "TFText>FastSentencepieceTokenize"),
    *(
        "TFText>FastWordpieceDetokenize",
        "TFText>NgramsStringJoin",
        "TFText>RoundRobinGenerateMasks",
    ),
    *("TFText>RoundRobinTrim", "TFText>WhitespaceTokenizeWithOffsetsV2"),
)


def _attributes(op: str, operator: Operator) -> dict[str, Any]:
    """Return those that the op's lowering reads, but for types, which follow from the tensors."""
    attrs: dict[str, Any] = {}
    with reading_options():
        stored = (
            flexbuffers.GetRoot(operator.custom_options).AsMap if operator.custom_options else {}
        )
        for name in ("N", *REGISTRY[op].attribute_names):
            with contextlib.suppress(KeyError):
                attrs[name] = _value(stored[name])
    return {name: x for name, x in attrs.items() if name[0] != "T" and name != "out_type"}


def _value(stored: Any) -> Any:
    if stored.IsString:
        return bytes(stored.AsStringBytes)
    if stored.IsTypedVector:  # Of strings, which the reader takes for keys.
        return tuple(bytes(each.AsKeyBytes) for each in stored.AsTypedVector)
    return stored.AsFloat if stored.IsFloat else stored.AsInt


def _flat(results: Any) -> list[Tensor]:
    groups = results if isinstance(results, tuple) else (results,)
    return [x for group in groups for x in (group if isinstance(group, list) else [group])]


def _same(op: str, *inputs: Operand, operator: Operator) -> list[Tensor]:
    results = _flat(tensorflow_op(op, *inputs, **_attributes(op, operator)))
    return [
        ops.astype(x, Operand(info).dtype)
        for x, info in zip(results, operator.outputs, strict=True)
    ]


for _name in _SAME:
    lowers(f"CUSTOM:{_name}")(functools.partial(_same, _name))


@lowers("CUSTOM:Mfcc")
def mfcc(spectrogram: Operand, sample_rate: Operand, *, operator: Operator) -> Tensor:
    """LiteRT reads the frequency limits as integers."""
    attrs: dict[str, Any] = {name: int(x) for name, x in _attributes("Mfcc", operator).items()}
    return tensorflow_op("Mfcc", spectrogram, ops.reshape(sample_rate.tensor, ()), **attrs)


def _parse(op: str, inputs: tuple[Operand, ...], operator: Operator, dense: int) -> list[Tensor]:
    """The options are a Flex op's, or else a map that has no shapes."""
    outputs = [Operand(info) for info in operator.outputs]
    sparse = (len(outputs) - dense) // 3
    attrs: dict[str, Any] = {
        "Nsparse": sparse,
        "Ndense": dense,
        "sparse_types": tuple(x.dtype for x in outputs[sparse : 2 * sparse]),
        "dense_shapes": tuple(
            (x.info.shape or ())[inputs[0].tensor.ndim :] for x in outputs[3 * sparse :]
        ),
    }
    with reading_options():
        is_flex = (
            bool(operator.custom_options) and not flexbuffers.GetRoot(operator.custom_options).IsMap
        )
    if is_flex:
        attrs |= flex_node(operator.custom_options).attrs
    return _flat(tensorflow_op(op, *inputs, **attrs))


@lowers("CUSTOM:ParseExample")
def parse_example(*inputs: Operand, operator: Operator) -> list[Tensor]:
    # A sparse feature has one input and three outputs, and a dense one two inputs and one output.
    dense = (3 * (len(inputs) - 2) - len(operator.outputs)) // 5
    end = len(inputs) - dense
    keys = [x.holding(ops.reshape(x.tensor, ())) for x in inputs[2:end]]
    return _parse("ParseExample", (*inputs[:2], *keys, *inputs[end:]), operator, dense)


@lowers("CUSTOM:ParseExampleV2")
def parse_example_v2(*inputs: Operand, operator: Operator) -> list[Tensor]:
    return _parse("ParseExampleV2", inputs, operator, len(inputs) - 5)
