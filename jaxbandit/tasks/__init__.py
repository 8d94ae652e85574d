"""Identification tasks: the question asked about the means, and the ways to get it wrong."""

from jaxbandit._pytree import parameter, static_field
from jaxbandit.pieces import Closest, Pieces
from jaxbandit.tasks.base import Task
from jaxbandit.tasks.best_arm import BestArm
from jaxbandit.tasks.half_space import HalfSpace
from jaxbandit.tasks.pairs import closest_swaps
from jaxbandit.tasks.positivity import Positivity
from jaxbandit.tasks.thresholding import Thresholding
from jaxbandit.tasks.top_m import TopM

TASKS: dict[str, type[Task]] = {
    task.name: task for task in (BestArm, TopM, Thresholding, Positivity, HalfSpace)
}

__all__ = [
    "TASKS",
    "BestArm",
    "Closest",
    "HalfSpace",
    "Pieces",
    "Positivity",
    "Task",
    "Thresholding",
    "TopM",
    "closest_swaps",
    "parameter",
    "static_field",
]
