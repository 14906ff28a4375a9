"""Bessel functions, incomplete integrals and their kin, which SciPy computes in float64."""

import math
from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import special as host
from opweave.frontends.tensorflow.lowerings.elementwise import sign
from opweave.frontends.tensorflow.lowerings.special import lgamma


def _on_host(
    function: Callable[..., Any],
    operands: list[Tensor],
    slope: Callable[..., Tensor],
    **options: Any,
) -> Tensor:
    """`slope(result, *operands)` is the derivative by the last operand, the only one with one."""
    operands = ops.same_type("A special function", *operands)
    ops.expect_kind("A special function", operands[0], "f")
    shape = ops.broadcast_shapes(*(x.type.shape for x in operands))
    *parameters, x = wide = [
        ops.broadcast_to(ops.astype(x, dtypes.float64), shape) for x in operands
    ]
    (result,) = ops.host_call(function, [*parameters, ops.stop_gradient(x)], [x.type], **options)
    result = ops.with_gradient(result, x, lambda grad: grad * slope(result, *wide))
    return ops.astype(result, operands[0].dtype)


def _over_x(y: Tensor, x: Tensor, at_zero: float) -> Tensor:
    return ops.where(x == 0, at_zero, y / x)


# By SciPy's name: the derivative, from the result y, x, and a way to call the others.
_SLOPES: dict[str, Callable[[Tensor, Tensor, Callable[[str], Tensor]], Tensor]] = {
    "i0": lambda y, x, f: f("i1"),
    "i1": lambda y, x, f: f("i0") - _over_x(y, x, 0.5),
    "i0e": lambda y, x, f: f("i1e") - sign(x) * y,
    "i1e": lambda y, x, f: f("i0e") - sign(x) * y - _over_x(y, x, 0.5),
    "k0": lambda y, x, f: -f("k1"),
    "k1": lambda y, x, f: -f("k0") - y / x,
    "k0e": lambda y, x, f: y - f("k1e"),
    "k1e": lambda y, x, f: y - y / x - f("k0e"),
    "j0": lambda y, x, f: -f("j1"),
    "j1": lambda y, x, f: f("j0") - _over_x(y, x, 0.5),
    "y0": lambda y, x, f: -f("y1"),
    "y1": lambda y, x, f: f("y0") - y / x,
    "dawsn": lambda y, x, f: 1 - 2 * x * y,
    "spence": lambda y, x, f: _over_x(ops.log(x), 1 - x, -1.0),
}


def _plain(name: str, x: Tensor) -> Tensor:
    def slope(y: Tensor, x: Tensor) -> Tensor:
        return _SLOPES[name](y, x, lambda other: _plain(other, x))

    return _on_host(host.plain, [x], slope, name=name)


def _register(name: str) -> None:
    @lowers(name.title() if len(name) > 3 else f"Bessel{name.capitalize()}", extra="special")
    def lowering(x: Tensor) -> Tensor:
        return _plain(name, x)


for _name in _SLOPES:
    _register(_name)


@lowers("Expint", extra="special")
def expint(x: Tensor) -> Tensor:
    return _on_host(host.exponential_integral, [x], lambda y, x: ops.exp(x) / x)


@lowers("FresnelSin", extra="special")
def fresnel_sin(x: Tensor) -> Tensor:
    return _on_host(host.fresnel, [x], lambda y, x: ops.sin(math.pi / 2 * x * x), part=0)


@lowers("FresnelCos", extra="special")
def fresnel_cos(x: Tensor) -> Tensor:
    return _on_host(host.fresnel, [x], lambda y, x: ops.cos(math.pi / 2 * x * x), part=1)


def _gamma_density(y: Tensor, a: Tensor, x: Tensor) -> Tensor:
    return ops.exp((a - 1) * ops.log(x) - x - lgamma(a))


@lowers("Igamma", extra="special")
def igamma(a: Tensor, x: Tensor) -> Tensor:
    return _on_host(host.lower_gamma, [a, x], _gamma_density)


@lowers("Igammac", extra="special")
def igammac(a: Tensor, x: Tensor) -> Tensor:
    return _on_host(host.upper_gamma, [a, x], lambda *values: -_gamma_density(*values))


@lowers("Betainc", extra="special")
def betainc(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    def density(y: Tensor, a: Tensor, b: Tensor, x: Tensor) -> Tensor:
        scale = lgamma(a + b) - lgamma(a) - lgamma(b)
        return ops.exp((a - 1) * ops.log(x) + (b - 1) * ops.log1p(-x) + scale)

    return _on_host(host.incomplete_beta, [a, b, x], density)


@lowers("Zeta", extra="special")
def zeta(x: Tensor, q: Tensor) -> Tensor:
    return _on_host(host.zeta, [x, q], lambda y, x, q: -x * zeta(x + 1, q))


@lowers("Polygamma", extra="special")
def polygamma(a: Tensor, x: Tensor) -> Tensor:
    return _on_host(host.polygamma, [a, x], lambda y, a, x: polygamma(a + 1, x))
