"""`ow.ParallelDevice`: one computation on several devices at once."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import optree

from opweave import operations as ops
from opweave.core.device import Device
from opweave.core.device import device as find_device
from opweave.core.primitive import context
from opweave.core.tensor import Tensor, placed
from opweave.core.variable import Variable
from opweave.errors import OpweaveError, ShapeError
from opweave.namespace.arguments import as_axis, as_float, as_tensor
from opweave.parallel.handle import Handle
from opweave.parallel.job import Job, stop_at_exit
from opweave.parallel.tensor import ParallelTensor, given_to, located, pack, parts_of

_ARRAYS = (Tensor, Variable, np.ndarray, np.generic)


class ParallelDevice:
    """Several devices, its components, that run the same function on values of their own.

    Wherever a method takes a value, that may nest in tuples, lists and dicts.
    """

    def __init__(self, components: Iterable[str]) -> None:
        is_list = isinstance(components, Iterable) and not isinstance(components, str)
        self._devices = tuple(map(find_device, components)) if is_list else ()
        if not self._devices:
            raise OpweaveError(
                "A ParallelDevice takes a list of one or more devices, such as "
                f"['cpu:0', 'cpu:1'], not {components!r:.60}."
            )
        stop_at_exit()

    @property
    def components(self) -> tuple[Device, ...]:
        """The devices that it spans, in order."""
        return self._devices

    def pack(self, values: Sequence[Any], /) -> Any:
        """Put each of the values on its component, and return them as parallel tensors."""
        _expect_eager()
        is_list = isinstance(values, list | tuple)
        if not is_list or len(values) != len(self._devices):
            raise OpweaveError(
                f"pack takes a list of {len(self._devices)} values, one for each component, not "
                f"{len(values) if is_list else f'a {type(values).__name__}'}."
            )
        return pack(values, self._devices)

    def unpack(self, value: Any, /) -> list[Any]:
        """Return each component's value. The tensors stay on their devices."""
        leaves, structure = optree.tree_flatten(value)
        columns = [parts_of(leaf, self._devices) for leaf in leaves]
        indices = range(len(self._devices))
        return [structure.unflatten([parts[index] for parts in columns]) for index in indices]

    def broadcast(self, value: Any, /) -> Any:
        """Put the same value on every component."""
        return self.pack([optree.tree_map(as_tensor, value)] * len(self._devices))

    def split(self, value: Any, /, *, axis: int = 0) -> Any:
        """Give each component a slice along `axis`. If need be, the first ones get one row more."""
        _expect_eager()

        def split_one(path: Sequence[Any], leaf: Any) -> Any:
            x = as_tensor(leaf)
            if not x.ndim:
                raise ShapeError(
                    f"The value{located(path)} is a scalar, which cannot be split. "
                    "split takes arrays, and a list is a nest of them."
                )
            before = (slice(None),) * as_axis(axis, x.ndim)
            share, extra = divmod(int(x.type.shape[len(before)]), len(self._devices))
            bounds = [at * share + min(at, extra) for at in range(len(self._devices) + 1)]
            return self.pack([x[(*before, slice(*ends))] for ends in itertools.pairwise(bounds)])

        return optree.tree_map_with_path(split_one, value)

    def concat(self, value: Any, /, *, axis: int = 0, device: str = "cpu") -> Any:
        """Join the components' values along `axis`, on `device`."""
        return self._combine(
            value, device, lambda xs: ops.concat(xs, axis=as_axis(axis, xs[0].ndim))
        )

    def sum(self, value: Any, /, *, device: str = "cpu") -> Any:
        """Add the components' values in their order, on `device`."""
        return self._combine(value, device, lambda xs: ops.astype(_total(xs), xs[0].dtype))

    def mean(self, value: Any, /, *, device: str = "cpu") -> Any:
        """Average the components' values, on `device`. Integers become the default float."""

        def average(parts: list[Tensor]) -> Tensor:
            floats = list(map(as_float, parts))
            return ops.astype(_total(floats) / len(floats), floats[0].dtype)

        return self._combine(value, device, average)

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Start the function and join it."""
        return self.start(function, *args, **kwargs).join()

    def start(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Handle:
        """Call the function on all components at once, each on a thread, and do not wait.

        In place of a parallel tensor a component gets its own part, and in place of an array, a
        tensor or a variable, the value on its device. Other arguments are passed as they are.
        """
        _expect_eager()
        if not callable(function):
            raise OpweaveError(f"A ParallelDevice runs a function, not {function!r:.60}.")
        arguments: Any = args, kwargs
        leaves, structure = optree.tree_flatten(arguments)
        sources = list(map(self._source_of, leaves))

        def call(index: int) -> Any:
            nested: Any = structure.unflatten([source(index) for source in sources])
            results = function(*nested[0], **nested[1])
            return optree.tree_map(lambda x: placed(as_tensor(x), self._devices[index]), results)

        return Handle(Job(call, [device.name for device in self._devices]), self._devices)

    def __repr__(self) -> str:
        return f"ParallelDevice({[device.name for device in self._devices]})"

    def _source_of(self, leaf: Any) -> Callable[[int], Any]:
        """Return what gives a component this argument. The copies to the devices then overlap."""
        if isinstance(leaf, ParallelTensor):
            return parts_of(leaf, self._devices).__getitem__
        if not isinstance(leaf, _ARRAYS):
            return lambda index: leaf
        x = as_tensor(leaf)  # A variable is read once, so all components see the same value.
        return lambda index: given_to(x, self._devices[index])

    def _combine(self, value: Any, device: str, combine: Callable[[list[Tensor]], Tensor]) -> Any:
        _expect_eager()
        target = find_device(device)

        def combine_one(path: Sequence[Any], leaf: Any) -> Tensor:
            try:
                return combine([placed(part, target) for part in parts_of(leaf, self._devices)])
            except OpweaveError as error:
                if not path:
                    raise
                raise type(error)(f"In the value{located(path)}: {error.message}") from None

        return optree.tree_map_with_path(combine_one, value)


def _total(parts: list[Tensor]) -> Tensor:
    """Add from the first to the last. Half-precision floats are added as float32."""
    ops.expect_kind("A sum across components", parts[0], "iufc")
    for index, part in enumerate(parts):
        if part.type.shape != parts[0].type.shape:
            raise ShapeError(
                f"Components can be added only if they have one shape, but component 0 is "
                f"{parts[0].type} and component {index} is {part.type}."
            )
    return functools.reduce(ops.add, map(ops.widened, parts))


def _expect_eager() -> None:
    if context.trace is not None:
        raise OpweaveError(
            "A ParallelDevice cannot be used inside a function that is traced. "
            "Turn it around: parallel.run(ow.function(f), x) or parallel.run(ow.grad(f), x)."
        )
