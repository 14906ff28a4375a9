"""Checks on the settings of training."""

import numbers
from typing import Any

from opweave.errors import OpweaveError


def expect_at_least(least: int, **settings: Any) -> None:
    for name, value in settings.items():
        if not (isinstance(value, numbers.Integral) and least <= int(value) < 2**63):
            raise OpweaveError(f"{name} must be an integer from {least} up, not {value!r:.60}.")
