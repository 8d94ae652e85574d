"""Bandit algorithms, a file each, and what a new one is written with."""

from jaxbandit.algorithms.base import Algorithm, Phase, Problem
from jaxbandit.algorithms.schedules import Rounding, halving_rounds
from jaxbandit.algorithms.sequential_halving import SequentialHalving
from jaxbandit.algorithms.static import Proportions, Static, Uniform
from jaxbandit.algorithms.successive_rejects import SuccessiveRejects

__all__ = [
    "Algorithm",
    "Phase",
    "Problem",
    "Proportions",
    "Rounding",
    "SequentialHalving",
    "Static",
    "SuccessiveRejects",
    "Uniform",
    "halving_rounds",
]
