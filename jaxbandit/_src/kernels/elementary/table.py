"""The functions by primitive, and the bounds on their errors."""

from collections.abc import Callable

from jax import Array

from jaxbandit._src.kernels.elementary.angles import atan, atan2, cos, sin, tan
from jaxbandit._src.kernels.elementary.exponentials import (
    acosh,
    asinh,
    atanh,
    cbrt,
    cosh,
    exp,
    exp2,
    expm1,
    log,
    log1p,
    logistic,
    power,
    sinh,
    tanh,
)
from jaxbandit._src.kernels.elementary.floats import nextafter
from jaxbandit._src.kernels.elementary.special import erf, erf_inv, erfc, lgamma

# By the name of the JAX primitive: the function, and the bound on its error.
_FUNCTIONS_AND_ULPS: dict[str, tuple[Callable[..., Array], float]] = {
    "exp": (exp, 1.25),
    "exp2": (exp2, 1.5),
    "expm1": (expm1, 1.5),
    "log": (log, 1.75),
    "log1p": (log1p, 1.5),
    "pow": (power, 1.0),
    "tanh": (tanh, 3.0),
    "logistic": (logistic, 3.0),
    "sinh": (sinh, 2.0),
    "cosh": (cosh, 2.0),
    "asinh": (asinh, 2.5),
    "acosh": (acosh, 3.0),
    "atanh": (atanh, 2.5),
    "cbrt": (cbrt, 1.0),
    "nextafter": (nextafter, 0.0),
    "erf": (erf, 2.0),
    "erfc": (erfc, 5.0),
    "erf_inv": (erf_inv, 4.0),
    "lgamma": (lgamma, 6.0),
    "sin": (sin, 1.75),
    "cos": (cos, 1.75),
    "tan": (tan, 4.0),
    "atan": (atan, 2.5),
    "atan2": (atan2, 3.0),
}
FUNCTIONS: dict[str, Callable[..., Array]] = {
    name: function for name, (function, _) in _FUNCTIONS_AND_ULPS.items()
}
# In units in the last place of the true result, in float32 and float64 alike. lgamma has
# zeros, so its unit is that of max(1, |result|), and for x < 0 that of lgamma(1 - x) if larger.
MOST_ULPS: dict[str, float] = {name: ulps for name, (_, ulps) in _FUNCTIONS_AND_ULPS.items()}
