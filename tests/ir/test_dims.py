"""Random expressions are built twice, over symbols and over Python integers, and must agree."""

import contextlib
import operator
import random
import sys

import pytest

from opweave.errors import NotStaticError
from opweave.ir import dims
from opweave.ir.dims import Symbol

SIZE, POSITIVE, SIGNED = Symbol(), Symbol(least=1), Symbol(least=-float("inf"))
DIGIT, PLACE = Symbol(below=4), Symbol(below=POSITIVE.dim)
NAMES = {SIZE: "n", POSITIVE: "p", SIGNED: "z", DIGIT: "d", PLACE: "i"}

# The function on dimensions, and the same on integers.
BINARY = [
    (operator.add, operator.add),
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (dims.maximum, max),
    (dims.minimum, min),
    (lambda a, b: dims.if_negative(a, b, a), lambda a, b: b if a < 0 else a),
]
DIVIDING = [
    (operator.floordiv, operator.floordiv),
    (operator.mod, operator.mod),
    (dims.ceil_divide, lambda a, b: -(-a // b)),
]


def draw_point(rng):
    positive = rng.choice([1, 2, 3, 7, 40, 2**31])
    return {
        SIZE: rng.choice([0, 1, 2, 5, 12, 1001]),
        POSITIVE: positive,
        SIGNED: rng.randint(-20, 20),
        DIGIT: rng.randrange(4),
        PLACE: rng.choice([0, rng.randrange(positive), positive - 1]),
    }


def combine(functions, left, right):
    on_dims, on_integers = functions
    return on_dims(left[0], right[0]), [*map(on_integers, left[1], right[1])]


def leaf(item, points):
    if isinstance(item, Symbol):
        return item.dim, [point[item] for point in points]
    return item, [item] * len(points)


def draw_expression(rng, points, depth):
    """Return a dimension, and its true value at each point."""
    if depth == 0:
        return leaf(rng.choice([*NAMES, *NAMES, -3, -1, 0, 1, 2, 4, 6]), points)
    left, right = (draw_expression(rng, points, rng.randrange(depth)) for _ in range(2))
    if rng.random() < 0.6:
        return combine(rng.choice(BINARY), left, right)
    divisor = leaf(rng.choice([1, 2, 3, 4, 8, 12, POSITIVE, POSITIVE]), points)
    if rng.random() < 0.1:
        return combine(rng.choice(DIVIDING[:2]), left, leaf(rng.choice([-1, -2, -6]), points))
    if rng.random() < 0.2:
        divisor = combine((dims.maximum, max), right, divisor)
    return combine(rng.choice(DIVIDING), left, divisor)


@pytest.fixture(params=range(4))
def examples(request):
    rng = random.Random(request.param)
    points = [draw_point(rng) for _ in range(10)]
    return points, [draw_expression(rng, points, rng.randint(1, 5)) for _ in range(300)]


def test_substitution_agrees_with_integers(examples):
    points, expressions = examples
    for dim, values in expressions:
        assert [dims.substitute(dim, point.get) for point in points] == values, dim


def test_substitution_may_go_in_steps(examples):
    points, expressions = examples
    for dim, values in expressions:
        partly = dims.substitute(dim, lambda s: points[0][s] if s in (SIZE, DIGIT) else s.dim)
        assert dims.substitute(partly, points[0].get) == values[0], dim


def test_bounds_hold(examples):
    for dim, values in examples[1]:
        low, high = dims.bounds(dim)
        assert low <= min(values) <= max(values) <= high, dim


def test_rendered_text_evaluates_to_the_same(examples):
    points, expressions = examples
    for dim, values in expressions:
        code = compile(dims.render(dim, NAMES.get), "dimension", "eval")
        assert [eval(code, {NAMES[s]: v for s, v in p.items()}) for p in points] == values, dim


def test_a_comparison_is_right_or_refused(examples):
    expressions = examples[1]
    for (a, a_values), (b, b_values) in zip(expressions, reversed(expressions), strict=True):
        for compare in (operator.lt, operator.le, operator.gt, operator.ge):
            try:
                answer = compare(a, b)
            except NotStaticError:
                continue
            assert set(map(compare, a_values, b_values)) == {answer}, (a, b)


def test_equal_polynomials_have_one_form():
    n, p = SIZE.dim, POSITIVE.dim
    assert (n + p) * (n - p) == n * n - p * p
    assert hash(n * p + 1) == hash(1 + p * n)
    assert type(n + 3 - n) is int


def test_addresses_come_apart_again():
    n, p, place, digit = SIZE.dim, POSITIVE.dim, PLACE.dim, DIGIT.dim
    assert divmod_of(n * p + place, p) == (n, place)
    assert divmod_of(n * 4 + digit, 4) == (n, digit)
    assert (n * 4 + digit) // 8 == n // 2
    assert n // 2 // 3 == n // 6


def divmod_of(dim, divisor):
    return dim // divisor, dim % divisor


@pytest.mark.parametrize("use", [int, bool, range, lambda n: n > 3])
def test_an_open_question_is_refused(use):
    with pytest.raises(NotStaticError):
        use(SIZE.dim)


@contextlib.contextmanager
def counting_calls():
    """Count the calls of functions, Python's and C's, as a measure of work that is repeatable."""
    calls = [0]

    def count(*_):
        calls[0] += 1

    sys.setprofile(count)
    try:
        yield calls
    finally:
        sys.setprofile(None)


@pytest.mark.parametrize("seed", range(8))
def test_long_chains_stay_right_and_cheap(seed):
    """Each step uses the last result, often twice, so written in full it keeps doubling."""
    rng = random.Random(seed)
    points = [draw_point(rng) | {POSITIVE: rng.randint(1, 9), PLACE: 0} for _ in range(3)]
    made = [leaf(symbol, points) for symbol in NAMES]
    for _ in range(60):
        other = rng.choice([*made[-3:], *made[:5], leaf(rng.randint(-3, 9), points)])
        divisor = combine((dims.maximum, max), other, leaf(rng.randint(1, 5), points))
        functions, other = rng.choice(
            [*((f, other) for f in BINARY), (DIVIDING[seed % 3], divisor)]
        )
        with counting_calls() as calls:
            dim, values = combine(functions, made[-1], other)
            low, high = dims.bounds(dim)
            dims.estimate(dim)
        assert calls[0] < 2_000_000
        assert len(dims.terms(dim)) <= dims.MAX_TERMS
        assert max(map(len, dims.terms(dim))) <= dims.MAX_DEGREE
        assert low <= min(values) <= max(values) <= high
        if isinstance(dim, dims.Expr) and max(map(abs, values)) < 2**200:
            made.append((dim, values))
    dim, values = made[-1]
    assert [dims.substitute(dim, point.get) for point in points] == values
    text = dims.render(dim, NAMES.get)
    assert len(text) < 200_000
    assert [eval(text, {NAMES[s]: v for s, v in p.items()}) for p in points] == values


def test_a_product_of_many_sums_is_not_expanded():
    sizes = [Symbol() for _ in range(32)]
    volume = dims.product(size.dim + 2 for size in sizes)
    assert dims.substitute(volume, lambda _: 1) == 3**32
    assert dims.substitute(volume, lambda size: size.dim) == volume
    assert dims.at_least(volume, 2**32)


def test_repeated_halving_keeps_divisors_within_64_bits():
    dim = SIZE.dim
    for _ in range(100):
        dim = dims.ceil_divide(dim, 2)
    assert all(atom.right < 2**63 for atom in dims.compounds(dim))
    assert [dims.substitute(dim, {SIZE: n}.get) for n in (0, 9, 2**101)] == [0, 1, 2]


def test_nested_maxima_collapse():
    dim = SIZE.dim
    for _ in range(1000):
        dim = dims.maximum(dim - 2, 0)
    assert dim == dims.maximum(SIZE.dim - 2000, 0)


def test_nesting_has_a_limit():
    dim = SIGNED.dim
    with pytest.raises(NotStaticError, match="nested steps"):
        for _ in range(dims.MAX_DEPTH + 1):
            dim = dims.maximum(dim * 2, SIZE.dim)
