"""The machine code that walks the tries of the fast tokenisers. It is imported on first use.

It checks no position. `Trie` and the readers of the models have made sure that none leads outside.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from opweave import dtypes
from opweave.backends.cpu.builder import Module, Mutable
from opweave.backends.cpu.scalar_function import ScalarFunction
from opweave.backends.cpu.vectors import Vec
from opweave.runtime.code import load


class Routines(NamedTuple):
    wordpieces: Callable[..., int]
    replace: Callable[..., int]
    unigrams: Callable[..., int]


@functools.cache
def routines() -> Routines:
    module = Module()
    for name, write in zip(Routines._fields, (_wordpieces, _replace, _unigrams), strict=True):
        walk = _Walk(module)
        write(walk)
        walk.b.finish(name)
    code = load(module.text())
    return Routines(*(code.function(name, release_gil=True) for name in Routines._fields))


class _Walk(ScalarFunction):
    """Each routine takes a trie, a text, its spans, and room for the splits of its results."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._bases, self._labels, self._values = (self.pointer(dtypes.int32) for _ in range(3))
        self.text, self._count = self.pointer(dtypes.uint8), self.number()
        self._starts, self._ends, self._splits = (self.pointer(dtypes.int64) for _ in range(3))
        self.total = self.variable(0)

    def spans(self) -> Iterator[tuple[Vec, Vec]]:
        for number in self.each(self._count):
            yield self.load(self._starts, number), self.load(self._ends, number)
            self.store(self._splits, number + 1, self.total.get())

    def child(self, node: Vec, position: Vec) -> tuple[Vec, Vec]:
        """Follow the byte at a position, and tell whether the node has an edge for it."""
        byte = self.offset_at(self.text, position)
        child = self.offset_at(self._bases, node) ^ byte
        return child, self.offset_at(self._labels, child).equals(byte)

    @contextmanager
    def keys(self, start: Vec, end: Vec) -> Iterator[tuple[Vec, Vec]]:
        """Generate a loop over the keys that start at a position: their ends, and their values."""
        node, position = self.variable(0), self.variable(start)
        with self.b.forever() as leave_unless:
            child, exists = self.child(node.get(), position.get())
            leave_unless(exists & (position.get() < end))
            node.set(child)
            _advance(position)
            value = self.offset_at(self._values, child)
            with self.b.when(value >= 0):
                yield position.get(), value


def _advance(variable: Mutable, step: Vec | int = 1) -> None:
    variable.set(variable.get() + step)


def _wordpieces(f: _Walk) -> None:
    """Where no edge fits, a node gives its pieces and its link says where to go on.

    A piece is its length less one in 8 bits, its id in 22, and a bit for a suffix.
    """
    links, firsts, counts, pool = (f.pointer(dtypes.int32) for _ in range(4))
    suffix_root, after_punctuation, suffix_alone, suffix_size, most, unknown = (
        f.number() for _ in range(6)
    )
    columns = [f.pointer(dtypes.int64) for _ in range(3)]
    b, total = f.b, f.total

    def give(*numbers: Vec) -> None:
        for column, number in zip(columns, numbers, strict=True):
            f.store(column, total.get(), number)
        _advance(total)

    for start, end in f.spans():
        first, node = total.get(), f.variable((end - start > most).select(b.index(-1), 0))
        position, done = f.variable(start), f.variable(start)
        with b.forever() as leave_unless:
            here, is_inside = node.get(), position.get() < end
            is_bare = (
                here.equals(suffix_root) & total.get().equals(first) & ~is_inside & (start < end)
            )
            is_final = here.equals(0) | here.equals(suffix_root) | here.equals(after_punctuation)
            leave_unless((here >= 0) & (is_inside | is_bare | ~is_final))
            child, exists = f.child(here, position.get())
            with b.when(is_inside & exists):
                node.set(child)
                _advance(position)
            with b.when(~(is_inside & exists)):
                row = is_bare.select(suffix_alone, here)
                count = f.offset_at(counts, row)
                fits = (count > 0) & (total.get() - first + count <= end - start)
                node.set(fits.select(f.offset_at(links, row), -1))
                for at in f.each(fits.select(count, 0)):
                    piece, begin = f.offset_at(pool, f.offset_at(firsts, row) + at), done.get()
                    has_mark = (piece >> 30).differs(0) & begin.equals(start)
                    _advance(done, (piece & 0xFF) + 1 + has_mark.select(suffix_size, 0))
                    give(piece >> 8 & 0x3FFFFF, begin, done.get())
        with b.when((node.get() < 0) & (start < end)):
            total.set(first)
            give(unknown, start, end)


def _replace(f: _Walk) -> None:
    """Apply the longest rule that fits, from left to right. A value is where a C string starts."""
    replacements, result = f.pointer(dtypes.uint8), f.pointer(dtypes.uint8)
    b = f.b

    def give(byte: Vec) -> None:
        f.store(result, f.total.get(), byte)
        _advance(f.total)

    for start, end in f.spans():
        position = f.variable(start)
        with b.forever() as leave_unless:
            here = position.get()
            leave_unless(here < end)
            source = f.variable(-1)
            position.set(here + 1)
            with f.keys(here, end) as (stop, value):
                position.set(stop)
                source.set(value)
            with b.when(source.get() < 0):
                give(f.load(f.text, here))
            with b.when(source.get() >= 0), b.forever() as stop_unless:
                byte = f.load(replacements, source.get())
                stop_unless(byte.differs(0))
                give(byte)
                _advance(source)


def _unigrams(f: _Walk) -> None:
    """Give the pieces of the best path through each span, last first. -1 is a run of unknown bytes.

    For each position, `best` has the score of the best path to it, `pieces` the last piece of that,
    and `sources` where the piece starts. They start as -1, and a span's end is no other's start.
    """
    scores, penalty, best = (f.pointer(dtypes.float32) for _ in range(3))
    sources, pieces, result = (
        f.pointer(dtypes.int64),
        f.pointer(dtypes.int32),
        f.pointer(dtypes.int32),
    )
    b, has_unknown = f.b, f.number().differs(0)

    def offer(stop: Vec, score: Vec, piece: Vec, source: Vec) -> None:
        with b.when((f.load(sources, stop) < 0) | (f.load(best, stop) < score)):
            f.store(best, stop, score)
            f.store(pieces, stop, piece)
            f.store(sources, stop, source)

    for start, end in f.spans():
        for step in f.each(end - start):
            here = start + step
            score, source = f.load(best, here), f.load(sources, here)
            with b.when(step.equals(0) | (source >= 0)):
                with b.when(has_unknown):
                    joins = (source >= 0) & (f.load(pieces, here) < 0)
                    offer(
                        here + 1,
                        score + f.load(penalty, b.index(0)),
                        b.index(-1),
                        joins.select(source, here),
                    )
                with f.keys(here, end) as (stop, piece):
                    offer(stop, score + f.load(scores, piece), piece, here)
        position = f.variable(end)
        with b.forever() as leave_unless:
            source = f.load(sources, position.get())
            leave_unless(source >= 0)
            f.store(result, f.total.get(), f.load(pieces, position.get()))
            _advance(f.total)
            position.set(source)
