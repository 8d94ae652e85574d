"""Batched, differentiable and certified solvers for bandit identification."""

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
    "SolveError",
    "Status",
    "Task",
    "Thresholding",
    "TopM",
]
