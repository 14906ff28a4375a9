"""Gradients through ops whose recorded results are in fixtures/ops."""

import numpy as np
import pytest

import opweave as ow

raw = ow.raw
UNARY = [name for name in ow.ops() if name.startswith(("Bessel", "Fresnel"))]
LABELS = np.array([[0, 0], [0, 1]]), np.array([1, 1], np.int32), np.array([4], np.int32)
FUNCTIONS = {
    **{name: getattr(raw, name) for name in (*UNARY, "Dawsn", "Expint", "Spence")},
    "Igamma": lambda x: raw.Igamma(x, x[::-1]),
    "Igammac": lambda x: raw.Igammac(x, x[::-1]),
    "Betainc": lambda x: raw.Betainc(np.array(2.0), np.array(0.7), x / 4),
    "Zeta": lambda x: raw.Zeta(np.array(2.5), x),
    "Polygamma": lambda x: raw.Polygamma(np.array(1.0), x),
    "CTCLoss": lambda x: raw.CTCLoss(ow.reshape(x, (4, 1, 3)), *LABELS)[0],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_gradient_against_finite_differences(name):
    def total(x):
        return ow.sum(FUNCTIONS[name](ow.asarray(x)))

    x, direction = np.random.default_rng(0).uniform(0.3, 3, (2, 12))
    slope = (float(total(x + 1e-6 * direction)) - float(total(x - 1e-6 * direction))) / 2e-6
    gradient = ow.function(ow.grad(total), backend="numpy")(x)
    np.testing.assert_allclose(np.asarray(gradient) @ direction, slope, 1e-6, 1e-7)
