"""Bandit algorithms, a file each, and what a new one is written with."""

from jaxbandit._pytree import parameter
from jaxbandit.algorithms.apt import APT
from jaxbandit.algorithms.base import Algorithm, Phase, Problem
from jaxbandit.algorithms.choice import pick_largest, pick_top
from jaxbandit.algorithms.continuous_rejects import ContinuousRejects
from jaxbandit.algorithms.epsilon_greedy import EpsilonGreedy
from jaxbandit.algorithms.schedules import Rounding, halving_rounds
from jaxbandit.algorithms.sequential_halving import SequentialHalving
from jaxbandit.algorithms.static import Proportions, Static, Uniform
from jaxbandit.algorithms.successive_rejects import SuccessiveRejects
from jaxbandit.algorithms.track_and_stop import TrackAndStop
from jaxbandit.algorithms.ucb import UCB, UCBE
from jaxbandit.sampling import History, Stream

__all__ = [
    "APT",
    "UCB",
    "UCBE",
    "Algorithm",
    "ContinuousRejects",
    "EpsilonGreedy",
    "History",
    "Phase",
    "Problem",
    "Proportions",
    "Rounding",
    "SequentialHalving",
    "Static",
    "Stream",
    "SuccessiveRejects",
    "TrackAndStop",
    "Uniform",
    "halving_rounds",
    "parameter",
    "pick_largest",
    "pick_top",
]
