"""StableHLO's bytecode to plain records. jaxlib's MLIR bindings only parse it."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opweave import config, dtypes
from opweave.dtypes import Array, DType
from opweave.errors import FormatError, UnsupportedError

_DTYPES = {
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "i1": "bool",
    "index": "int64",
    "bf16": "bfloat16",
    "complex<f32>": "complex64",
    "complex<f64>": "complex128",
}
_TOKEN = "!stablehlo.token"
# Attributes that group others. Their fields become attributes of the instruction.
_GROUPS = {
    "ConvDimensionNumbers": """
        input_batch_dimension input_feature_dimension input_spatial_dimensions
        kernel_input_feature_dimension kernel_output_feature_dimension kernel_spatial_dimensions
        output_batch_dimension output_feature_dimension output_spatial_dimensions""",
    "DotDimensionNumbers": """
        lhs_batching_dimensions rhs_batching_dimensions
        lhs_contracting_dimensions rhs_contracting_dimensions""",
    "GatherDimensionNumbers": """
        offset_dims collapsed_slice_dims operand_batching_dims start_indices_batching_dims
        start_index_map index_vector_dim""",
    "ScatterDimensionNumbers": """
        update_window_dims inserted_window_dims input_batching_dims scatter_indices_batching_dims
        scattered_dims_to_operand_dims index_vector_dim""",
}


class Type(NamedTuple):
    """`dtype` is None for a token, a tuple or an element type that we lack; `name` says which."""

    dtype: DType | None
    shape: tuple[int | None, ...] = ()
    name: str = ""

    @property
    def is_token(self) -> bool:
        return self.name == _TOKEN

    @property
    def is_supported(self) -> bool:
        return self.dtype is not None or self.is_token or self.name.startswith("tuple<")


@dataclass(frozen=True, eq=False)
class Instruction:
    """Values are numbers, unique in their function. A custom call's op is "@" and its target."""

    op: str
    operands: tuple[int, ...]
    results: tuple[int, ...]
    types: tuple[Type, ...]
    attrs: Mapping[str, Any]
    regions: tuple["Region", ...]


@dataclass(frozen=True, eq=False)
class Region:
    """A function, or the body of an instruction, which also sees the values around it."""

    arguments: tuple[int, ...]
    argument_types: tuple[Type, ...]
    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]
    result_types: tuple[Type, ...]

    def walk(self) -> Iterator[Instruction]:
        for instruction in self.instructions:
            yield instruction
            for region in instruction.regions:
                yield from region.walk()


@functools.lru_cache(maxsize=8)
def read_module(data: bytes) -> Mapping[str, Region]:
    """Return a module's functions by name. "main" is among them."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import chlo, sdy, stablehlo

    problems: list[str] = []

    def note(diagnostic: Any) -> bool:
        problems.append(diagnostic.message)
        return True

    context: Any = ir.Context()
    context.enable_multithreading(False)
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context)
    with context, context.attach_diagnostic_handler(note):
        try:
            module: Any = stablehlo.deserialize_portable_artifact(context, data)
        except ValueError as error:
            raise FormatError(
                f"The StableHLO module is damaged, or newer than the version "
                f"{stablehlo.get_current_version()} that this jaxlib reads: "
                f"{problems[0] if problems else error!s:.300}"
            ) from None
        reader = _Reader(ir, stablehlo)
        functions = {
            op.attributes["sym_name"].value: reader.function(op)
            for op in module.body.operations
            if op.operation.name == "func.func"
        }
    if "main" not in functions:
        raise FormatError("The StableHLO module has no function called main.")
    return functions


class _Reader:
    def __init__(self, ir: Any, dialect: Any) -> None:
        self._ir, self._dialect = ir, dialect
        self._numbers: dict[Any, int] = {}
        self._types: dict[Any, Type] = {}

    def function(self, op: Any) -> Region:
        self._numbers.clear()
        return self._region(op.regions[0], 0)

    def _region(self, region: Any, depth: int) -> Region:
        if depth > config.MAX_NESTING:
            raise UnsupportedError(f"StableHLO regions nest more than {config.MAX_NESTING} deep.")
        if len(region.blocks) != 1:
            raise FormatError("A StableHLO function or region must have one block.")
        block = region.blocks[0]
        *body, end = (op.operation for op in block.operations)
        return Region(
            self._numbered(block.arguments),
            self._types_of(block.arguments),
            tuple(self._instruction(op, depth) for op in body),
            self._numbered(end.operands),
            self._types_of(end.operands),
        )

    def _instruction(self, op: Any, depth: int) -> Instruction:
        attrs: dict[str, Any] = {}
        name = op.name.removeprefix("stablehlo.")
        if name == "constant":
            attrs["value"] = self._constant(op)
        for key in () if attrs else op.attributes:
            attribute = op.attributes[key]
            is_group = key.endswith("dimension_numbers")
            attrs |= self._fields(attribute) if is_group else {key: self._attribute(attribute)}
        return Instruction(
            f"@{attrs['call_target_name']}" if name == "custom_call" else name,
            self._numbered(op.operands),
            self._numbered(op.results),
            self._types_of(op.results),
            attrs,
            tuple(self._region(region, depth + 1) for region in op.regions),
        )

    def _numbered(self, values: Any) -> tuple[int, ...]:
        return tuple(self._numbers.setdefault(value, len(self._numbers)) for value in values)

    def _types_of(self, values: Any) -> tuple[Type, ...]:
        return tuple(self._type(value.type) for value in values)

    def _type(self, type: Any) -> Type:
        if type not in self._types:
            found = Type(None, (), str(type))
            if isinstance(type, self._ir.RankedTensorType):
                name = str(type.element_type)
                dtype = dtypes.dtype_of(_DTYPES[name]) if name in _DTYPES else None
                found = Type(dtype, tuple(n if n >= 0 else None for n in type.shape), name)
            self._types[type] = found
        return self._types[type]

    def _fields(self, attribute: Any) -> dict[str, Any]:
        for kind, names in _GROUPS.items():
            if (group := getattr(self._dialect, kind)).isinstance(attribute):
                return {name: getattr(group(attribute), name) for name in names.split()}
        return {}

    def _attribute(self, attribute: Any) -> Any:
        ir = self._ir
        if isinstance(attribute, ir.DenseElementsAttr):
            return np.array(attribute) if str(attribute.type).endswith("i64>") else None
        if isinstance(attribute, ir.DenseI64ArrayAttr | ir.DenseBoolArrayAttr):
            return list(attribute)
        if isinstance(attribute, ir.ArrayAttr):
            return list(map(self._attribute, attribute))
        if isinstance(attribute, ir.DictAttr):
            return {each.name: self._attribute(each.attr) for each in attribute}
        if isinstance(attribute, ir.StringAttr):
            return attribute.value_bytes.decode(errors="replace")
        if isinstance(
            attribute, ir.IntegerAttr | ir.FloatAttr | ir.BoolAttr | ir.FlatSymbolRefAttr
        ):
            return attribute.value
        member = re.fullmatch(r"#\w+<\w+ (\w+)>", str(attribute))  # Of an enum.
        return member[1] if member else None

    def _constant(self, op: Any) -> Array | None:
        """One element that is repeated stays one in memory."""
        dtype, sizes, _ = self._type(op.results[0].type)
        if dtype is None:
            return None
        shape = tuple(size or 0 for size in sizes)
        if dtypes.is_bfloat16(dtype) or dtype.kind == "c":
            elements = _printed_elements(op.get_asm(use_local_scope=True), dtype)
        else:
            elements = np.asarray(op.attributes["value"])
        if elements.size == 1 or (elements.size and not any(elements.strides)):
            return np.broadcast_to(np.array(elements.flat[0], dtype), shape)
        return np.array(elements, dtype).reshape(shape)


def _printed_elements(text: str, dtype: DType) -> Array:
    """The bindings give some types only as text: all the bytes in hex, or a list of numbers."""
    content, part = text[text.index("<") + 1 : text.index(">")], dtypes.real_part(dtype)
    if content.startswith('"'):
        return np.frombuffer(bytes.fromhex(content[3:-1]), dtype)
    bits = np.dtype(f"u{part.itemsize}").type
    words = re.findall(r"[^][(), ]+", content)
    numbers = [bits(int(word, 16)).view(part) if "x" in word else float(word) for word in words]
    return np.array(numbers, part).view(dtype)
