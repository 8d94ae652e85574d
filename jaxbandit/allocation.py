"""The oracle: how hard an instance is, and how to split the samples."""

from jaxbandit._src.games.projected_gradient import ProjectedGradient
from jaxbandit._src.oracle.given_weights import (
    Alternatives,
    closest_alternatives,
    static_difficulty,
)
from jaxbandit._src.oracle.proxies import h1, h2, h_delta, two_arm_difficulty_bound
from jaxbandit._src.oracle.solve import OracleResult, oracle

__all__ = [
    "Alternatives",
    "OracleResult",
    "ProjectedGradient",
    "closest_alternatives",
    "h1",
    "h2",
    "h_delta",
    "oracle",
    "static_difficulty",
    "two_arm_difficulty_bound",
]
