"""Applying the lowerings of a module's instructions in order, eagerly or under a trace."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import opweave.frontends.hlo.lowerings  # noqa: F401
from opweave import config
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import DTypeError, FormatError, UnsupportedError
from opweave.formats.stablehlo import Instruction, Region, Type
from opweave.frontends.hlo.registry import LOWERINGS, Body, apply, materialize

# Calls are inlined, so a small module could ask for any amount of tracing.
MAX_INLINED_INSTRUCTIONS = 2_000_000
_CALLS = ("func.call", "composite")


def unsupported(functions: Mapping[str, Region]) -> set[str]:
    """Return the ops and element types without a lowering that main needs."""
    missing: set[str] = set()
    sizes: dict[str, int] = {}

    def visit(name: str, depth: int) -> int:
        if name not in functions:
            raise FormatError(f"The StableHLO module has no function {name!r}.")
        if depth > config.MAX_NESTING:
            raise UnsupportedError(f"StableHLO calls nest more than {config.MAX_NESTING} deep.")
        if name not in sizes:
            size = 0
            for instruction in functions[name].walk():
                if instruction.op not in _CALLS and instruction.op not in LOWERINGS:
                    op = instruction.op.replace("@", "custom_call @", 1)
                    missing.add(op if "." in instruction.op[:6] else f"stablehlo.{op}")
                if instruction.attrs.get("rng_algorithm") == "THREE_FRY":
                    missing.add("stablehlo.rng_bit_generator with THREE_FRY")
                lacking = (type for type in instruction.types if not type.is_supported)
                missing.update(f"StableHLO's type {type.name:.60}" for type in lacking)
                size += 1 + sum(visit(callee, depth + 1) for callee in _callees(instruction))
            sizes[name] = size
        return sizes[name]

    if visit("main", 0) > MAX_INLINED_INSTRUCTIONS:
        raise UnsupportedError(
            f"With its calls written out, a module has over {MAX_INLINED_INSTRUCTIONS:,} ops."
        )
    return missing


def _callees(instruction: Instruction) -> Iterator[str]:
    attrs = instruction.attrs
    if instruction.op == "func.call":
        yield attrs["callee"]
    elif instruction.op == "composite" and attrs["name"] not in LOWERINGS:
        yield attrs["decomposition"]
    yield from attrs.get("called_computations", ())


def call_main(functions: Mapping[str, Region], arguments: Sequence[Tensor]) -> list[Tensor]:
    """Tokens are left out of the arguments and results."""
    main, given = functions["main"], iter(arguments)
    if (count := sum(not type.is_token for type in main.argument_types)) != len(arguments):
        raise FormatError(f"The StableHLO module takes {count} arguments, not {len(arguments)}.")
    values = [
        ops.asarray(False) if type.is_token else _as_declared(next(given), type)
        for type in main.argument_types
    ]
    results = _Interpreter(functions).run(main, {}, values)
    pairs = zip(results, main.result_types, strict=True)
    return [materialize(value) for value, type in pairs if not type.is_token]


def _as_declared(x: Tensor, type: Type) -> Tensor:
    declared = ", ".join("?" if size is None else str(size) for size in type.shape)
    message = f"The StableHLO module takes {type.dtype}[{declared}] here, not {{}}."
    if x.dtype != type.dtype:
        raise DTypeError(message.format(x.type))
    ops.require_equal(x.ndim, len(type.shape), message, x.type)
    pairs = zip(x.type.shape, type.shape, strict=True)
    return ops.conform(
        x, [size if wanted is None else wanted for size, wanted in pairs], message, x.type
    )


def _with_slice_sizes(region: Region) -> Iterator[Instruction]:
    """Give `real_dynamic_slice` a fifth operand: its extent, where its limits are starts plus that.

    The extent is then made of dimensions, even if the starts depend on the data.
    """
    sums: dict[int, tuple[int, ...]] = {}
    for instruction in region.instructions:
        operands = instruction.operands
        if instruction.op == "add":
            sums[instruction.results[0]] = operands
        elif instruction.op == "real_dynamic_slice" and operands[1] in sums.get(operands[2], ()):
            extent = sum(sums[operands[2]]) - operands[1]
            instruction = dataclasses.replace(instruction, operands=(*operands, extent))
        yield instruction


class _Interpreter:
    def __init__(self, functions: Mapping[str, Region]) -> None:
        self._functions = functions

    def run(self, region: Region, values: dict[int, Any], arguments: Sequence[Any]) -> list[Any]:
        """`values` has those around the region, and gains its own."""
        values.update(zip(region.arguments, arguments, strict=True))
        for instruction in _with_slice_sizes(region):
            results = self._apply(instruction, [values[n] for n in instruction.operands], values)
            values.update(zip(instruction.results, results, strict=True))
        return [values[n] for n in region.results]

    def _apply(self, instruction: Instruction, operands: list[Any], values: dict[int, Any]) -> Any:
        op, attrs = instruction.op, instruction.attrs
        bodies = [self._body(self._functions[name], {}) for name in _callees(instruction)]
        if op in _CALLS:
            if bodies:
                return bodies[0].function(operands)
            op, attrs = attrs["name"], attrs.get("composite_attributes", {})
        if op not in LOWERINGS:
            raise UnsupportedError(f"The StableHLO op {op!r} is not supported.")
        bodies += [self._body(region, values) for region in instruction.regions]
        out = instruction.types[0] if instruction.types else None
        context = {"regions": bodies, "out": out, "types": instruction.types, "attrs": attrs}
        return apply(op, operands, {**attrs, **context})

    def _body(self, region: Region, around: dict[int, Any]) -> Body:
        pairs = enumerate(zip(region.arguments, region.results, strict=False))
        unchanged = {index for index, (argument, result) in pairs if argument == result}
        return Body(lambda arguments: self.run(region, around, arguments), unchanged)
