"""TensorList ops, and TensorFlow 1's TensorArray ops, whose list travels as their `flow`."""

from dataclasses import dataclass, replace
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.dtypes import DType
from opweave.errors import ShapeError, UnsupportedError
from opweave.formats.graph import ElementType, Shape
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.tensor_list import Declared, TensorList, as_scalar
from opweave.ir.dims import Dim


def _declared(element_shape: Tensor) -> Declared:
    """The scalar -1 stands for an unknown rank."""
    if element_shape.ndim > 1:
        raise ShapeError(f"An element shape must be a vector, not {element_shape.type}.")
    return tuple(ops.to_dims(element_shape)) if element_shape.ndim else None


def _from_attr(shape: Shape) -> Declared:
    return None if shape is None else tuple(-1 if size is None else size for size in shape)


def _count(size: Tensor) -> Dim:
    count: Dim = ops.to_dims(as_scalar(size))
    ops.require(count, "A list cannot have {} elements.", count)
    return count


@lowers("EmptyTensorList")
def empty(
    element_shape: Tensor, max_num_elements: Tensor, *, element_dtype: ElementType
) -> TensorList:
    return TensorList(element_dtype, _declared(element_shape), 0, limit=as_scalar(max_num_elements))


@lowers("TensorListReserve")
def reserve(
    element_shape: Tensor, num_elements: Tensor, *, element_dtype: ElementType
) -> TensorList:
    return TensorList(element_dtype, _declared(element_shape), _count(num_elements))


@lowers("TensorListFromTensor")
def from_tensor(tensor: Tensor, element_shape: Tensor) -> TensorList:
    return TensorList(tensor.dtype, _declared(element_shape), 0).holding(tensor)


@lowers("TensorListSplit")
def split(tensor: Tensor, element_shape: Tensor, lengths: Tensor) -> TensorList:
    return TensorList(tensor.dtype, _declared(element_shape), 0).holding_parts(tensor, lengths)


@lowers("TensorListScatter")
def scatter(tensor: Tensor, indices: Tensor, element_shape: Tensor) -> TensorList:
    return TensorList(tensor.dtype, _declared(element_shape), 0).scatter(indices, tensor, grow=True)


@lowers("TensorListScatterV2")
def scatter_v2(
    tensor: Tensor, indices: Tensor, element_shape: Tensor, num_elements: Tensor
) -> TensorList:
    """With -1 for `num_elements`, the list is as long as the indices need."""
    count = as_scalar(num_elements)
    is_inside = (count == -1) | (ops.as_indices(indices) < count)
    ops.check(is_inside, "The index {} is out of range for a list of {} elements.", indices, count)
    items = reserve(element_shape, ops.maximum(count, 0), element_dtype=tensor.dtype)
    return items.scatter(indices, tensor, grow=True)


@lowers("TensorListScatterIntoExistingList")
def scatter_into(input_handle: TensorList, tensor: Tensor, indices: Tensor) -> TensorList:
    return input_handle.scatter(indices, tensor, grow=True)


@lowers("TensorListSetItem")
def set_item(
    input_handle: TensorList,
    index: Tensor,
    item: Tensor,
    *,
    resize_if_index_out_of_bounds: bool = False,
) -> TensorList:
    return input_handle.write(index, item, grow=resize_if_index_out_of_bounds)


@lowers("TensorListGetItem")
def get_item(
    input_handle: TensorList, index: Tensor, element_shape: Tensor, *, element_dtype: ElementType
) -> Tensor:
    return input_handle.expecting(element_dtype, _declared(element_shape)).read(index)


@lowers("TensorListGather")
def gather(
    input_handle: TensorList, indices: Tensor, element_shape: Tensor, *, element_dtype: ElementType
) -> Tensor:
    return input_handle.expecting(element_dtype, _declared(element_shape)).gather(indices)


@lowers("TensorListStack")
def stack(
    input_handle: TensorList,
    element_shape: Tensor,
    *,
    element_dtype: ElementType,
    num_elements: int = -1,
) -> Tensor:
    rows = input_handle.expecting(element_dtype, _declared(element_shape)).stack()
    if num_elements == -1:
        return rows
    message = "The list has {} elements, not {}.", rows.type.shape[0], num_elements
    return ops.conform(rows, (num_elements, *rows.type.shape[1:]), *message)


@lowers("TensorListConcat", outputs=("tensor", "lengths"))
def concat(
    input_handle: TensorList, *, element_dtype: ElementType, element_shape: Shape = None
) -> tuple[Tensor, Tensor]:
    return input_handle.expecting(element_dtype, _from_attr(element_shape)).concat()


@lowers("TensorListConcatV2", outputs=("tensor", "lengths"))
def concat_v2(
    input_handle: TensorList,
    element_shape: Tensor,
    leading_dims: Tensor,
    *,
    element_dtype: ElementType,
) -> tuple[Tensor, Tensor]:
    return input_handle.expecting(element_dtype, _declared(element_shape)).concat(leading_dims)


@lowers("TensorListConcatLists")
def concat_lists(input_a: TensorList, input_b: TensorList) -> TensorList:
    return input_a.extend(input_b)


@lowers("TensorListPushBack")
def push_back(input_handle: TensorList, tensor: Any) -> TensorList:
    if not isinstance(tensor, Tensor):
        raise UnsupportedError("Lists of lists or of resources are not supported.")
    return input_handle.push(tensor)


@lowers("TensorListPopBack", outputs=("output_handle", "tensor"))
def pop_back(
    input_handle: TensorList, element_shape: Tensor, *, element_dtype: ElementType
) -> tuple[TensorList, Tensor]:
    rest, last = input_handle.expecting(element_dtype, _declared(element_shape)).pop()
    return replace(rest, declared=input_handle.declared), last


@lowers("TensorListResize")
def resize(input_handle: TensorList, size: Tensor) -> TensorList:
    return input_handle.resize(size)


@lowers("TensorListLength")
def length(input_handle: TensorList) -> Tensor:
    return ops.astype(input_handle.length, dtypes.int32)


@lowers("TensorListElementShape")
def element_shape_of(input_handle: TensorList, *, shape_type: DType) -> Tensor:
    return ops.from_dims(-1 if input_handle.declared is None else input_handle.declared, shape_type)


@dataclass(frozen=True)
class ArrayHandle:
    """Unlike TensorFlow, we do not refuse a second write to an element, or a second read of it."""

    grows: bool


@lowers("TensorArrayV3", outputs=("handle", "flow"))
def array(
    size: Tensor, *, dtype: ElementType, element_shape: Shape = None, dynamic_size: bool = False
) -> tuple[ArrayHandle, TensorList]:
    return ArrayHandle(dynamic_size), TensorList(dtype, _from_attr(element_shape), _count(size))


@lowers("TensorArrayWriteV3")
def array_write(
    handle: ArrayHandle, index: Tensor, value: Tensor, flow_in: TensorList
) -> TensorList:
    return flow_in.write(index, value, grow=handle.grows)


@lowers("TensorArrayScatterV3")
def array_scatter(
    handle: ArrayHandle, indices: Tensor, value: Tensor, flow_in: TensorList
) -> TensorList:
    return flow_in.scatter(indices, value, grow=handle.grows)


@lowers("TensorArraySplitV3")
def array_split(
    handle: ArrayHandle, value: Tensor, lengths: Tensor, flow_in: TensorList
) -> TensorList:
    items = flow_in.holding_parts(value, lengths)
    fits = flow_in.length <= items.length if handle.grows else flow_in.length == items.length
    ops.check(fits, "An array of {} elements cannot take {} parts.", flow_in.length, items.length)
    return items


@lowers("TensorArrayReadV3")
def array_read(
    handle: ArrayHandle, index: Tensor, flow_in: TensorList, *, dtype: ElementType
) -> Tensor:
    return flow_in.expecting(dtype).read(index)


@lowers("TensorArrayGatherV3")
def array_gather(
    handle: ArrayHandle,
    indices: Tensor,
    flow_in: TensorList,
    *,
    dtype: ElementType,
    element_shape: Shape = None,
) -> Tensor:
    return flow_in.expecting(dtype, _from_attr(element_shape)).gather(indices)


@lowers("TensorArrayConcatV3", outputs=("value", "lengths"))
def array_concat(
    handle: ArrayHandle,
    flow_in: TensorList,
    *,
    dtype: ElementType,
    element_shape_except0: Shape = None,
) -> tuple[Tensor, Tensor]:
    declared = None if element_shape_except0 is None else (None, *element_shape_except0)
    return flow_in.expecting(dtype, _from_attr(declared)).concat()


@lowers("TensorArraySizeV3")
def array_size(handle: ArrayHandle, flow_in: TensorList) -> Tensor:
    return length(flow_in)


@lowers("TensorArrayCloseV3")
def array_close(handle: ArrayHandle) -> None:
    return None
