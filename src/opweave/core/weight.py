"""One value of a variable, held once however many models and programs use it."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opweave.core.tensor import Data
    from opweave.dtypes import Array, DType

# Names are stored in the compile cache, so one that stands for no content must never recur.
_PROCESS = os.urandom(8)
_serials = itertools.count()


class Weight:
    """An array that never changes. Assignment replaces the weight, so its identity is the version.

    One that `is_loaded` has a name that stands for its content, in any process.
    """

    __slots__ = ("_data", "_dropped", "_may_drop", "_name", "is_loaded", "type")

    def __init__(self, data: Data) -> None:
        if (flags := getattr(data, "flags", None)) is not None:
            flags.writeable = False
        self._data: Data | None = data
        self._name: bytes | None = None
        self._may_drop = self.is_loaded = False
        self.type: tuple[DType, tuple[Any, ...]] = data.dtype, data.shape

    @property
    def data(self) -> Data:
        """The elements. Whoever asks for them is likely to ask again, so they stay."""
        if (data := self._data) is None:
            self._may_drop = False
            self._data = data = self.peek()
        return data

    def peek(self) -> Data:
        """Return the elements, without keeping them if they had been dropped."""
        if (data := self._data) is not None:
            return data
        original, rebuild = self._dropped
        return rebuild() if (array := original()) is None else array

    @property
    def name(self) -> bytes:
        if self._name is None:
            self._name = unique_name()
        return self._name

    @property
    def can_drop(self) -> bool:
        return self._may_drop and self._data is not None

    def mark_loaded(self, name: bytes) -> None:
        self._name, self.is_loaded, self._may_drop = name, True, True

    def drop(self, rebuild: Callable[[], Array]) -> None:
        """Free the elements of a loaded weight, which `rebuild` gives back on demand."""
        if self._may_drop and (data := self._data) is not None:
            self._dropped = weakref.ref(data), rebuild
            self._data = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self.peek(),)


def unique_name() -> bytes:
    return b"%s %d %d" % (_PROCESS, os.getpid(), next(_serials))
