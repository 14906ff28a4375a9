"""`XlaCallModule`, which holds a whole function that JAX exported, as a StableHLO module."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.formats.stablehlo import read_module
from opweave.frontends.graph.registry import lowers


def _unsupported_inside(attrs: Mapping[str, Any]) -> Iterable[str]:
    from opweave.frontends.hlo.interpreter import unsupported

    return unsupported(read_module(attrs.get("module", b"")))


@lowers("XlaCallModule", extra="stablehlo", lacks=_unsupported_inside)
def xla_call_module(
    args: list[Tensor],
    *,
    module: bytes,
    platforms: Sequence[bytes] = (),
    dim_args_spec: Sequence[bytes] = (),
) -> list[Tensor]:
    from opweave.frontends.hlo.interpreter import call_main

    functions = read_module(module)
    # Before its arguments, a module may take the number of its platform and some of their sizes.
    leading = [platforms.index(b"CPU") if b"CPU" in platforms else 0] * (len(platforms) > 1)
    sources = (map(int, spec.split(b".")) for spec in dim_args_spec)
    sizes = [*leading, *(args[index].type.shape[axis] for index, axis in sources)]
    pairs = zip(sizes, functions["main"].argument_types, strict=False)
    numbers = [ops.from_dims(size, type.dtype) for size, type in pairs if type.dtype]
    return call_main(functions, [*numbers, *args])
