"""StableHLO's ops and composites, through the lowerings that `XlaCallModule` uses."""

import functools
from collections.abc import Sequence
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.formats.graph import FunctionRef
from opweave.formats.stablehlo import Type
from opweave.formats.tflite import Operator
from opweave.formats.tflite_schema import OPTIONS
from opweave.frontends.graph.interpreter import Scope
from opweave.frontends.hlo import registry as hlo
from opweave.frontends.hlo.lowerings import random, reductions, shapes
from opweave.frontends.tflite.registry import Operand, lowers

# These move or compare stored values, so they are the same for quantised tensors.
_MOVING = {
    *("broadcast_in_dim", "concatenate", "dynamic_slice", "dynamic_update_slice", "gather", "pad"),
    *("reshape", "slice", "transpose", "select", "sort", "maximum", "minimum", "case", "while"),
    *("reduce_window", "scatter"),  # Their bodies refuse any arithmetic on such values.
}


def _body(scope: Scope, subgraph: FunctionRef, given: Sequence[Tensor] = ()) -> hlo.Body:
    return hlo.Body(lambda arguments: scope.call(subgraph, [*given, *arguments]))


def _lower(op: str, *inputs: Operand, out: Operand, scope: Scope, **options: Any) -> list[Tensor]:
    if op not in _MOVING and any(x.is_quantized for x in (*inputs, out)):
        raise UnsupportedError(f"stablehlo.{op} of quantised values is not supported.")
    operands = [x.tensor for x in inputs]
    regions = [_body(scope, each) for each in options.values() if isinstance(each, FunctionRef)]
    if op == "case":  # Its branches cannot see the values around them, so they take the operands.
        regions = [_body(scope, each, operands[1:]) for each in options["branch_subgraphs"]]
        del operands[1:]
    if options.get("compare_type") == "FLOAT_TOTAL_ORDER":
        options["compare_type"] = "TOTALORDER"
    shape = tuple(None if size < 0 else size for size in out.info.signature or out.info.shape or ())
    available = {"regions": regions, "out": Type(out.dtype, shape), "attrs": options}
    return list(map(hlo.materialize, hlo.apply(op, operands, options | available)))


for _name in OPTIONS:
    _op = _name.removeprefix("STABLEHLO_").lower()
    if _name.startswith("STABLEHLO_") and _op in hlo.LOWERINGS.keys() - {"rng_bit_generator"}:
        lowers(_name)(functools.partial(_lower, _op))


@lowers("STABLEHLO_COMPOSITE")
def composite(*inputs: Operand, decomposition_subgraph: FunctionRef, scope: Scope) -> list[Any]:
    return scope.call(decomposition_subgraph, [x.value for x in inputs])


@lowers("STABLEHLO_RNG_BIT_GENERATOR")
def rng_bit_generator(state: Operand, *, operator: Operator, algorithm: str) -> list[Tensor]:
    bits = Operand(operator.outputs[1])
    shape, threefry = bits.info.shape or (), algorithm == "THREEFRY"
    return random.random_bits(state.tensor, shape, bits.dtype, threefry=threefry)


@lowers("DILATE")
def dilate(x: Operand, dilations: Operand, fill: Operand) -> Tensor:
    return shapes.dilated(x.tensor, ops.to_dims(dilations.tensor), ops.reshape(fill.tensor, ()))


@lowers("REDUCE_WINDOW")
def reduce_window(
    x: Operand, initial: Operand, *window: Operand, reduce_function: str
) -> list[Tensor]:
    op = {"MUL": "multiply", "ALL": "and", "ANY": "or"}.get(
        reduce_function, reduce_function.lower()
    )
    if op not in hlo.LOWERINGS:
        raise UnsupportedError("The file does not say by which function to reduce.")
    names = "window_dimensions", "window_strides", "window_dilations"
    attrs = {
        name: ops.static(each.tensor).tolist() for name, each in zip(names, window, strict=True)
    }
    body = hlo.Body(lambda arguments: hlo.apply(op, arguments, {}))
    return reductions.reduce_window(x.tensor, initial.tensor, regions=[body], **attrs)
