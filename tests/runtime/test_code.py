import gc
import sys
import time
import tracemalloc
import weakref

import ml_dtypes
import numpy as np
import pytest

from opweave.errors import UnsupportedError
from opweave.runtime.code import load

TEXT = """
declare i64 @ow_clock()
declare i32 @PyGILState_Check()

define i64 @first(ptr %arguments) {
  %word = load i64, ptr %arguments
  ret i64 %word
}

; copy(target, bytes, source)
define i64 @copy(ptr %arguments) {
  %words = load { ptr, i64, ptr }, ptr %arguments
  %target = extractvalue { ptr, i64, ptr } %words, 0
  %bytes = extractvalue { ptr, i64, ptr } %words, 1
  %source = extractvalue { ptr, i64, ptr } %words, 2
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  ret i64 0
}

; words(target, bytes, ...) copies out the words themselves.
define i64 @words(ptr %arguments) {
  %words = load { ptr, i64 }, ptr %arguments
  %target = extractvalue { ptr, i64 } %words, 0
  %bytes = extractvalue { ptr, i64 } %words, 1
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %arguments, i64 %bytes, i1 false)
  ret i64 0
}

define i64 @clock(ptr %arguments) {
  %now = call i64 @ow_clock()
  ret i64 %now
}

define i64 @holds_gil(ptr %arguments) {
  %held = call i32 @PyGILState_Check()
  %wide = zext i32 %held to i64
  ret i64 %wide
}
"""
MAP = """
{declaration}
define i64 @map(ptr %arguments) {{
entry:
  %words = load [2 x ptr], ptr %arguments
  %inputs = extractvalue [2 x ptr] %words, 0
  %outputs = extractvalue [2 x ptr] %words, 1
  br label %loop
loop:
  %index = phi i64 [ 0, %entry ], [ %next, %loop ]
  %input = getelementptr {source}, ptr %inputs, i64 %index
  %x = load {source}, ptr %input
  %y = {operation}
  %output = getelementptr {target}, ptr %outputs, i64 %index
  store {target} %y, ptr %output
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, {count}
  br i1 %more, label %loop, label %done
done:
  ret i64 0
}}
"""
TYPES = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": np.float32, "double": float}
MATRIX = np.arange(24.0).reshape(4, 6)


def function(name, release_gil=False):
    return load(TEXT).function(name, release_gil=release_gil)


def native_map(operation, values, source, target, declaration=""):
    text = MAP.format(
        operation=operation,
        source=source,
        target=target,
        count=values.size,
        declaration=declaration,
    )
    result = np.empty(values.size, TYPES[target])
    load(text).function("map", release_gil=True)(values, result)
    return result


@pytest.mark.parametrize("count", [0, 1, 126, 127, 100_000])
@pytest.mark.parametrize("release_gil", [False, True])
def test_any_number_of_arguments(count, release_gil):
    values = range(-1, count - 1)
    words = np.zeros(count + 2, np.int64)
    assert function("words", release_gil)(words, words.nbytes, *values) == 0
    assert words.tolist() == [words.ctypes.data, words.nbytes, *values]


@pytest.mark.parametrize("status", [0, True, -2, 2**63 - 1, -(2**63)])
def test_status_is_returned(status):
    assert function("first")(status) == status


@pytest.mark.parametrize(
    "view",
    [
        MATRIX.T,
        MATRIX[::-1, ::2],
        MATRIX.T.view(np.recarray),
        np.broadcast_to(MATRIX[0], (3, 6)),
        np.frombuffer(b"\0" + MATRIX.tobytes(), offset=1),
    ],
)
def test_views_arrive_as_aligned_copies(view):
    result = np.empty(view.shape)
    function("copy")(result, result.nbytes, view)
    np.testing.assert_array_equal(result, view)
    assert function("first")(view) % 8 == 0


@pytest.mark.parametrize("value", [1.0, None, b"x", [1], np.int64(1)])
def test_other_types_are_refused(value):
    with pytest.raises(TypeError, match=type(value).__name__):
        function("first")(0, value)


def test_failed_conversions_raise():
    with pytest.raises(OverflowError):
        function("first")(2**63)
    with pytest.raises(MemoryError):
        function("first")(np.broadcast_to(np.uint8(0), 2**62))


def test_copies_are_freed_on_success_and_on_error():
    first, view = function("first"), np.zeros((1000, 200)).T
    references = sys.getrefcount(view)
    tracemalloc.start()
    first(0, view, view)
    with pytest.raises(TypeError):
        first(view, view, None)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < view.nbytes < peak
    assert sys.getrefcount(view) == references


def test_gil_is_released_on_request():
    assert [function("holds_gil", release)() for release in [False, True]] == [1, 0]


def test_function_keeps_its_code_alive():
    code = load(TEXT)
    first, reference = code.function("first", release_gil=False), weakref.ref(code)
    del code
    gc.collect()
    assert first(7) == 7
    del first
    assert reference() is None


def test_clock_counts_monotonic_nanoseconds():
    clock = function("clock")
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    assert before <= clock() <= time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def test_missing_symbols_raise():
    with pytest.raises(UnsupportedError, match="absent"):
        load("declare void @absent() define void @f() { call void @absent() ret void }")
    code = load(TEXT)
    with pytest.raises(KeyError, match="absent"):
        code.address("absent")
    assert code.function("first", release_gil=False)(3) == 3


@pytest.mark.parametrize(
    ("operation", "expected"),
    [
        ("call float @llvm.sin.f32(float %x)", np.sin),
        ("call float @llvm.pow.f32(float %x, float %x)", lambda x: x**x),
        ("frem float %x, 0.75", lambda x: np.fmod(x, 0.75)),
    ],
)
def test_libm_is_linked(operation, expected):
    values = np.linspace(0.1, 3, 20, dtype=np.float32)
    result = native_map(operation, values, "float", "float")
    np.testing.assert_allclose(result, expected(values), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "source", "target"),
    [
        ("__extendhfsf2", "half", "float"),
        ("__truncsfhf2", "float", "half"),
        ("__truncdfhf2", "double", "half"),
        ("__truncsfbf2", "float", "bfloat"),
        ("__truncdfbf2", "double", "bfloat"),
    ],
)
def test_narrow_float_conversions(name, source, target):
    narrow = TYPES["bfloat" if target == "bfloat" else "half"]
    with np.errstate(all="ignore"):
        exact = np.arange(1 << 16, dtype=np.uint16).view(narrow).astype(float)
        ties = ((exact[1:] + exact[:-1]) / 2).astype(np.float32)
        near_ties = [np.nextafter(ties, np.float32(toward)) for toward in [0, np.inf]]
        extremes = [65519, 65520, 3.4e38, 1e300, 1e-300, 5e-324]
        values = np.concatenate([exact, ties, *near_ties, extremes]).astype(TYPES[source])
        expected = values.astype(TYPES[target]).astype(float)
        call, declaration = (
            f"call {target} @{name}({source} %x)",
            f"declare {target} @{name}({source})",
        )
        result = native_map(call, values, source, target, declaration).astype(float)
    np.testing.assert_array_equal(result, expected)
    np.testing.assert_array_equal(np.signbit(result), np.signbit(expected))


@pytest.mark.parametrize("gil", ["held", "released"])
def test_ctrl_c_ends_an_endless_loop(run_scenario, gil):
    run_scenario("interrupt", gil)


def test_ctrl_c_reaches_a_child_forked_by_another_thread(run_scenario):
    run_scenario("interrupt_in_child_of_a_thread")
