"""Variables, both resources and TensorFlow 1's references."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from opweave import config, dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.core.trace import context
from opweave.core.variable import Variable, write
from opweave.dtypes import DType
from opweave.errors import DTypeError, OpweaveError, ShapeError
from opweave.formats.graph import ElementType, Node
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import REGISTRY, Assignable, Ref, Static, lowers
from opweave.frontends.tensorflow import subscripts
from opweave.frontends.tensorflow.subscripts import Masks

VARIABLE_OPS = ("VarHandleOp", "VariableV2", "Variable")
INITIALISING_OPS = ("AssignVariableOp", "Assign")
_ANONYMOUS = b"cd2c89b7-88b7-44c8-ad83-06c2a9158347"
# Having no value is a type of its own, so that programs are traced again when it ends.
_NO_VALUE = Tensor(np.empty((0,) * config.MAX_RANK, dtypes.bool_))

Combine = Callable[[Tensor, Tensor], Tensor]


class GraphVariable(Variable):
    """A variable of a graph, which has no value until an op assigns one."""

    def __init__(self, name: str) -> None:
        self._hold(_NO_VALUE, name, trainable=False)

    def has_value(self) -> bool:
        return super().read().type != _NO_VALUE.type

    def read(self) -> Tensor:
        if not self.has_value():
            raise no_value(self.name)
        return super().read()


def _has_value(variable: Variable) -> bool:
    return not isinstance(variable, GraphVariable) or variable.has_value()


def no_value(name: str) -> OpweaveError:
    return OpweaveError(
        f"The variable {name!r} is read before it is given a value. If the model is a GraphDef, "
        "which stores no values, load its .meta file, freeze it, or export a SavedModel."
    )


def key_of(node: Node) -> Hashable:
    """Return a variable's key among the resources. Nodes share one by naming it alike."""
    shared = node.attrs.get("shared_name", b"")
    name = node.name.encode() if shared in (b"", _ANONYMOUS) else shared
    return "variable", node.attrs.get("container", b""), name


@lowers("VarHandleOp")
def var_handle(*, scope: Scope) -> GraphVariable:
    assert scope.node is not None
    return scope.resources.setdefault(key_of(scope.node), GraphVariable(scope.node.name))


@lowers("VariableV2", "Variable")
def variable(*, scope: Scope) -> Ref:
    return Ref(var_handle(scope=scope))


@lowers("RefIdentity")
def ref_identity(input: Assignable) -> Assignable:
    return input


@lowers("ReadVariableOp")
def read_variable(resource: Variable, *, dtype: ElementType) -> Tensor:
    value = resource.read()
    if value.dtype != dtype:
        raise DTypeError(f"The variable {resource.name!r} is {value.type}, not {dtype}.")
    return value


@lowers("VarIsInitializedOp")
def var_is_initialized(resource: Variable) -> Tensor:
    return ops.asarray(_has_value(resource))


@lowers("IsVariableInitialized")
def is_variable_initialized(ref: Ref) -> Tensor:
    return ops.asarray(_has_value(ref.variable))


@lowers("VariableShape")
def variable_shape(input: Variable, *, out_type: DType = dtypes.int32) -> Tensor:
    return ops.shape_of(input.read(), out_type)


@lowers("DisableCopyOnRead")
def disable_copy_on_read(resource: Variable) -> None:
    return None


@lowers("AssignVariableOp")
def assign_variable(resource: Variable, value: Tensor, *, validate_shape: bool = False) -> None:
    if _has_value(resource):
        value, old = ops.same_type("An assignment", value, resource.read())
        if validate_shape:
            value = _fitted(value, old)
    write(resource, value)


def _fitted(value: Tensor, old: Tensor) -> Tensor:
    return ops.conform(
        value, old.type.shape, "A variable of {} cannot take {}.", old.type, value.type
    )


def _accumulate(resource: Variable, value: Tensor, *, combine: Combine) -> None:
    old = resource.read()
    write(resource, combine(old, _fitted(value, old)))


@lowers("AssignAddVariableOp")
def assign_add_variable(resource: Variable, value: Tensor) -> None:
    _accumulate(resource, value, combine=ops.add)


@lowers("AssignSubVariableOp")
def assign_sub_variable(resource: Variable, value: Tensor) -> None:
    _accumulate(resource, value, combine=ops.subtract)


def _assigning(ref: Assignable, update: Callable[[Variable], None]) -> Assignable:
    """Freezing turns a variable into a constant but leaves the ops that assign to it, as in the
    training branch of a batch norm. Those give the new value and store nothing.
    """
    if isinstance(ref, Ref):
        update(ref.variable)
        return ref
    scratch = GraphVariable("frozen")
    write(scratch, ref)
    update(scratch)
    return _discarded(scratch)


def _discarded(variable: Variable) -> Tensor:
    """Return the last value of a variable that only this call knows, which then keeps no state."""
    value = variable.read()
    if context.trace is not None:
        context.trace.written.pop(variable, None)
    return value


@lowers("Assign")
def assign(ref: Assignable, value: Tensor, *, validate_shape: bool = True) -> Assignable:
    return _assigning(ref, lambda to: assign_variable(to, value, validate_shape=validate_shape))


@lowers("AssignAdd")
def assign_add(ref: Assignable, value: Tensor) -> Assignable:
    return _assigning(ref, lambda to: assign_add_variable(to, value))


@lowers("AssignSub")
def assign_sub(ref: Assignable, value: Tensor) -> Assignable:
    return _assigning(ref, lambda to: assign_sub_variable(to, value))


def _register_slice_assign(name: str, kind: Any) -> None:
    @lowers(name)
    def strided_slice_assign(
        ref: kind,
        begin: Tensor,
        end: Tensor,
        strides: Static,
        value: Tensor,
        *,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> Any:
        masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
        variable = ref.variable if kind is Ref else ref
        old = variable.read()
        write(variable, subscripts.decode(old.ndim, begin, end, strides, masks).write(old, value))
        return ref if kind is Ref else None


_register_slice_assign("ResourceStridedSliceAssign", Variable)
_register_slice_assign("StridedSliceAssign", Ref)


@lowers("TemporaryVariable")
def temporary_variable(*, shape: Any, dtype: DType) -> Ref:
    """TensorFlow 1 sums into one for `accumulate_n`."""
    variable = GraphVariable("temporary")
    if shape is not None and None not in shape:
        write(variable, ops.zeros(shape, dtype=dtype))
    return Ref(variable)


@lowers("DestroyTemporaryVariable")
def destroy_temporary_variable(ref: Ref) -> Tensor:
    return _discarded(ref.variable)


@lowers("ResourceGather")
def resource_gather(
    resource: Variable, indices: Tensor, *, batch_dims: int = 0, scope: Scope
) -> Tensor:
    if not batch_dims:
        return ops.gather(resource.read(), indices)
    axis = ops.asarray(batch_dims + indices.ndim if batch_dims < 0 else batch_dims)
    return REGISTRY["GatherV2"]([resource.read(), indices, axis], {"batch_dims": batch_dims}, scope)


@lowers("ResourceGatherNd")
def resource_gather_nd(resource: Variable, indices: Tensor, *, scope: Scope) -> Tensor:
    return REGISTRY["GatherNd"]([resource.read(), indices], {}, scope)


def _scatter_rows(old: Tensor, indices: Tensor, updates: Tensor, how: Any) -> Tensor:
    if not old.ndim:
        raise ShapeError("A scalar variable has no rows to update.")
    ops.check_indices(indices, old.type.shape[0])
    if not updates.ndim:
        updates = ops.broadcast_to(updates, indices.type.shape + old.type.shape[1:])
    if how == "subtract":
        return ops.scatter(old, indices, -updates, "add")
    if how == "divide":
        return _divide_rows(old, indices, updates)
    return ops.scatter(old, indices, updates, how)


def _divide_rows(old: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Divide one row at a time: a product of the divisors could overflow where this does not."""
    rows = ops.reshape(ops.as_indices(indices), [indices.type.size])
    message = "Updates of {} do not fit indices of {}."
    updates = ops.conform(
        updates, indices.type.shape + old.type.shape[1:], message, updates.type, rows.type
    )
    divisors = ops.reshape(updates, [indices.type.size, *old.type.shape[1:]])
    divide = ops.truncate_divide if old.dtype.kind in "iu" else ops.divide

    def step(values: Any) -> list[Tensor]:
        iteration, table = values
        row = rows[iteration]
        return [iteration + 1, ops.scatter(table, row, divide(table[row], divisors[iteration]))]

    def has_more(values: Any) -> Tensor:
        return values[0] < indices.type.size

    result = ops.while_loop(has_more, step, [ops.asarray(0), old])[1]
    assert result is not None
    return result


def _register_scatter(suffix: str, update: Callable[[Tensor, Tensor, Tensor], Tensor]) -> None:
    @lowers(f"ResourceScatter{suffix}")
    def resource_scatter(resource: Variable, indices: Tensor, updates: Tensor) -> None:
        write(resource, update(resource.read(), indices, updates))

    @lowers(f"Scatter{suffix}")
    def scatter(ref: Ref, indices: Tensor, updates: Tensor) -> Ref:
        resource_scatter(ref.variable, indices, updates)
        return ref


def _scatter_nd(old: Tensor, indices: Tensor, updates: Tensor, op: str) -> Tensor:
    return REGISTRY[op]([old, indices, updates], {}, None)


_ROW_UPDATES = {"Update": "set", "Add": "add", "Sub": "subtract", "Min": "min", "Max": "max"}
for _suffix, _how in (_ROW_UPDATES | {"Mul": "multiply", "Div": "divide"}).items():
    _register_scatter(_suffix, functools.partial(_scatter_rows, how=_how))
for _suffix in _ROW_UPDATES:
    _register_scatter(f"Nd{_suffix}", functools.partial(_scatter_nd, op=f"TensorScatter{_suffix}"))
