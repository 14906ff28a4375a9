"""Branches, loops, resource variables and hash tables."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.variable import state_variable, write
from opweave.errors import DTypeError, OpweaveError
from opweave.formats.graph import Endpoint, FunctionRef, Node
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.tflite.registry import Operand, lowers, tensorflow_op


@lowers("IF")
def if_(
    flag: Operand,
    *inputs: Operand,
    then_subgraph: FunctionRef,
    else_subgraph: FunctionRef,
    scope: Scope,
) -> list[Any]:
    branches = {"then_branch": then_subgraph, "else_branch": else_subgraph}
    return tensorflow_op("If", ops.reshape(flag.tensor, ()), *inputs, scope=scope, **branches)


@lowers("WHILE")
def while_(
    *inputs: Operand, cond_subgraph: FunctionRef, body_subgraph: FunctionRef, scope: Scope
) -> list[Any]:
    # The condition may be a vector of one element, which TensorFlow would take for true.
    test = scope.function(cond_subgraph)
    shape = Node("\0shape", "Const", attrs={"value": np.zeros(0, np.int32)})
    flag = Node("\0flag", "Reshape", (*test.results, Endpoint(shape.name)))
    nodes = {**test.nodes, shape.name: shape, flag.name: flag}
    test = replace(test, nodes=nodes, results=(Endpoint(flag.name),))
    return tensorflow_op("While", *inputs, scope=scope, cond=test, body=body_subgraph)


@lowers("CALL_ONCE")
def call_once() -> None:
    """Loading has run its subgraph."""


@dataclass(frozen=True)
class VariableHandle:
    """It is also the variable's key among the model's resources."""

    container: str
    name: str


def _handle(resource: Operand) -> VariableHandle:
    if not isinstance(resource.value, VariableHandle):
        raise DTypeError(f"{resource.info.name!r} is not the handle of a variable.")
    return resource.value


@lowers("VAR_HANDLE")
def var_handle(*, container: str, shared_name: str) -> VariableHandle:
    return VariableHandle(container, shared_name)


@lowers("READ_VARIABLE")
def read_variable(resource: Operand, *, scope: Scope) -> Tensor:
    if (handle := _handle(resource)) not in scope.resources:
        raise OpweaveError(f"The variable {handle.name!r} is read before it has a value.")
    return scope.resources[handle].read()


@lowers("ASSIGN_VARIABLE")
def assign_variable(resource: Operand, value: Operand, *, scope: Scope) -> None:
    if (handle := _handle(resource)) not in scope.resources:
        empty = np.zeros([0] * value.tensor.ndim, value.dtype)
        scope.resources[handle] = state_variable(Tensor(empty), handle.name)
    write(scope.resources[handle], value.tensor)


@lowers("HASHTABLE")
def hashtable(*, table_id: int, scope: Scope, **types: Any) -> Any:
    return tensorflow_op("HashTableV2", scope=scope, shared_name=f"table {table_id}", **types)


@lowers("HASHTABLE_IMPORT")
def hashtable_import(table: Operand, keys: Operand, values: Operand) -> None:
    tensorflow_op("LookupTableImportV2", table, keys, values)


@lowers("HASHTABLE_FIND")
def hashtable_find(table: Operand, keys: Operand, default: Operand) -> Tensor:
    return tensorflow_op("LookupTableFindV2", table, keys, ops.reshape(default.tensor, ()))


@lowers("HASHTABLE_SIZE")
def hashtable_size(table: Operand) -> Tensor:
    return ops.reshape(tensorflow_op("LookupTableSizeV2", table), [1])
