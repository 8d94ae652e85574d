"""Batched, differentiable and certified solvers for bandit identification."""

from jaxbandit.allocation import (
    ProjectedGradient,
    closest_alternatives,
    h1,
    h2,
    h_delta,
    oracle,
    static_difficulty,
)
from jaxbandit.families import Bernoulli, Exponential, Family, Gaussian, Poisson
from jaxbandit.status import SolveError, Status
from jaxbandit.tasks import BestArm, HalfSpace, Positivity, Task, Thresholding, TopM

__all__ = [
    "Bernoulli",
    "BestArm",
    "Exponential",
    "Family",
    "Gaussian",
    "HalfSpace",
    "Poisson",
    "Positivity",
    "ProjectedGradient",
    "SolveError",
    "Status",
    "Task",
    "Thresholding",
    "TopM",
    "closest_alternatives",
    "h1",
    "h2",
    "h_delta",
    "oracle",
    "static_difficulty",
]
