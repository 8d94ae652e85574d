"""Checking the arguments that count something."""

import numbers
from typing import Any

import jax
import numpy as np


def check_count(name: str, value: Any, most: int = 2**31 - 1, least: int = 1) -> int:
    """A whole number within its limits. A float such as 1e6 is accepted if it is whole."""
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{name} must be a plain number, not traced: make it a static argument")
    number = np.asarray(value).item() if np.ndim(value) == 0 else None
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or number % 1 != 0:
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not least <= float(number) <= most:
        raise ValueError(f"{name} must be between {least} and {most:,}, got {value!r}")
    return int(float(number))
