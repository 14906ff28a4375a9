"""What a back end makes of a graph, as plain data, and running that. It imports no compiler.

A script is Python source that defines `run`. Only numbered names and those in `_HELPERS` appear in
it, so nothing from a model is ever code. Compiled models store scripts: keep what those names mean.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from opweave import dtypes
from opweave.core.tensor import Tensor
from opweave.dtypes import Array, DType
from opweave.errors import OpweaveError
from opweave.runtime import arenas, cancel
from opweave.runtime.gate import Code, Guard, addresses
from opweave.runtime.loader import Image

if TYPE_CHECKING:
    from opweave.backends.profile import KernelTime

Runner: TypeAlias = Callable[..., tuple[Any, ...]]
# Takes arrays or tensors, and returns a tensor or a tuple of them, or None if it does not apply.
FastCall: TypeAlias = Callable[..., Any]
_Types: TypeAlias = Sequence[tuple[DType, Sequence[int]]]
_FILE = "<opweave program>"


class Script(NamedTuple):
    """The host's part: `weights` are the names of the weights, `origins` each line's model node."""

    text: str
    constants: Mapping[str, Any]
    weights: Sequence[str]
    origins: Mapping[int, str]


class NativeCode(NamedTuple):
    """The regions that a script calls. If one short region is all that it does, `fast_call` has
    that region's name and the types of its inputs and results.
    """

    image: Image
    support: Image
    fast_call: tuple[str, _Types, _Types] | None = None


class Executable:
    """A compiled `run` graph. Under profiling, `counters` has those of each region's kernels.

    Under debugging, `listing` is the text that the native code was compiled from.
    """

    def __init__(
        self,
        script: Script,
        native: NativeCode | None = None,
        kernels: Sequence["KernelTime"] = (),
        counters: Sequence[tuple[Sequence["KernelTime"], Array]] = (),
        listing: str = "",
    ) -> None:
        self.script, self.native, self.listing = script, native, listing
        self._kernels, self._counters = kernels, counters

    @functools.cached_property
    def _code(self) -> Code:
        assert self.native is not None
        return Code(self.native.image, self.native.support)

    @functools.cached_property
    def _bytecode(self) -> Any:
        return compile(self.script.text, _FILE, "exec")

    @property
    def kernels(self) -> list["KernelTime"]:
        """What the calls so far have cost, if it was compiled with `profile`."""
        for kernels, counters in self._counters:
            for kernel, (nanoseconds, calls, flops) in zip(kernels, counters.tolist(), strict=True):
                kernel.seconds, kernel.calls, kernel.flops = nanoseconds / 1e9, calls, flops
        return list(self._kernels)

    def link(self, weights: Sequence[Array]) -> Runner:
        """Return the function from inputs to outputs, given the graph's captures in order.

        It may be called from many threads at once. Its results share memory with nothing but
        donated inputs.
        """
        namespace = {**_HELPERS, **self.script.constants}
        namespace.update(zip(self.script.weights, weights, strict=True))
        namespace["explain"] = functools.partial(_explain, self.script.origins)
        if self.native is not None:
            namespace["region"] = self._code.function
            namespace["routines"] = self._code.routines
        exec(self._bytecode, namespace)
        return namespace.pop("run")  # Left there, it would form a cycle that holds the weights.

    def fast_call(self, weights: Sequence[Array], guard: Guard) -> FastCall | None:
        """Return a way to call it without Python, for as long as the guard holds, if any."""
        if self.native is None or self.native.fast_call is None:
            return None
        name, inputs, results = self.native.fast_call
        return self._code.fast_call(name, weights, guard, Tensor, inputs, results)


def _fault(
    kind: type[OpweaveError],
    message: str,
    node: str | None,
    stored: Sequence[DType],
    arena: Array,
    details: Sequence[Any],
) -> OpweaveError:
    """Explain a region's failed check, which left elements of the `stored` types in the arena."""
    words = zip(arena[: 8 * len(stored)].reshape(-1, 8), stored, strict=True)
    return kind(
        message.format(*(word.view(dtype)[0] for word, dtype in words), *details), node=node
    )


def _wrong_result(result: Array, declared: str) -> OpweaveError:
    got = f"{dtypes.name(result.dtype)}{list(result.shape)}"
    return OpweaveError(f"A host function returned {got} where it declared {declared}.")


def _is_free(array: Array, *others: Array) -> bool:
    return array.flags.carray and not any(np.may_share_memory(array, other) for other in others)


def _explain(origins: Mapping[int, str], error: Exception) -> None:
    """Raise the error again, with the name of the node on whose line it arose."""
    node = None
    frame: TracebackType | None = error.__traceback__
    while frame is not None and frame.tb_frame.f_code.co_filename == _FILE:
        node, frame = origins.get(frame.tb_lineno), frame.tb_next
    if isinstance(error, OpweaveError):
        error.node = error.node or node
    elif isinstance(error, MemoryError | ValueError | IndexError | OverflowError):
        raise OpweaveError(f"{type(error).__name__}: {error}", node=node) from error
    raise error


_HELPERS = {
    "addresses": addresses,
    "array": np.array,
    "asarray": np.asarray,
    "check_cancelled": cancel.check,
    "empty": np.empty,
    "errstate": np.errstate,
    "fault": _fault,
    "give_back": arenas.give_back,
    "is_free": _is_free,
    "routines": None,
    "take_arena": arenas.take,
    "wrong_result": _wrong_result,
}
