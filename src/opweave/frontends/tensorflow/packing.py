"""Carrying lists, optionals and handles through branches and loops, which know only tensors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from opweave import operations as ops
from opweave.core.tensor import Tensor, is_concrete
from opweave.core.trace import context
from opweave.core.variable import Variable
from opweave.errors import DTypeError, NotStaticError
from opweave.frontends.graph.registry import Ref
from opweave.frontends.tensorflow.tensor_list import TensorList
from opweave.ir import dims
from opweave.ir.dims import Dim
from opweave.operations.control import Values

# A value's index, followed by the steps to one of its parts.
_Path: TypeAlias = tuple[int | str, ...]
_LIST_PARTS = ("buffer", "store", "grown")


@dataclass(frozen=True, eq=False)
class Optional:
    """TensorFlow's optional value. In a graph, `components` mean nothing unless `is_present`."""

    is_present: Tensor
    components: tuple[Any, ...] = ()


class Packing:
    """Gives each tensor inside some values a slot, and remembers all that is not a tensor.

    Each branch is packed in turn, and what is remembered is what holds for all. A loop's body has
    relied on that already, so after `unpack` nothing more may be forgotten.
    """

    def __init__(self) -> None:
        self._outer = context.trace
        self._forms: dict[_Path, Any] = {}
        self._slots: dict[_Path, int] = {}
        self._is_settled = False

    def pack(self, values: Mapping[int, Any]) -> Values:
        parts = dict(part for at, value in values.items() for part in self._parts((at,), value))
        for path in parts:
            if path not in self._slots:
                self._unsettle()
                self._slots[path] = len(self._slots)
        return [parts.get(path) for path in self._slots]

    def unpack(self, tensors: Values) -> dict[int, Any]:
        self._is_settled = True
        parts = dict(zip(self._slots, tensors, strict=True))
        return {int(path[0]): self._whole(path, parts) for path in self._forms if len(path) == 1}

    def _parts(self, path: _Path, value: Any) -> Iterator[tuple[_Path, Tensor | None]]:
        if isinstance(value, Ref):
            value = value.variable.read()
        if isinstance(value, Tensor):
            self._expect(path, Tensor)
            yield path, value
        elif isinstance(value, TensorList):
            value = self._rebased(path, value.allocated())
            yield from (((*path, part), getattr(value, part)) for part in _LIST_PARTS)
        elif isinstance(value, Optional):
            self._expect(path, Optional)
            yield path, value.is_present
            for index, component in enumerate(value.components):
                yield from self._parts((*path, index), component)
        else:
            self._expect(path, value)

    def _whole(self, path: _Path, parts: Mapping[_Path, Any]) -> Any:
        form = self._forms[path]
        if form is Tensor:
            return parts[path]
        if isinstance(form, TensorList):
            return replace(form, **{part: parts[*path, part] for part in _LIST_PARTS})
        if form is Optional:
            components: list[Any] = []
            while (inner := (*path, len(components))) in self._forms:
                components.append(self._whole(inner, parts))
            return Optional(parts[path], tuple(components))
        return form

    def _expect(self, path: _Path, form: Any) -> None:
        if _identity(self._forms.setdefault(path, form)) != _identity(form):
            raise NotStaticError("A branch or a loop chooses between different resources.")

    def _rebased(self, path: _Path, items: TensorList) -> TensorList:
        """Fit the remembered list to this one, and return this one with the remembered size."""
        declared = items.declared and tuple(self._outside(size, -1) for size in items.declared)
        home = items.home if items.home and items.home.depth <= self._depth else self._outer
        limit = items.limit if home is items.home else None
        size = self._outside(items.size, 0)
        first = replace(items, declared=declared, size=size, home=home, limit=limit)
        form = self._forms.setdefault(path, first)
        if not isinstance(form, TensorList) or str(form.element_type) != str(items.element_type):
            raise DTypeError("A list must keep its type through a branch or a loop.")
        shared = None
        if (
            form.declared is not None
            and declared is not None
            and len(form.declared) == len(declared)
        ):
            shared = tuple(
                a if a == b else -1 for a, b in zip(form.declared, declared, strict=True)
            )
        if shared != form.declared:
            self._unsettle()
            self._forms[path] = replace(form, declared=shared)
        if items.size == form.size:
            return items
        return replace(items, grown=items.length - form.size)

    @property
    def _depth(self) -> int:
        return self._outer.depth if self._outer else 0

    def _outside(self, size: Dim, otherwise: int) -> Dim:
        is_known = self._outer is None or all(map(self._outer.sees, dims.symbols(size)))
        return size if is_known else otherwise

    def _unsettle(self) -> None:
        if self._is_settled:
            raise NotStaticError("A loop changes what kind of value a list or an optional holds.")


def _identity(form: Any) -> Any:
    """Handles are the same if they lead to one variable, whose own `==` compares elements."""
    variable = getattr(form, "variable", form)
    return (type(form), id(variable)) if isinstance(variable, Variable) else form


def packed_loop(
    test: Callable[[Sequence[Any]], Tensor],
    body: Callable[[Sequence[Any]], Sequence[Any]],
    values: Sequence[Any],
) -> Sequence[Any]:
    """`ops.while_loop` for values of any kind."""
    if context.trace is None:  # Run op by op, values are free to change their kind.
        return ops.while_loop(test, body, values)
    packing = Packing()

    def unpacked(tensors: Values) -> Sequence[Any]:
        return [*packing.unpack(tensors).values()]

    return unpacked(
        ops.while_loop(
            lambda tensors: test(unpacked(tensors)),
            lambda tensors: packing.pack(dict(enumerate(body(unpacked(tensors))))),
            packing.pack(dict(enumerate(values))),
        )
    )


def packed_cond(
    predicate: Tensor, if_true: Callable[[], Sequence[Any]], if_false: Callable[[], Sequence[Any]]
) -> Sequence[Any]:
    """`ops.cond` for values of any kind."""
    if is_concrete(predicate):
        return if_true() if predicate else if_false()
    packing = Packing()
    tensors = ops.cond(
        predicate,
        lambda: packing.pack(dict(enumerate(if_true()))),
        lambda: packing.pack(dict(enumerate(if_false()))),
    )
    return [*packing.unpack(tensors).values()]
