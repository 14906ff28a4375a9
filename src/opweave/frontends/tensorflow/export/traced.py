"""A traced function as a TensorFlow graph, with its variables kept or frozen."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opweave import dtypes
from opweave.core.variable import Variable, current_array
from opweave.dtypes import Array
from opweave.errors import OpweaveError, UnsupportedError, quoted
from opweave.execution.tracing import Tracing
from opweave.formats import protos
from opweave.formats.graph import Shape
from opweave.formats.tensors import encode_tensor
from opweave.frontends.tensorflow.export import encoding, host, movement, reductions  # noqa: F401
from opweave.frontends.tensorflow.export.builder import Builder, Output, outputs_of
from opweave.frontends.tensorflow.export.emitter import Emitter, declared_shape
from opweave.frontends.tensorflow.host.tables import Content
from opweave.ir import dims
from opweave.ir.graph import Value


@dataclass(frozen=True)
class _Stored:
    """A variable of the graph. Its node's name is also its key in the checkpoint."""

    handle: Output
    snapshot: Output
    value: Array
    trainable: bool

    @property
    def name(self) -> str:
        return self.handle.endpoint.node


class Export:
    """The graph of a tracing, whose inputs and outputs get these names."""

    def __init__(
        self, tracing: Tracing, inputs: Sequence[str], outputs: Sequence[str], *, freeze: bool
    ) -> None:
        if freeze and tracing.written:
            raise OpweaveError(
                f"A frozen graph has no state, but each call changes "
                f"{quoted(v.name for v in tracing.written)}. Save a SavedModel instead."
            )
        self._op, self._freeze = Builder(), freeze
        self._emit = Emitter(self._op)
        self._variables: dict[Variable, _Stored] = {}
        self._table_imports: list[str] = []
        graph = tracing.graph
        names = [self._op.reserve(key.removesuffix(":0")) for key in (*inputs, *outputs)]
        given = graph.inputs[: len(inputs)]
        fed = [
            self._op("Placeholder", name=name, dtype=value.type.dtype, shape=declared_shape(value))
            for name, value in zip(names, given, strict=False)
        ]
        changed = dict(zip(tracing.written, graph.outputs[len(outputs) :], strict=True))
        state = [self._read(variable, changed.get(variable)) for variable in tracing.read]
        results = self._emit.run(graph, [*fed, *state])
        self._refuse_empty(given, inputs)
        # As in a call of the function, variables change only once all else has succeeded.
        done = [*self._emit.effects, *(x.endpoint.node for x in (*state, *results))]
        for (variable, value), new in zip(changed.items(), results[len(outputs) :], strict=True):
            handle = self._stored(variable, value).handle
            self._emit.effects.append(
                self._op.add("AssignVariableOp", handle, new, after=done).name
            )
        fetched = [
            self._op("Identity", result, name=name, after=self._emit.effects)
            for name, result in zip(names[len(inputs) :], results, strict=False)
        ]
        self._signature = encoding.encode_signature(
            _infos(inputs, fed, given), _infos(outputs, fetched, graph.outputs)
        )

    def graph_def(self) -> Any:
        return encoding.encode_graph(self._op)

    def saved_model(self) -> tuple[Any, dict[str, Array]]:
        """Return the SavedModel message, and the tensors of its checkpoint."""
        variables = list(self._variables.values())
        saver, restores = self._saver(variables) if variables else (None, [])
        init = self._op.add("NoOp", after=self._table_imports) if self._table_imports else None
        model = encoding.encode_saved_model(self.graph_def(), self._signature)
        meta = model.meta_graphs[0]
        if saver:
            meta.saver_def.CopyFrom(saver)
        if init:
            meta.collection_def["saved_model_main_op"].node_list.value.append(init.name)
        for stored, restore in zip(variables, restores, strict=True):
            described = protos.VariableDef(
                variable_name=stored.handle.name,
                initializer_name=restore,
                snapshot_name=stored.snapshot.name,
                is_resource=True,
                trainable=stored.trainable,
            )
            for collection in ["variables", *["trainable_variables"] * stored.trainable]:
                meta.collection_def[collection].bytes_list.value.append(
                    described.SerializeToString()
                )
        return model, {stored.name: stored.value for stored in variables}

    def _refuse_empty(self, values: Sequence[Value], names: Sequence[str]) -> None:
        """A trace may have assumed that a size is not 0, which a placeholder's shape cannot say."""
        for value, name in zip(values, names, strict=True):
            for axis, size in enumerate(value.type.shape):
                if not isinstance(size, int) and dims.at_least(size, 1):
                    is_filled = self._op("Greater", self._emit.size(size), 0)
                    self._emit.require(is_filled, f"Axis {axis} of {name!r} must not be empty.")

    def _read(self, variable: Variable, new: Value | None) -> Output:
        array = current_array(variable)
        if array.dtype == dtypes.opaque and not array.ndim and isinstance(array.item(), Content):
            return self._table(variable.name, array.item())
        if self._freeze:
            return self._op.constant(array, name=self._op.reserve(variable.name))
        return self._stored(variable, new).snapshot

    def _stored(self, variable: Variable, new: Value | None) -> _Stored:
        if variable not in self._variables:
            array, name = current_array(variable), self._op.reserve(variable.name)
            shape: Shape = array.shape if new is None or new.type.shape == array.shape else None
            handle = self._op(
                "VarHandleOp", name=name, shared_name=name, dtype=array.dtype, shape=shape
            )
            snapshot = self._op("ReadVariableOp", handle, dtype=array.dtype)
            self._variables[variable] = _Stored(handle, snapshot, array, variable.trainable)
        return self._variables[variable]

    def _table(self, name: str, content: Content) -> Output:
        if (content.keys.shape[1], content.values.shape[1]) != (1, 1):
            raise UnsupportedError(f"The table {name!r} holds vectors, so it cannot be traced out.")
        keys, values = content.keys.ravel(), content.values.ravel()
        # Graphs in one TensorFlow process share a table by its name, so that must tell its content.
        digest = hashlib.sha256(
            b"".join(encode_tensor(x).SerializeToString() for x in (keys, values))
        )
        types: dict[str, Any] = {"key_dtype": keys.dtype, "value_dtype": values.dtype}
        handle = self._op("HashTableV2", shared_name=f"table_{digest.hexdigest()[:16]}", **types)
        filled = self._op.add("LookupTableImportV2", handle, keys, values).name
        if self._freeze:  # A GraphDef has no init op. Filling a table again does nothing.
            return self._op("Identity", handle, after=[filled])
        self._table_imports.append(filled)
        return handle

    def _saver(self, variables: Sequence[_Stored]) -> tuple[Any, list[str]]:
        """Return the SaverDef, and the name of the node that restores each variable."""
        op = self._op
        prefix = op("PlaceholderWithDefault", "model", shape=(), name=op.reserve("save/filename"))
        keys = op.constant([stored.name for stored in variables])
        whole = op.constant(np.full(len(variables), b"", object))
        save = op.add("SaveV2", prefix, keys, whole, [stored.snapshot for stored in variables])
        types = [stored.value.dtype for stored in variables]
        values = outputs_of(op.add("RestoreV2", prefix, keys, whole, dtypes=types))
        restores = [
            op.add("AssignVariableOp", stored.handle, value).name
            for stored, value in zip(variables, values, strict=True)
        ]
        saver = protos.SaverDef(
            filename_tensor_name=prefix.name,
            save_tensor_name=op("Identity", prefix, after=[save.name]).name,
            restore_op_name=op.add("NoOp", after=restores).name,
            version="V2",
        )
        return saver, restores


def _infos(
    keys: Sequence[str], tensors: Sequence[Output], values: Sequence[Value]
) -> Mapping[str, Any]:
    return {
        key: encoding.tensor_info(tensor, declared_shape(value))
        for key, tensor, value in zip(keys, tensors, values, strict=False)
    }
