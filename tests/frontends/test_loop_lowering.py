"""What loops and lists cost, counted rather than timed, and how malformed frames are refused."""

import tracemalloc

import numpy as np
import pytest

import opweave.frontends.tensorflow.lowerings  # noqa: F401
from opweave import config, dtypes
from opweave import operations as ops
from opweave.errors import FormatError, OpweaveError, UnsupportedError
from opweave.execution.function import function
from opweave.execution.tracing import trace_function
from opweave.formats.graph import Endpoint, Function, FunctionRef, Node, parse_endpoint
from opweave.frontends.graph.frames import V1_OPS, functionalize
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.tensorflow.host import lists
from opweave.ir.types import TensorType
from opweave.passes.in_place import update_in_place
from opweave.primitives.control import While
from opweave.primitives.host import Host
from opweave.primitives.indexing import Scatter

FLOAT = {"element_dtype": dtypes.float32}
TYPES = [TensorType(dtypes.int32, ()), TensorType(dtypes.float32, (2,))]


def node(name, op, *inputs, **attrs):
    return Node(name, op, tuple(map(parse_endpoint, inputs)), (), attrs)


def const(name, value):
    return node(name, "Const", value=np.array(value, np.int32))


def named(*nodes):
    return {each.name: each for each in nodes}


def define(args, results, *nodes):
    return Function("f", tuple(args), (), named(*nodes), tuple(map(parse_endpoint, results)), ())


def filling_loop(n, x):
    """Write x into n places of a list, and push it on another that nobody reads."""
    args = ["i", "n", "x", "rows", "unread"]
    body = define(
        args,
        ["next", "same", "x", "set", "pushed"],
        const("one", 1),
        node("next", "AddV2", "i", "one"),
        node("same", "Identity", "n"),
        node("set", "TensorListSetItem", "rows", "i", "x"),
        node("pushed", "TensorListPushBack", "unread", "x"),
    )
    cond = define(args, ["less"], node("less", "Less", "i", "n"))
    nodes = named(
        const("zero", 0),
        const("any", -1),
        node("rows", "TensorListReserve", "any", "n", **FLOAT),
        node("unread", "EmptyTensorList", "any", "any", **FLOAT),
        node("loop", "While", "zero", "n", "x", "rows", "unread", cond=cond, body=body),
        node("y", "TensorListStack", "loop:3", "any", **FLOAT),
    )
    return Scope({}).run(nodes, {Endpoint("n"): n, Endpoint("x"): x}, [Endpoint("y")])


def test_a_loop_carries_only_its_counter_and_a_buffer_written_in_place():
    graph = update_in_place(trace_function(filling_loop, TYPES).graph)
    operations = [each.operation for each in graph.walk()]
    (loop,) = [each for each in operations if isinstance(each, While)]
    assert [value.type.ndim for value in loop.body.inputs] == [0, 2]
    assert [each.in_place for each in operations if isinstance(each, Scatter)] == [True]
    assert not any(isinstance(each, Host) for each in operations)


def test_a_loop_runs_op_by_op_too():
    (rows,) = filling_loop(ops.asarray(np.int32(3)), ops.asarray([1.0, 2.0]))
    assert rows.numpy().tolist() == [[1, 2]] * 3


def test_a_write_on_the_host_allocates_no_more_in_a_long_list():
    def bytes_for_one_write(length):
        rows = np.zeros((length, 2))
        store = lists.write_items(np.array(b"", object), np.arange(length), rows)
        tracemalloc.start()
        lists.write_items(store, np.array([length - 1]), rows[:1])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert bytes_for_one_write(1 << 17) < 3 * bytes_for_one_write(1 << 8)


def test_a_write_on_the_host_leaves_the_old_list_alone():
    at = np.array([0, 255, 256, 70_000, 2**31 - 1])
    old = lists.write_items(np.array(b"", object), at, at * 2)
    new = lists.write_items(old, at[1:3], np.array([7, 8]))

    def read(store):
        return lists.read_items(store, np.zeros(0), 2**31, at, shape=(), dtype=at.dtype).tolist()

    assert read(old) == (at * 2).tolist()
    assert read(new) == [0, 7, 8, 140_000, 2**32 - 2]


def test_an_assertion_shows_its_data():
    def checked(n, x):
        nodes = named(
            const("zero", 0),
            node("text", "Const", value=np.array(b"{x} is", object)),
            node("less", "Less", "n", "zero"),
            node("check", "Assert", "less", "text", "x", summarize=2),
        )
        return Scope({}).run(nodes, {Endpoint("n"): n, Endpoint("x"): x}, [], ["check"])

    with pytest.raises(OpweaveError) as caught:
        function(checked, backend="numpy")(np.int32(1), np.array([1.5, 2, 3], np.float32))
    assert caught.value.message == "An assertion failed: [{x} is] [1.5 2.0 ...]"
    assert caught.value.node == "check"


@pytest.mark.parametrize("op", ["If", "While"])
def test_endless_recursion_is_refused(op):
    attrs = dict.fromkeys(["then_branch", "else_branch", "body"], FunctionRef("f"))
    inputs = ["x", "x"] if op == "If" else ["x"]
    endless = define(["x"], ["y"], node("y", op, *inputs, cond=define(["x"], ["x"]), **attrs))
    with pytest.raises(UnsupportedError, match=f"nest more than {config.MAX_NESTING} deep"):
        trace_function(lambda x: Scope({"f": endless}).call(endless, [x]), TYPES[:1])


COUNTDOWN = named(
    node("enter", "Enter", "n", frame_name=b"loop"),
    const("one", 1),
    node("step", "Enter", "one", frame_name=b"loop", is_constant=True),
    node("merge", "Merge", "enter", "next"),
    node("greater", "Greater", "merge", "step"),
    node("test", "LoopCond", "greater"),
    node("switch", "Switch", "merge", "test"),
    node("less", "Sub", "switch:1", "step"),
    node("next", "NextIteration", "less"),
    node("y", "Exit", "switch"),
)


def rebuilt(nodes, fetch="y"):
    return functionalize(nodes, [Endpoint("n")], [Endpoint(fetch)])


def test_frames_become_functions():
    nodes = rebuilt(COUNTDOWN)
    assert V1_OPS.isdisjoint(each.op for each in nodes.values())
    assert rebuilt(nodes) is nodes
    (y,) = Scope({}).run(nodes, {Endpoint("n"): ops.asarray(np.int32(5))}, [Endpoint("y")])
    assert int(y) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (node("enter", "Enter", "n"), "frame_name"),
        (node("enter", "Enter", "y", frame_name=b"loop"), "cycle"),
        (node("enter", "Identity", "n"), "takes an Enter"),
        (node("test", "Identity", "greater"), "must follow its loop's Switch"),
        (node("test", "LoopCond", "n"), "not directly inside a loop"),
        (node("switch", "Switch", "merge"), "cannot take 1 inputs"),
        (node("switch", "Switch", "greater", "test"), "must take a variable"),
        (node("less", "Sub", "switch:2", "step"), "no output 2"),
        (node("less", "Sub", "switch:1", "next"), "cycle"),
        (node("less", "Sub", "switch:1", "lost"), "no node 'lost'"),
        (node("next", "NextIteration", "n"), "outside its loop's body"),
        (node("y", "Exit", "switch:1"), "must follow its loop's Switch"),
        (node("y", "Merge", "n", "one"), "each side of a Switch"),
    ],
)
def test_malformed_frames_are_refused(change, message):
    with pytest.raises(FormatError, match=message) as caught:
        rebuilt(COUNTDOWN | named(change))
    assert caught.value.node


def test_a_node_in_a_loop_cannot_be_fetched():
    with pytest.raises(UnsupportedError, match="inside a branch or a loop"):
        rebuilt(COUNTDOWN, "less")


def test_conds_in_a_row_may_share_their_predicate():
    nodes, last = {}, "n"
    for place in range(2000):
        nodes |= named(
            node(f"switch{place}", "Switch", last, "n"),
            node(f"negated{place}", "Neg", f"switch{place}:1"),
            node(last := f"merge{place}", "Merge", f"switch{place}", f"negated{place}"),
        )
    nodes = rebuilt(nodes, last)
    assert sum(each.op == "If" for each in nodes.values()) == 2000
    (y,) = Scope({}).run(nodes, {Endpoint("n"): ops.asarray(np.int32(5))}, [Endpoint(last)])
    assert int(y) == 5
