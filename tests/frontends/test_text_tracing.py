"""What recorded cases cannot show: vocabulary files, state, messages and sizes known early."""

import numpy as np
import pytest

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import OpweaveError
from opweave.execution.dispatch import Dispatcher
from opweave.execution.options import Options
from opweave.execution.tracing import trace_function
from opweave.formats import protos
from opweave.formats.graph import Node
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.graph.registry import REGISTRY
from opweave.frontends.tensorflow import lowerings  # noqa: F401
from opweave.frontends.tensorflow.host.strings import distinct
from opweave.ir import dims
from opweave.ir.types import TensorType

TYPES = {"key_dtype": dtypes.string, "value_dtype": dtypes.int64}
NOT_FOUND = Tensor(np.array(-1))


def call(op, *inputs, resources=None, **attrs):
    scope = Scope({}, {} if resources is None else resources, Node("node", op))
    return REGISTRY[op](inputs, attrs, scope)


def strings(*items):
    return Tensor(np.array(items, object))


def read_vocabulary(path, content, assets=None, **attrs):
    path.write_bytes(content)
    resources = {"assets": frozenset([str(path)] if assets is None else assets)}
    table = call("HashTableV2", **TYPES)
    attrs = {"key_index": -2, "value_index": -1} | attrs
    name = ops.asarray(str(path))
    call("InitializeTableFromTextFileV2", table, name, resources=resources, **attrs)
    keys, values = call("LookupTableExportV2", table)
    return dict(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))


# These entries, and the refusals below, are TensorFlow 2.22's.
@pytest.mark.parametrize(
    ("content", "attrs", "entries"),
    [
        (b"a\r\nb\rc\nd", {}, {b"a": 0, b"b\rc": 1, b"d": 2}),
        (b"a\nb\n\r", {}, {b"a": 0, b"b": 1}),
        (b"a\tb\n", {}, {b"a\tb": 0}),
        (b"a\nb\n\n", {"vocab_size": 2, "offset": 5}, {b"a": 5, b"b": 6}),
        (b"7,a,x\n 8,b", {"key_index": 1, "value_index": 0, "delimiter": b","}, {b"a": 7, b"b": 8}),
    ],
)
def test_reads_vocabulary_files(tmp_path, content, attrs, entries):
    assert read_vocabulary(tmp_path / "words", content, **attrs) == entries


@pytest.mark.parametrize(
    ("content", "attrs", "message"),
    [
        (b"a\n\nb", {}, "Line 2 .* is empty"),
        (b"", {}, "has 0 lines"),
        (b"a\na", {}, "'a' has two different values"),
        (b"a\n", {"vocab_size": 2}, "2 are needed"),
        (b"a\t1\nb", {"value_index": 1}, "Line 2 .* has no column 1"),
        (b"a\n", {"assets": []}, "only from the model's assets"),
    ],
)
def test_refuses_vocabulary_files(tmp_path, content, attrs, message):
    with pytest.raises(OpweaveError, match=message):
        read_vocabulary(tmp_path / "words", content, **attrs)


@pytest.mark.parametrize(
    ("op", "last_size"), [("MutableHashTableV2", 2), ("AnonymousMutableHashTable", 1)]
)
def test_only_named_tables_last_and_a_failed_call_leaves_them_alone(op, last_size):
    resources = {}

    def remember(keys):
        table = call(op, resources=resources, **TYPES)
        call("LookupTableInsertV2", table, keys, ops.asarray([0]))
        numbers = call("StringToNumber", keys)
        return call("LookupTableSizeV2", table), numbers

    run = Dispatcher(remember, Options("numpy"))
    assert int(run(strings(b"1").numpy())[0]) == 1
    with pytest.raises(OpweaveError, match="not a valid float32"):
        run(strings(b"one").numpy())
    assert int(run(strings(b"2").numpy())[0]) == last_size


def test_an_unfilled_table_is_refused():
    with pytest.raises(OpweaveError, match="not been initialised"):
        call("LookupTableFindV2", call("HashTableV2", **TYPES), strings(b"a"), NOT_FOUND)


def parse(records):
    inputs = records, strings(), strings(b"age"), strings(), strings()
    return [each[0] for each in call("ParseExampleV2", *inputs, sparse_types=(dtypes.int64,))[:3]]


def record(**feature):
    return protos.Example(features={"feature": {"age": feature}}).SerializeToString()


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (record(float_list={"value": [1]}), "'age' in row 1 has the kind float_list"),
        (record(int64_list={"value": [1]})[:-1], "example in row 1 is cut short"),
        (record(int64_list={"value": [1]})[:-1] + b"\x80", "'age' in row 1 is cut short"),
        (b"\n\x07\n\x05\n\x03age", "row 1 has a feature with no key or value"),
    ],
)
def test_a_malformed_example_is_named(bad, message):
    with pytest.raises(OpweaveError, match=message):
        parse(strings(record(int64_list={"value": [3]}), bad))


def test_the_batch_size_stays_known_through_sparse_ops():
    batch = dims.fresh()

    def empty_rows(records):
        indices, values, shape = parse(records)
        indices, shape = call("SparseReshape", indices, shape, ops.from_dims([batch, -1]))
        return call("SparseFillEmptyRows", indices, values, shape, NOT_FOUND)[2]

    graph = trace_function(empty_rows, [TensorType(dtypes.string, (batch,))]).graph
    assert graph.outputs[0].type.shape == (batch,)


@pytest.mark.parametrize("kinds", [1, 50, 10_000])
def test_distinct_loses_no_key_and_drops_most_repeats(kinds):
    random = np.random.default_rng(kinds)
    keys = random.choice(random.integers(0, 2**64, kinds, np.uint64), 5000)
    places, codes = distinct(keys)
    np.testing.assert_array_equal(keys[places][codes], keys)
    assert len(places) < len(np.unique(keys)) + 500
