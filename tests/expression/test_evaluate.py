import functools
import json
import math
from pathlib import Path

import numpy as np
import pytest

import opweave as ow
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options
from opweave.expression import evaluation

RECORDED = json.loads((Path(__file__).parents[1] / "fixtures" / "expressions.json").read_text())
OPERANDS = {name: np.array(values, kind) for name, (kind, values) in RECORDED["operands"].items()}
A, Z, X = (OPERANDS[name] for name in "azx")


def on_numpy(text, **operands):
    return ow.function(lambda given: ow.evaluate(text, **given), backend="numpy")(operands)


def as_go_printed(result):
    kind, *words = result.split()
    dtype = np.dtype("int64" if kind == "int" else kind)
    read = {"b": json.loads, "f": float, "c": lambda word: complex(word.replace("i", "j"))}
    return np.array([read.get(dtype.kind, int)(word) for word in words], dtype)


@pytest.mark.parametrize("evaluate", [ow.evaluate, on_numpy])
@pytest.mark.parametrize(("text", "result"), RECORDED["results"].items(), ids=RECORDED["results"])
def test_agrees_with_the_go_compiler(evaluate, text, result):
    if result in ("refused", "panic"):
        with pytest.raises(ow.OpweaveError, match="column"):
            evaluate(text, **OPERANDS)
    else:
        got = np.broadcast_to(evaluate(text, **OPERANDS), 6)
        np.testing.assert_array_equal(got, as_go_printed(result), strict=True)


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("", 1, "Expected an operand"),
        ("a + * z", 5, "pointer"),
        ("a ** 2", 4, "pow"),
        ("&a", 1, "address"),
        ("<-a", 1, "channel"),
        ("a<-1", 2, "channel"),
        ("a // 2", 3, "comment"),
        ("a /* z", 3, "never closed"),
        ("a z", 3, "Expected an operator"),
        ("(a + z", 7, "the end"),
        ("a + 0b12", 5, "not a valid number"),
        ("a $ z", 3, r"'\$'"),
        ("a[0]", 2, "Subscripts"),
        ("a + 'c'", 5, "rune"),
        ("a + zz", 5, "no operand 'zz'"),
        ("1 + tanhh(x)", 5, "'tanh'"),
        ("load(x)", 1, "no function"),
        ("a.__class__(1)", 1, "no function"),
        ("sin(x, x, x)", 1, "at most 1"),
        ("2 * maximum(x)", 5, "do not fit"),
        ("unstack(x)", 1, "one array"),
        ("a + x", 3, "int32 and float32"),
        ("a + a/z", 6, "division by zero"),
        ("x + ones(4)", 3, "broadcast"),
        ("1 << 1e9", 3, "4096 bits"),
        ("1e999999999", 1, "4096 bits"),
        ("1e1000 * 1e1000", 8, "4096 bits"),
        ("9" * 5000, 1, "4096 bits"),
        ("(" * 65 + "a" + ")" * 65, 66, "64 deep"),
        ("!" * 5000 + "a", 66, "64 deep"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_errors_point_at_their_column(text, column, words):
    with pytest.raises(ow.OpweaveError, match=words) as caught:
        ow.evaluate(text, a=A, z=Z, x=X)
    *_, place, shown, caret = str(caught.value).split("\n")
    assert place == f"  at column {column}:"
    assert shown[caret.index("^") :][:1] == text[column - 1 : column]


def test_errors_give_the_line_of_a_text_with_several():
    with pytest.raises(ow.OpweaveError, match="line 2, column 3"):
        ow.evaluate("a +\n  ?", a=A)


def test_works_up_to_the_limits():
    np.testing.assert_array_equal(ow.evaluate("abs(" * 64 + "x" + ")" * 64, x=X), abs(X))
    np.testing.assert_array_equal(on_numpy("+".join("x" * 5000), x=X), X * 5000)
    assert float(on_numpy("+".join("k" * 2000), k=0.5)) == 1000
    with pytest.raises(ow.OpweaveError, match="limit is 10000"):
        ow.evaluate("x" + " " * 10_000, x=X)
    with pytest.raises(ow.OpweaveError, match="must be a str"):
        ow.evaluate(b"x", x=X)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("tanh(x) * sqrt(2)", np.tanh(X) * np.float32(math.sqrt(2))),
        ("float64(x) * sqrt(2)", X.astype(float) * math.sqrt(2)),
        ("where(x > 0, x, -1,)", np.where(X > 0, X, -1)),
        ("clip(x, -1, 2*k)", np.clip(X, -1, 1.5)),
        ("pow(x, 2) + pow(2, 3)", X**2 + 8),
        ("nn.relu(x) * pi", np.maximum(X, 0) * np.float32(math.pi)),
        ("nn.leaky_relu(x, 0.5)", np.where(X > 0, X, X / 2)),
        ("nn.gelu(0 * x, true)", 0 * X),
        ("m / max(m, 1, true)", np.float32([[0.5, 1], [0.75, 1]])),
        ("sum(m, 0)", np.float32([4, 6])),
        ("minimum(x, inf)", X),
        ("pow(10, 20)", np.float64(1e20)),
        ("int32(x) + pow(2, 10)", X.astype(np.int32) + 1024),
        ("where(x > 0, 1, 0) * x", np.maximum(X, 0)),
        ("x * sqrt(k)", X * np.float32(math.sqrt(0.75))),
        ("int32(k * 4 + 0.5)", np.int32(3)),
    ],
)
def test_calls(text, expected):
    got = ow.evaluate(text, x=X, k=0.75, m=np.float32([[1, 2], [3, 4]])).numpy()
    assert got.dtype == expected.dtype
    np.testing.assert_allclose(got, expected, rtol=1e-6 if got.itemsize == 4 else 1e-15)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n != 0 && a/n > 1", [False] * 6),
        ("n == 0 || 1/n > 1", True),
        ("z != 0 && abs(a/z) > 0", [False, True, False, True, False, False]),
        ("z == 0 || floor_divide(a, z) < 0", [True, True, True, True, False, True]),
        ("all(z != 0) && sum(a/z) > 0", False),
        ("all(z >= 0) && any(take(a, z * 9) > 0)", False),
        ("n > 0 && any(take(a, z * 9) > 0)", False),
        ("any(z > 0) && sum(z) == 2", True),
    ],
)
def test_the_side_that_is_not_taken_cannot_fail(text, expected):
    assert ow.evaluate(text, a=A, z=Z, n=0).numpy().tolist() == expected


def test_a_reduction_that_is_reached_needs_all_its_elements():
    with pytest.raises(ow.OpweaveError, match="division by zero"):
        ow.evaluate("z != 0 && sum(a/z) > 0", a=A, z=Z)


def test_python_numbers_take_the_type_that_they_meet():
    assert ow.evaluate("a / b", a=-7, b=2).numpy() == np.int64(-3)
    assert ow.evaluate("u + n", u=np.uint8([250]), n=10).numpy().tolist() == [4]
    assert ow.evaluate("y * k", y=np.float64(1), k=0.1).numpy() == 0.1
    with pytest.raises(ow.DTypeError, match="float cannot be combined with int32"):
        ow.evaluate("a * k", a=A, k=0.5)


def test_one_program_serves_every_float_and_the_cache_is_bounded():
    evaluation._compiled.cache_clear()
    for k in (0.5, 2.0, -math.inf):
        np.testing.assert_array_equal(ow.evaluate("x*x + (x - k)", x=X, k=k), X * X + (X - k))
    assert evaluation._compiled.cache_info().misses == 1
    for number in range(evaluation.MAX_CACHED + 5):
        evaluation._compiled(f"x + {number}", ())
    assert evaluation._compiled.cache_info().currsize == evaluation.MAX_CACHED


def test_elementwise_operators_and_calls_are_one_kernel():
    text = "where(x > 0 && x < 9, tanh(x) * 2, -x) + float32(a &^ 1 << 2)"
    traced = functools.partial(evaluation._trace, text, ["typed"] * 2)
    program = Dispatcher(traced, Options(profile=True)).program_for([X, A])
    program(X, A)
    assert [kernel.kind for kernel in program.kernels] == ["map"]


def test_operands_broadcast_and_may_be_variables_or_traced():
    column = ow.Variable(np.float32([[1], [2]]))
    np.testing.assert_array_equal(ow.evaluate("text * x", text=column, x=X), column.numpy() * X)
    np.testing.assert_array_equal(ow.grad(lambda x: ow.evaluate("sum(x*x)", x=x))(X), 2 * X)
