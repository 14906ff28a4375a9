"""Bessel functions, incomplete integrals and their kin, which SciPy computes in float64."""

import inspect
import math
from collections.abc import Callable
from typing import Any

from opweave import dtypes
from opweave import operations as ops
from opweave.core.tensor import Tensor
from opweave.errors import UnsupportedError
from opweave.frontends.graph.registry import lowers
from opweave.frontends.tensorflow.host import special as host
from opweave.frontends.tensorflow.lowerings.elementwise import sign
from opweave.frontends.tensorflow.lowerings.special import lgamma


def _apply(op: str, *operands: Tensor) -> Tensor:
    first, *_ = alike = ops.same_type(op, *operands)
    ops.expect_kind(op, first, "f")
    shape = ops.broadcast_shapes(*(x.type.shape for x in alike))
    wide = [ops.broadcast_to(ops.astype(x, dtypes.float64), shape) for x in alike]
    (y,) = ops.host_call(host.special_function, wide, [wide[0].type], gradient=_gradient, op=op)
    return ops.astype(y, first.dtype)


def _gradient(
    grads: list[Tensor], results: list[Tensor], operands: list[Tensor], *, op: str
) -> list[Tensor | None]:
    if op not in _SLOPES:
        raise UnsupportedError(f"{op} has no gradient.")
    return [x if x is None else grads[0] * x for x in _SLOPES[op](*results, *operands)]


def _ratio(y: Tensor, x: Tensor, at_zero: float) -> Tensor:
    return ops.where(x == 0, at_zero, y / x)


def _gamma_density(a: Tensor, x: Tensor) -> Tensor:
    return ops.exp((a - 1) * ops.log(x) - x - lgamma(a))


def _beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    scale = lgamma(a + b) - lgamma(a) - lgamma(b)
    return ops.exp((a - 1) * ops.log(x) + (b - 1) * ops.log1p(-x) + scale)


# From an op's result y and its inputs, the derivative by each input that has one in TensorFlow.
_SLOPES: dict[str, Callable[..., list[Tensor | None]]] = {
    "BesselI0": lambda y, x: [_apply("BesselI1", x)],
    "BesselI1": lambda y, x: [_apply("BesselI0", x) - _ratio(y, x, 0.5)],
    "BesselI0e": lambda y, x: [_apply("BesselI1e", x) - sign(x) * y],
    "BesselI1e": lambda y, x: [_apply("BesselI0e", x) - sign(x) * y - _ratio(y, x, 0.5)],
    "BesselK0": lambda y, x: [-_apply("BesselK1", x)],
    "BesselK1": lambda y, x: [-_apply("BesselK0", x) - y / x],
    "BesselK0e": lambda y, x: [y - _apply("BesselK1e", x)],
    "BesselK1e": lambda y, x: [y - y / x - _apply("BesselK0e", x)],
    "BesselJ0": lambda y, x: [-_apply("BesselJ1", x)],
    "BesselJ1": lambda y, x: [_apply("BesselJ0", x) - _ratio(y, x, 0.5)],
    "BesselY0": lambda y, x: [-_apply("BesselY1", x)],
    "BesselY1": lambda y, x: [_apply("BesselY0", x) - y / x],
    "Dawsn": lambda y, x: [1 - 2 * x * y],
    "Expint": lambda y, x: [ops.exp(x) / x],
    "FresnelCos": lambda y, x: [ops.cos(math.pi / 2 * x * x)],
    "FresnelSin": lambda y, x: [ops.sin(math.pi / 2 * x * x)],
    "Spence": lambda y, x: [_ratio(ops.log(x), 1 - x, -1.0)],
    "Igamma": lambda y, a, x: [_apply("IgammaGradA", a, x), _gamma_density(a, x)],
    "Igammac": lambda y, a, x: [-_apply("IgammaGradA", a, x), -_gamma_density(a, x)],
    "Betainc": lambda y, a, b, x: [None, None, _beta_density(a, b, x)],
    "Zeta": lambda y, x, q: [None, -x * _apply("Zeta", x + 1, q)],
    "Polygamma": lambda y, a, x: [None, _apply("Polygamma", a + 1, x)],
}


def _register(op: str) -> None:
    """The op's inputs are those that its slopes take after y."""

    def lowering(*operands: Tensor) -> Tensor:
        return _apply(op, *operands)

    _, *inputs = inspect.signature(_SLOPES[op]).parameters.values()
    schema: Any = inspect.Signature([each.replace(annotation=Tensor) for each in inputs])
    lowering.__signature__ = schema  # type: ignore[attr-defined]
    lowers(op, extra="special")(lowering)


for _op in _SLOPES:
    _register(_op)


@lowers("IgammaGradA", extra="special")
def igamma_grad_a(a: Tensor, x: Tensor) -> Tensor:
    return _apply("IgammaGradA", a, x)


@lowers("RandomGammaGrad", extra="special")
def random_gamma_grad(alpha: Tensor, sample: Tensor) -> Tensor:
    return ops.where(sample == 0, 0, -igamma_grad_a(alpha, sample) / _gamma_density(alpha, sample))
