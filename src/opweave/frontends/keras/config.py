"""From a file's JSON to layers: which function each is, with which options, and what it lacks."""

import re
from collections.abc import Iterator
from typing import Any

import opweave.frontends.keras.layers  # noqa: F401
from opweave import config as limits
from opweave import dtypes
from opweave.errors import FormatError, UnsupportedError
from opweave.frontends.keras import versions
from opweave.frontends.keras.custom import registered_layers
from opweave.frontends.keras.records import Layer
from opweave.frontends.keras.registry import (
    ACTIVATION_OPTIONS,
    ACTIVATIONS,
    NEEDS_CODE,
    OPS,
    entry_of,
)
from opweave.frontends.keras.sequential import by_name, chain, join
from opweave.frontends.keras.wiring import as_dtype, decoded, functional_body

# Nested models are written out, so a small file could ask for any amount of work.
MAX_CALLS = 100_000

_KERAS_MODULE = re.compile(r"(tf_)?keras(_core)?(\.|$)|tensorflow\.")
_OP_MODULE = re.compile(r"keras(_core)?(\.src)?\.ops\b")
# Options that only make first values or seeds, choose among equal algorithms, or repeat a shape.
_WITHOUT_EFFECT = re.compile(
    r".*_initializer|(.*_)?init|unit_forget_bias|seed|unroll|implementation|consume_less|use_cudnn"
    r"|flash_attention|fused|synchronized|autocast|dynamic|input_length|input_dtype|batch_size"
    r"|batch_input_shape|input_shape|(query|key|value)_shape|has_input_vocabulary|force_generator"
    r"|rng_type|name|trainable|dtype"
)
_LEARNING = re.compile(r".*_(regularizer|constraint)")
_CHILDREN = ("layer", "backward_layer", "cell", *ACTIVATION_OPTIONS)
_LOOP_OPTIONS = (
    "return_sequences",
    "return_state",
    "go_backwards",
    "stateful",
    "time_major",
    "zero_output_for_mask",
    "passes_mask",
    "masks_with_state",
)
_FUSED_CELLS = re.compile(r"LSTM|GRU|SimpleRNN|ConvLSTM\dD")


def parse_model(config: dict[str, Any], writer: versions.Writer) -> Layer:
    """Return the model. One of a user's own class becomes a model that has it as its one layer."""
    try:
        parser = _Parser(writer, set(_shared_names(config)))
        root = parser.layer(config, 0)
        _within_limit(_count_calls(root, {}))
        if root.body is None:
            shape = decoded((config.get("build_config") or {}).get("input_shape"))
            is_shape = isinstance(shape, list) and not any(isinstance(n, list) for n in shape)
            return chain(Layer("", "Sequential", ""), [root], shape if is_shape else None, None)
        return root
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError) as error:
        raise FormatError(f"The config is damaged ({type(error).__name__}: {error}).") from None
    except RecursionError:
        raise FormatError("The config nests too deeply.") from None


def _count_calls(layer: Layer, counted: dict[Layer, int]) -> int:
    if layer not in counted:
        counted[layer] = 1 + sum(
            _count_calls(child, counted) * (len(layer.body.calls[key]) if layer.body else 1)
            for key, child in layer.children.items()
        )
    return counted[layer]


def _within_limit(calls: int) -> None:
    if calls > MAX_CALLS:
        raise UnsupportedError(f"The model calls layers over {MAX_CALLS:,} times.")


def _shared_names(entry: dict[str, Any]) -> Iterator[str]:
    config = entry["config"]
    for inner in config.get("layers", ()) if isinstance(config, dict) else config:
        if isinstance(inner, dict) and "config" in inner:
            yield from _shared_names(inner)
    if "shared_object_id" in entry:
        yield config.get("name")


class _Parser:
    def __init__(self, writer: versions.Writer, shared_names: set[str]) -> None:
        self._writer, self._count = writer, 0
        # A layer that several models share is written out in each.
        self._shared: dict[str, list[tuple[Any, Layer]]] = {name: [] for name in shared_names}

    def layer(self, entry: dict[str, Any], depth: int, *, is_copy: bool = False) -> Layer:
        self._count += 1
        _within_limit(self._count)
        if depth > limits.MAX_NESTING:
            raise FormatError(f"Layers nest more than {limits.MAX_NESTING} deep.")
        config = entry["config"]
        config = {"layers": config} if isinstance(config, list) else config
        name = str(entry.get("name") or config.get("name") or entry["class_name"].lower())
        for earlier, layer in self._shared.get(name, ()):
            if earlier == config and not is_copy:
                return layer
        layer = Layer(name, entry["class_name"], entry["class_name"])
        layer.trainable = bool(config.get("trainable", True))
        self._fill(layer, entry, config, depth)
        self._shared.get(name, []).append((config, layer))
        return layer

    def _fill(self, layer: Layer, entry: Any, config: dict[str, Any], depth: int) -> None:
        module = entry.get("module", "keras") or ""
        is_keras = bool(_KERAS_MODULE.match(module))
        if is_keras and layer.kind in ("Sequential", "Functional", "Model", "Pipeline"):
            return self._model(layer, config, entry, depth)
        layer.is_op = bool(_OP_MODULE.match(module))
        if "module" not in entry and self._writer.major > 2:  # Then only a layer says this.
            layer.is_op = layer.kind in OPS and "trainable" not in config
        if layer.kind in ("TFOpLambda", "SlicingOpLambda"):
            layer.kind, layer.is_op = f"tf.{config['function'].removeprefix('compat.v1.')}", True
            config = {}
        if not layer.is_op:
            _set_policy(layer, config.get("dtype", config.get("input_dtype")))
        # An .h5 file names no modules, so a user's class may have the name of one of Keras'.
        names = [entry.get("registered_name"), layer.kind, layer.kind.rpartition(">")[2]]
        names = names if not is_keras or "module" not in entry else []
        layer.options = decoded(config)
        if not (is_keras and self._built_in(layer, names, depth)):
            supplied = (registered_layers().get(name) for name in (layer.name, *names, layer.kind))
            layer.custom = next(filter(None, supplied), None)
            layer.options, layer.children, layer.convert = decoded(config), {}, None
            if layer.class_name == "Lambda":
                layer.options = layer.options.get("arguments") or {}
            layer.problems = [] if layer.custom else [NEEDS_CODE]
            if layer.problems and (
                layer.is_op or (is_keras and layer.kind != "Lambda" and "module" in entry)
            ):
                layer.problems = ["it is not implemented"]

    def _built_in(self, layer: Layer, overriding_names: list[Any], depth: int) -> bool:
        if any(name in registered_layers() for name in overriding_names):
            return False
        if layer.is_op:
            layer.options.pop("name", None)
        else:
            versions.upgrade(layer, self._writer)
            self._sort_options(layer, depth)
        if entry_of(layer) is None:
            return False
        for each in (layer, *(child for child in layer.children.values() if not child.name)):
            entry = entry_of(each)
            assert entry is not None
            each.problems += entry.problems(each.options)
            each.options = {
                k: v for k, v in each.options.items() if k in entry.signature.parameters
            }
        return True

    def _sort_options(self, layer: Layer, depth: int) -> None:
        given, options = layer.options, {}
        if layer.kind == "InputLayer":
            given["batch_shape"] = given.get("batch_shape", given.get("batch_input_shape"))
        elif not layer.kind.endswith("Embedding"):
            given.pop("input_dim", None)
        for key, value in given.items():
            if _LEARNING.fullmatch(key):
                layer.learning |= {key: value} if value else {}
            elif key in ACTIVATION_OPTIONS and (name := _function_name(value)):
                options[key] = _activation(name, layer)
            elif key in _CHILDREN and isinstance(value, dict):
                layer.children[key] = self.layer(value, depth + 1)
            elif key == "cells":
                layer.children = {str(n): self.layer(x, depth + 1) for n, x in enumerate(value)}
            elif not _WITHOUT_EFFECT.fullmatch(key):
                options[key] = value
        layer.options = options
        if _FUSED_CELLS.fullmatch(layer.kind):
            _split_off_cell(layer)
        elif layer.kind == "Bidirectional":
            self._pair_directions(layer, given["layer"], depth)

    def _pair_directions(self, layer: Layer, forward: dict[str, Any], depth: int) -> None:
        first, second = layer.children["layer"], layer.children.get("backward_layer")
        if second is None:
            second = self.layer(forward, depth + 1, is_copy=True)
            second.options["go_backwards"] = not first.options.get("go_backwards")
        layer.children = {"forward_layer": first, "backward_layer": second}
        zeroes = layer.options.pop("zeroes_masked_steps")
        for prefix, child in ("forward_", first), ("backward_", second):
            child.name = prefix + child.name.removeprefix("forward_").removeprefix(prefix)
            child.options["zero_output_for_mask"] = zeroes and child.options.get("return_sequences")

    def _model(self, model: Layer, config: dict[str, Any], entry: Any, depth: int) -> None:
        entries = config["layers"]
        if model.kind in ("Functional", "Model"):
            model.kind = "Functional"
            model.children = by_name([self.layer(each, depth + 1) for each in entries])
            model.body = functional_body(config, model.children)
            if not self._writer.obeys_recorded_training:
                for each in (each for calls in model.body.calls.values() for each in calls):
                    each.kwargs.pop("training", None)
            return
        first = entries[0]["config"]
        first = first if isinstance(first, dict) else {}
        branches = first.get("layers", ()) if entries[0]["class_name"] == "Merge" else ()
        layers = [self.layer(each, depth + 1) for each in entries]
        if branches:
            return join(model, [self.layer(each, depth + 1) for each in branches], layers)
        shapes = [first.get("batch_input_shape"), config.get("build_input_shape")]
        shapes.append((entry.get("build_config") or {}).get("input_shape"))
        dtype = first.get("input_dtype") or layers[0].declared_dtype
        is_mixed = dtype.startswith("mixed_")
        chain(model, layers, decoded(next(filter(None, shapes), None)), None if is_mixed else dtype)


def _set_policy(layer: Layer, policy: Any) -> None:
    """A quantised layer's policy has a class of its own, or a name such as "int8_from_float32"."""
    if isinstance(policy, dict):
        is_plain = policy["class_name"] in ("DTypePolicy", "FloatDTypePolicy", "Policy", "PolicyV1")
        policy = policy["config"]["name"] if is_plain else f"_from_ {policy['class_name']}"
    layer.declared_dtype = policy or ""
    if "_from_" in layer.declared_dtype:
        layer.problems.append("quantised layers are not implemented")
    elif policy and policy != "_infer":
        dtype = as_dtype(policy.removeprefix("mixed_"))
        layer.dtype = dtype if dtypes.kind(dtype) == "f" else None


def _function_name(value: Any) -> str | None:
    match value:
        case None:
            return "linear"
        case str(name) | {"class_name": "function", "config": str(name)}:
            return name
        case {"class_name": "__lambda__"}:
            return "<lambda>"
    return None


def _activation(name: str, layer: Layer) -> Any:
    """Return the name of a built-in activation, or the user's function."""
    for key in (name, name.rpartition(">")[2]):
        if key in registered_layers():
            return registered_layers()[key].function
    if name not in ACTIVATIONS:
        layer.problems.append(f"the activation {name!r:.60} is not built in")
    return name


def _split_off_cell(layer: Layer) -> None:
    """Make an LSTM and the like what Keras makes it: a loop around a cell, which has no name."""
    options = layer.options
    kind = "ConvLSTMCell" if layer.kind.startswith("Conv") else f"{layer.kind}Cell"
    cell = Layer("", kind, kind, {k: v for k, v in options.items() if k not in _LOOP_OPTIONS})
    cell.dtype, cell.trainable = layer.dtype, layer.trainable
    cell.convert, cell.children = layer.convert, layer.children
    cell.learning = {k: v for k, v in layer.learning.items() if not k.startswith("activity")}
    layer.options = {key: options[key] for key in _LOOP_OPTIONS if key in options}
    layer.convert, layer.children = None, {"cell": cell}
