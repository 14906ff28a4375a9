"""`ow.save`: choosing how a model, a function or a graph is written."""

import inspect
import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import optree

from opweave.core.primitive import context
from opweave.core.tensor import Tensor
from opweave.errors import NotStaticError, OpweaveError, ShapeError, UnsupportedError
from opweave.execution.function import Function
from opweave.execution.tracing import FlatFunction, Tracing, trace_function
from opweave.formats import keras, writing
from opweave.frontends.keras.saving import KerasOrigin
from opweave.frontends.tensorflow.declared import as_dtype
from opweave.frontends.tensorflow.export import encoding
from opweave.frontends.tensorflow.export.cutting import Cut
from opweave.frontends.tensorflow.export.loaded import updated_model
from opweave.frontends.tensorflow.export.named import Graph, GraphFunction
from opweave.frontends.tensorflow.export.traced import Export
from opweave.frontends.tensorflow.export.verbatim import keeping_host_ops
from opweave.frontends.tensorflow.loader import Origin
from opweave.ir import dims
from opweave.ir.types import TensorType
from opweave.models.model import Model
from opweave.models.specs import TensorSpec
from opweave.operations import asarray

_INPUTS = (TensorSpec, Tensor, np.ndarray, np.generic)


def save(what: Any, path: str | os.PathLike[str], /, *args: Any, **kwargs: Any) -> None:
    """Write a model or a function as a SavedModel, or as a frozen graph if `path` is a .pb[txt].

    A function without an input signature needs arguments: examples, or `TensorSpec`s in their
    place. A `Graph` is written as a GraphDef. A model from a Keras file can also be written as a
    copy of that, with its present weights. If saving fails, what was at `path` is still there.
    """
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path) or not os.fspath(path):
        raise OpweaveError(f"A model is saved to a path, which {path!r:.60} is not.")
    if context.trace is not None:
        raise OpweaveError("ow.save cannot be called inside a function that is being traced.")
    path = Path(path)
    if isinstance(what, Model) and path.suffix.lower() in keras.SUFFIXES and not (args or kwargs):
        instance = what.copy().instance
        if isinstance(origin := instance.definition.origin, KerasOrigin):
            return origin.write(path, instance.resources)
    writing.check_destination(path)
    if isinstance(what, Model | Graph) and (args or kwargs):
        raise OpweaveError(f"Only a function is saved with arguments, not a {type(what).__name__}.")
    if isinstance(what, Model):
        _save_model(what.copy(), path)
    elif isinstance(what, Graph):
        if not writing.is_graph_path(path):
            raise OpweaveError(
                "A Graph is saved to a .pb or .pbtxt file. Or save a function of it."
            )
        writing.write_graphdef(path, encoding.encode_graph(what._builder))
    elif isinstance(what, GraphFunction) and not (args or kwargs):
        inputs = [x.name.removesuffix(":0") for x in what._inputs]
        specs = [TensorSpec(as_dtype(x.dtype), x.shape) for x in what._inputs]
        _save_flat(what, inputs, specs, path)
    elif callable(what):
        _save_function(what, path, args, kwargs)
    else:
        raise OpweaveError(f"ow.save takes a model, a function or a Graph, not {what!r:.60}.")


def _save_model(model: Model, path: Path) -> None:
    definition, freeze = model.instance.definition, writing.is_graph_path(path)
    origin = definition.origin
    if isinstance(origin, Origin) and origin.source.saved is None:
        cut = Cut(origin.source.graph, origin.selection)
        if freeze:
            writing.write_graphdef(path, cut.graph_def())
        else:
            saved = encoding.encode_saved_model(cut.graph_def(), cut.signature())
            writing.write_saved_model(path, saved, {})
    elif isinstance(origin, Origin) and not freeze:
        saved, tensors = updated_model(origin, definition.resources, model.instance.resources)
        writing.write_saved_model(path, saved, tensors, origin.leftovers)
    else:
        inputs, outputs = (
            [name for key, port in ports.items() for name in port.part_names(key)]
            for ports in (definition.inputs, definition.outputs)
        )
        specs = [part for port in definition.inputs.values() for part in port.parts]
        tracing = _trace(
            lambda *parts: list(definition.run(model.instance.resources, parts)), inputs, specs
        )
        _write(tracing, inputs, outputs, path)


def _save_function(
    function: Any, path: Path, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> None:
    if isinstance(function, Function) and not (args or kwargs):
        args = tuple(function.input_signature or ())
    python_function = function.python_function if isinstance(function, Function) else function
    arguments = _by_name(python_function, args, kwargs)
    nest: Any = arguments.arguments
    paths, leaves, structure = optree.tree_flatten_with_path(nest)
    given = {at: leaf for at, leaf in zip(paths, leaves, strict=True) if isinstance(leaf, _INPUTS)}

    def flat_function(*tensors: Tensor) -> Any:
        fed = dict(zip(given, tensors, strict=True))
        arguments.arguments = structure.unflatten(map(fed.get, paths, leaves))  # type: ignore[assignment]
        return optree.tree_map(asarray, function(*arguments.args, **arguments.kwargs))

    inputs = _names(list(given), "input")
    specs = [
        x if isinstance(x, TensorSpec) else TensorSpec(*asarray(x).type) for x in given.values()
    ]
    _save_flat(flat_function, inputs, specs, path)


def _save_flat(
    function: FlatFunction, inputs: Sequence[str], specs: Sequence[TensorSpec], path: Path
) -> None:
    tracing = _trace(function, inputs, specs)
    if not tracing.nesting.num_leaves:
        raise OpweaveError("The function returns no tensor, and a saved model needs an output.")
    _write(tracing, inputs, _names(tracing.nesting.paths(), "output"), path)


def _by_name(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> inspect.BoundArguments:
    try:
        return inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError) as error:
        raise OpweaveError(
            f"The function cannot be traced: {error}. Give ow.save an example or a TensorSpec for "
            "each argument, or give ow.function an input_signature."
        ) from None


def _names(paths: Sequence[tuple[Any, ...]], stem: str) -> list[str]:
    """Name each leaf of a nest after its keys. Those that start with a position are numbered."""
    names = [
        "_".join(map(str, path if path and isinstance(path[0], str) else (stem, *(path or [0]))))
        for path in paths
    ]
    for name, count in Counter(names).items():
        if count > 1:
            raise OpweaveError(f"Two {stem}s would both be named {name!r}. Rename one.")
    return names


def _trace(function: FlatFunction, names: Sequence[str], specs: Sequence[TensorSpec]) -> Tracing:
    for name, spec in zip(names, specs, strict=True):
        if spec.dtype is None or spec.shape is None or spec.kind != "dense":
            raise UnsupportedError(
                f"Tracing needs a dense tensor of known type and rank, but {name!r} is {spec}. "
                "Save a function that calls the model, with a TensorSpec for each input."
            )
    with keeping_host_ops():
        try:
            return trace_function(function, _types(specs, least=0))
        except NotStaticError:
            pass
        try:
            return trace_function(function, _types(specs, least=1))
        except NotStaticError as error:
            message = f"This cannot be saved as one graph for all its inputs. {error.message}"
            raise UnsupportedError(message, node=error.node) from error


def _types(specs: Sequence[Any], least: int) -> list[TensorType]:
    def dim(size: int | None) -> dims.Dim:
        if size is None:
            return dims.fresh(least=least)
        if not isinstance(size, int | np.integer) or size < 0:
            raise ShapeError(f"An input's size is a whole number or None, not {size!r:.60}.")
        return int(size)

    return [TensorType(spec.dtype, tuple(map(dim, spec.shape))) for spec in specs]


def _write(tracing: Tracing, inputs: Sequence[str], outputs: Sequence[str], path: Path) -> None:
    export = Export(tracing, inputs, outputs, freeze=writing.is_graph_path(path))
    if writing.is_graph_path(path):
        writing.write_graphdef(path, export.graph_def())
    else:
        writing.write_saved_model(path, *export.saved_model())
