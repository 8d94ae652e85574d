"""Instances with their alternatives, built by hand."""

from jaxbandit._src.bounds.constructions import (
    across_boundary,
    across_hyperplane,
    ladder,
    ladder_limit,
    linear_gaps,
    one_low_arm,
    rare_successes,
)

__all__ = [
    "across_boundary",
    "across_hyperplane",
    "ladder",
    "ladder_limit",
    "linear_gaps",
    "one_low_arm",
    "rare_successes",
]
