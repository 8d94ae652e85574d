"""Coordinates in which the search moves means: the mean itself, its logarithm or its logit."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxbandit._src.core.pytree import Node, static_field
from jaxbandit._src.families.family import Family
from jaxbandit._src.numerics.elementary import by_precision, epsilon, log_ratio, tiny


class Chart(Node):
    """Stretches a family's range (`lower`, `upper`) over the line, and keeps means in a part of it.

    A step is a difference of coordinates. It is applied to a mean directly, never through the
    coordinate, so that a step of 1e-12 keeps its digits. All methods are elementwise.

    Attributes:
        low: the least mean allowed.
        high: the largest.
        finest: the least step whose square, and that square's inverse, are safely floats.
    """

    low: Any
    high: Any
    finest: Any
    lower: float = static_field()
    upper: float = static_field()

    @property
    def is_linear(self) -> bool:
        """Whether the coordinate is the mean."""
        return math.isinf(self.lower) and math.isinf(self.upper)

    def step_between(self, start: Array, end: Array) -> Array:
        """The step that takes `start` to `end`."""
        start, end = jnp.broadcast_arrays(start, end)
        if self.is_linear:
            return end - start
        step = jnp.zeros_like(start)
        if math.isfinite(self.lower):
            step += log_ratio(end - self.lower, start - self.lower, end - start)
        if math.isfinite(self.upper):
            step -= log_ratio(self.upper - end, self.upper - start, start - end)
        return step

    def room(self, mean: Array) -> tuple[Array, Array]:
        """The steps to the two ends of the allowed range."""
        return self.step_between(mean, self.low), self.step_between(mean, self.high)

    def move(self, mean: Array, step: Array) -> Array:
        """The mean after a step."""
        if self.is_linear:
            return mean + step
        below, above, factor = mean - self.lower, self.upper - mean, jnp.exp(step)
        if math.isinf(self.upper):
            end = self.lower + below * factor
        elif math.isinf(self.lower):
            end = self.upper - above / factor
        else:
            end = self.lower + (self.upper - self.lower) * below * factor / (above + below * factor)
        return end

    def resolution(self, mean: Array) -> Array:
        """The least step that moves a mean by many of its last digits."""
        stretch = 1 if self.is_linear else 1 / (mean - self.lower) + 1 / (self.upper - mean)
        digits = by_precision(mean, 8, 64) * epsilon(mean)
        return jnp.maximum(self.finest, digits * jnp.abs(mean) * stretch)

    def centre(self) -> Array:
        """An allowed mean around which steps are fine: 0, 1 or 1/2 for the built-in families."""
        insets = [end for end in (self.lower + 1, self.upper - 1) if math.isfinite(end)]
        usual = sum(insets) / max(len(insets), 1)
        middle = self.move(self.low, self.step_between(self.low, self.high) / 2)
        return jnp.where((self.low < usual) & (usual < self.high), usual, middle)


def make_chart(family: Family, dtype: Any, *, cubes: bool) -> Chart:
    """The widest chart in which squared steps, or with `cubes` their cubes too, do not overflow."""
    if np.ndim(family.lower) or np.ndim(family.upper):
        raise ValueError("the search needs one range for all the means: give the alternatives")
    # Somewhat under the exponents 1/3 and 1/2, to leave room for the factors beside those powers.
    finest = tiny(dtype) ** (0.22 if cubes else by_precision(dtype, 0.36, 0.45))

    def inset(end: float, inwards: int) -> float:
        if math.isinf(end):
            return -inwards / finest
        return end + inwards * max(finest, abs(end) * epsilon(dtype) ** 0.6)

    low, high = (
        np.asarray(end, dtype) for end in (inset(family.lower, 1), inset(family.upper, -1))
    )
    return Chart(low, high, np.asarray(finest, dtype), family.lower, family.upper)
