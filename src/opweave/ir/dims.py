"""Dimensions: integers, or integer polynomials over symbols that a run supplies.

Expressions are kept in a normal form, so `a == b` means "provably the same"; `a != b` does not
mean that they differ. `<` and its kin answer when the symbols' ranges decide the matter, and raise
`NotStaticError` otherwise. The kernel generators use the same algebra for addresses.

The cost of an operation is bounded whatever the graph. A polynomial that would have too many terms,
or too high a degree, is named: it becomes one atom, of which the algebra knows only the range.
Atoms are shared, and whatever walks an expression visits each once.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, Literal, TypeAlias, overload

import numpy as np

from opweave.errors import NotStaticError

Bounds: TypeAlias = tuple[float, float]
Kind: TypeAlias = Literal["floordiv", "max", "named"]

# An address in a padded tensor with four open axes has about 40 terms, of degree 4.
MAX_TERMS, MAX_DEGREE = 96, 12
# Compounds inside one another. Code generators recurse this deep, with three frames a level.
MAX_DEPTH = 128
# Divisions that are undone in search of a tighter bound, and the largest divisor made by merging.
_MAX_REMAINDERS, _MAX_DIVISOR = 12, 1 << 32
# Bounds and estimates stop growing here, far beyond any size, so that their digits stay few.
_HUGE = 1 << 128
# With more atoms than this, written out in full, text gives each compound a variable.
_MAX_INLINE_ATOMS = 32

_serials = itertools.count()
_compounds: weakref.WeakValueDictionary[Any, Compound] = weakref.WeakValueDictionary()


class Symbol:
    """An integer that is known only at run time.

    `below` is an exclusive upper limit, and `hint` a typical value, for cost models only.
    """

    depth, inline_atoms = 0, 1

    def __init__(self, *, least: float = 0, below: Dim | None = None, hint: int = 16) -> None:
        self.serial = next(_serials)
        self.below = below
        self.hint = hint
        self.bounds: Bounds = least, math.inf if below is None else bounds(below)[1] - 1

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset([self])

    @property
    def dim(self) -> Expr:
        return Expr({(self,): 1})


class Compound:
    """What a polynomial cannot express: a floor division, a maximum, or a name for `left`.

    Equal ones are one object. Divisors are positive. Where one is 0 at run time the tensor is
    empty, and 1 stands in for it.
    """

    def __init__(self, kind: Kind, left: Dim, right: Dim) -> None:
        self.serial = next(_serials)
        self.kind, self.left, self.right = kind, left, right
        self.symbols = symbols(left) | symbols(right)
        inner = _atoms(left) + _atoms(right)
        self.depth: int = 1 + max((atom.depth for atom in inner), default=0)
        if self.depth > MAX_DEPTH:
            raise NotStaticError(
                f"A size is worked out from open sizes in more than {MAX_DEPTH} nested steps."
            )
        self.inline_atoms: int = min(1 + sum(atom.inline_atoms for atom in inner), _HUGE)
        typical = self.apply(_evaluate(left, _hint), _evaluate(right, _hint))
        self.hint: int = max(min(int(typical), _HUGE), -_HUGE)
        (low, high), (right_low, right_high) = bounds(left), bounds(right)
        if kind == "named":
            self.bounds: Bounds = low, high
        elif kind == "max":
            self.bounds = max(low, right_low), max(high, right_high)
        elif isinstance(right, int):
            self.bounds = _floor_bound(low, right), _floor_bound(high, right)
        else:
            self.bounds = min(low, 0), max(high, 0)

    @classmethod
    def make(cls, kind: Kind, left: Dim, right: Dim = 0) -> Expr:
        key = kind, left, right
        atom = _compounds.get(key) or _compounds.setdefault(key, cls(*key))
        return Expr({(atom,): 1})

    def apply(self, left: Dim, right: Dim) -> Dim:
        """Return the same function of other operands."""
        if self.kind == "named":
            return _named(left)
        return maximum(left, right) if self.kind == "max" else left // (1 if right == 0 else right)


Atom: TypeAlias = Symbol | Compound
Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """A sum of integer multiples of products of atoms, which is not a plain integer."""

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for term in self.terms for atom in term))

    @cached_property
    def bounds(self) -> Bounds:
        low, high = _interval(self.terms)
        tighter_low, tighter_high = _interval_with_remainders(self)
        return _saturated(max(low, tighter_low), min(high, tighter_high))

    @cached_property
    def degree(self) -> int:
        return max(map(len, self.terms))

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Dim) -> Dim:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if other == 0:
            return self
        total = dict(self.terms)
        for term, factor in terms(other).items():
            total[term] = total.get(term, 0) + factor
        result = from_terms(total)
        return _named(result) if len(terms(result)) > MAX_TERMS else result

    def __mul__(self, other: Dim) -> Dim:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        if type(other) is int and other:
            return self if other == 1 else Expr({t: f * other for t, f in self.terms.items()})
        if isinstance(other, Expr) and (
            len(self.terms) * len(other.terms) > MAX_TERMS
            or self.degree + other.degree > MAX_DEGREE
        ):
            smaller, larger = sorted((self, other), key=lambda e: (len(e.terms), e.degree))
            return _named(larger) * smaller
        total: dict[Monomial, int] = {}
        for right, right_factor in terms(other).items():
            for left, left_factor in self.terms.items():
                term = tuple(sorted(left + right, key=_serial)) if right else left
                total[term] = total.get(term, 0) + left_factor * right_factor
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _floor_divide(self, other) if isinstance(other, _NUMBERS) else NotImplemented

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _floor_divide(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - self // other * other

    def __rmod__(self, other: Dim) -> Dim:
        return other - other // self * self

    def __ge__(self, other: Dim) -> bool:
        low, high = bounds(self - other)
        if low < 0 <= high:
            raise NotStaticError(f"Comparing the sizes {self} and {other} needs their values.")
        return low >= 0

    def __gt__(self, other: Dim) -> bool:
        return self >= other + 1

    def __lt__(self, other: Dim) -> bool:
        return not self >= other

    def __le__(self, other: Dim) -> bool:
        return not self > other

    def __bool__(self) -> bool:
        return self > 0 or self < 0

    def __index__(self) -> int:
        raise NotStaticError(f"The size {self} is not known until the program runs.")

    def __repr__(self) -> str:
        return render(self, lambda symbol: f"s{symbol.serial}")


Dim: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Dim, ...]
_NUMBERS = (int, Expr, np.integer)


def fresh(*, least: float = 0, hint: int = 16) -> Expr:
    """Return a new symbol, such as the size of a result that depends on the data."""
    return Symbol(least=least, hint=hint).dim


def as_symbol(dim: Dim) -> Symbol | None:
    """Return the symbol that `dim` is, if it is just one."""
    match list(terms(dim).items()):
        case [((Symbol() as symbol,), 1)]:
            return symbol
    return None


def terms(dim: Dim) -> Mapping[Monomial, int]:
    return dim.terms if isinstance(dim, Expr) else {(): int(dim)}


def from_terms(total: Mapping[Monomial, int]) -> Dim:
    kept = {term: factor for term, factor in total.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def sorted_terms(dim: Dim) -> list[tuple[Monomial, int]]:
    """Return the terms in an order that is the same in every process, the constant last."""
    return sorted(terms(dim).items(), key=lambda item: (not item[0], [*map(_serial, item[0])]))


def bounds(dim: Dim) -> Bounds:
    """Return a least and a greatest value, which may be infinite."""
    return dim.bounds if isinstance(dim, Expr) else (dim, dim)


def symbols(item: object) -> frozenset[Symbol]:
    """Return the symbols in a dimension or in nested tuples of them."""
    if isinstance(item, Expr):
        return item.symbols
    if isinstance(item, tuple):
        return frozenset().union(*[symbols(part) for part in item if type(part) is not int])
    return frozenset()


def at_least(left: Dim, right: Dim) -> bool:
    """Tell whether `left >= right` is provable."""
    return bounds(left - right)[0] >= 0


def maximum(left: Dim, right: Dim) -> Dim:
    if at_least(left, right):
        return left
    if at_least(right, left):
        return right
    # max(max(a, b) + k, c) is max(a + k, c) when c >= b + k, which keeps chained slices short.
    for nested, other in (left, right), (right, left):
        constant = terms(nested).get((), 0)
        match list(terms(nested - constant).items()):
            case [((Compound(kind="max") as inner,), 1)]:
                for kept, dropped in (inner.left, inner.right), (inner.right, inner.left):
                    if at_least(other, dropped + constant):
                        return maximum(kept + constant, other)
    return Compound.make("max", left, right)


def minimum(left: Dim, right: Dim) -> Dim:
    return -maximum(-left, -right)


def clamp(dim: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(dim, low), high)


def if_negative(dim: Dim, then: Dim, otherwise: Dim) -> Dim:
    """Choose between two dimensions by the sign of a third, without knowing it."""
    return otherwise + clamp(-dim, 0, 1) * (then - otherwise)


@overload
def ceil_divide(dim: int, divisor: int) -> int: ...
@overload
def ceil_divide(dim: Dim, divisor: Dim) -> Dim: ...
def ceil_divide(dim: Dim, divisor: Dim) -> Dim:
    return (dim + divisor - 1) // divisor


def product(factors: Iterable[Dim]) -> Dim:
    return math.prod(factors)


def compounds(dim: Dim) -> list[Compound]:
    """Return each compound in a dimension once, after those that it contains."""
    found: set[Compound] = set()
    pending = _atoms(dim)
    while pending:
        if isinstance(atom := pending.pop(), Compound) and atom not in found:
            found.add(atom)
            pending += _atoms(atom.left) + _atoms(atom.right)
    return sorted(found, key=_serial)


def substitute(dim: Dim, value_of: Callable[[Symbol], Dim]) -> Dim:
    """Replace every symbol."""
    values: dict[Compound, Dim] = {}

    def replace(atom: Atom) -> Dim:
        return value_of(atom) if isinstance(atom, Symbol) else values[atom]

    for atom in compounds(dim):
        values[atom] = atom.apply(_evaluate(atom.left, replace), _evaluate(atom.right, replace))
    return _evaluate(dim, replace)


def estimate(dim: Dim) -> int:
    """Return a typical value, for choices that affect speed alone."""
    return max(min(int(_evaluate(dim, _hint)), _HUGE), 1)


def render(dim: Dim, name_of: Callable[[Symbol], str]) -> str:
    """Return `dim` as a Python expression. A long one assigns to the variables t0, t1 and so on."""
    variables: dict[Atom, str] = {}

    def text(part: Dim) -> str:
        return " + ".join(term_text(*item) for item in sorted_terms(part)).replace("+ -", "- ")

    def term_text(term: Monomial, factor: int) -> str:
        return "*".join([str(factor)] * (factor != 1 or not term) + [*map(atom_text, term)])

    def atom_text(atom: Atom) -> str:
        if isinstance(atom, Symbol):
            return name_of(atom)
        if atom in variables:
            return variables[atom]
        if atom.kind == "named":
            return f"({text(atom.left)})"
        left, right = text(atom.left), text(atom.right)
        if atom.kind == "max":
            return f"max({left}, {right})"
        divisor = right if isinstance(atom.right, int) else f"({right} or 1)"
        return f"(({left}) // {divisor})"

    if all(atom.inline_atoms <= _MAX_INLINE_ATOMS for atom in _atoms(dim)):
        return text(dim)
    steps = []
    for number, atom in enumerate(compounds(dim)):
        steps.append(f"t{number} := {atom_text(atom)}")
        variables[atom] = f"t{number}"
    return f"({', '.join(steps)}, {text(dim)})[-1]"


def _atoms(dim: Dim) -> list[Atom]:
    return [atom for term in terms(dim) for atom in term]


def _evaluate(dim: Dim, value_of: Callable[[Atom], Dim]) -> Dim:
    if not isinstance(dim, Expr):
        return dim
    return sum(factor * product(map(value_of, term)) for term, factor in dim.terms.items())


def _named(dim: Dim) -> Dim:
    """Return a dimension as an integer or a multiple of a single atom."""
    if not isinstance(dim, Expr) or (len(dim.terms) == 1 and dim.degree == 1):
        return dim
    return Compound.make("named", dim)


def _hint(atom: Atom) -> int:
    return atom.hint


def _serial(atom: Atom) -> int:
    return atom.serial


def _floor_bound(bound: float, divisor: int) -> float:
    return bound if math.isinf(bound) else bound // divisor


def _saturated(low: float, high: float) -> Bounds:
    return (
        -math.inf if low < -_HUGE else min(low, _HUGE),
        math.inf if high > _HUGE else max(high, -_HUGE),
    )


def _interval(total: Mapping[Monomial, int]) -> Bounds:
    low: float = 0
    high: float = 0
    for term, factor in total.items():
        ends = _saturated(factor, factor)
        for atom in term:
            corners = [a * b if a and b else 0 for a in ends for b in atom.bounds]
            ends = _saturated(min(corners), max(corners))
        low, high = low + ends[0], high + ends[1]
    return low, high


def _interval_with_remainders(dim: Expr) -> Bounds:
    """Bound `c * dim` by writing `c * (x // c)` as x less a remainder, which lets x cancel."""
    total = dim.terms
    steps: list[tuple[int, int, Bounds]] = []
    while len(steps) < _MAX_REMAINDERS and len(total) <= MAX_TERMS:
        quotients = [
            atom
            for atom, *others in filter(None, total)
            if isinstance(atom, Compound)
            if not others and atom.kind == "floordiv" and isinstance(atom.right, int)
        ]
        if not quotients:
            break
        newest = max(quotients, key=_serial)
        divisor, factor = int(newest.right), total[newest,]
        total = {term: divisor * f for term, f in total.items() if term != (newest,)}
        for term, f in terms(newest.left).items():
            total[term] = total.get(term, 0) + factor * f
        total = {term: f for term, f in total.items() if f}
        steps.append((divisor, -factor * (divisor - 1), _interval(total)))
    low, high = -math.inf, math.inf
    for divisor, slack, (plain_low, plain_high) in reversed(steps):
        least_slack, most_slack = _saturated(min(slack, 0), max(slack, 0))
        low = -_floor_bound(-max(low, plain_low) - least_slack, divisor)
        high = _floor_bound(min(high, plain_high) + most_slack, divisor)
    return low, high


def _floor_divide(dividend: Dim, divisor: Dim) -> Dim:
    if not isinstance(divisor, Expr):
        divisor = int(divisor)
        if divisor < 0:
            return _floor_divide(-dividend, -divisor)
        assert divisor > 0
        if not isinstance(dividend, Expr):
            return dividend // divisor
    quotient, rest = _long_divide(dividend, divisor)
    if _is_within(rest, divisor):
        return quotient
    if isinstance(divisor, int):
        return quotient + _divide_by_constant(rest, divisor)
    return quotient + Compound.make("floordiv", rest, divisor)


def _long_divide(dividend: Dim, divisor: Dim) -> tuple[Dim, Dim]:
    """Return q and r with dividend = q * divisor + r, taking out all exact multiples."""
    if isinstance(divisor, int):
        items = terms(dividend).items()
        quotient = from_terms({t: f // divisor for t, f in items if not t or f % divisor == 0})
        return quotient, dividend - quotient * divisor
    lead, lead_factor = max(sorted_terms(divisor), key=lambda item: _degree_order(item[0]))
    quotient, rest = 0, dividend
    for _ in range(MAX_TERMS):
        multiples = [
            term
            for term, factor in terms(rest).items()
            if factor % lead_factor == 0 and all(term.count(a) >= lead.count(a) for a in lead)
        ]
        if not multiples:
            break
        term = max(multiples, key=_degree_order)
        others = list(term)
        for atom in lead:
            others.remove(atom)
        step = from_terms({tuple(others): terms(rest)[term] // lead_factor})
        quotient, rest = quotient + step, rest - step * divisor
    return quotient, rest


def _degree_order(term: Monomial) -> tuple[int, list[int]]:
    return len(term), [atom.serial for atom in reversed(term)]


def _is_within(dim: Dim, limit: Dim) -> bool:
    """Tell whether `0 <= dim < limit` is provable."""
    if not at_least(dim, 0):
        return False
    if at_least(limit - 1, dim):
        return True
    if any(f < 0 or any(isinstance(a, Compound) for a in t) for t, f in terms(dim).items()):
        return False
    if any(symbol.bounds[0] < 0 for symbol in symbols(dim)):
        return False
    # It grows with each symbol, so it is greatest where they are.
    greatest = substitute(dim, lambda s: s.dim if s.below is None else s.below - 1)
    return at_least(limit - 1, greatest)


def _divide_by_constant(dim: Dim, divisor: int) -> Dim:
    low, high = (_floor_bound(bound, divisor) for bound in bounds(dim))
    if low == high:
        return int(low)
    # (g*a + b) // (g*c) is a // c when 0 <= b < g.
    for common in sorted({math.gcd(f, divisor) for f in terms(dim).values()} - {1}, reverse=True):
        coarse, fine = _long_divide(dim, common)
        if common < divisor and _is_within(fine, common):
            return coarse // (divisor // common)
    # (x // c + k) // d is (x + k*c) // (c*d).
    constant = terms(dim).get((), 0)
    match list(terms(dim - constant).items()):
        case [((Compound(kind="floordiv", left=x, right=int(c)),), 1)]:
            if c * divisor <= _MAX_DIVISOR:
                return (x + constant * c) // (c * divisor)
    return Compound.make("floordiv", dim, divisor)
