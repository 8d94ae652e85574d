"""The oracle: how hard an instance is, and how to split the samples."""

from jaxbandit.allocation.proxies import h1, h2, h_delta, two_arm_difficulty_bound
from jaxbandit.allocation.solve import OracleResult, oracle
from jaxbandit.allocation.static import Alternatives, closest_alternatives, static_difficulty
from jaxbandit.maxmin import ProjectedGradient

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
