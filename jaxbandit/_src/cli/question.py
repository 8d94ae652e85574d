"""From options to a family and a task."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxbandit._src.cli.lists import parse_list
from jaxbandit._src.cli.messages import InputError
from jaxbandit._src.cli.options import option
from jaxbandit.families import FAMILIES
from jaxbandit.tasks import TASKS, Task

# Each task's options; the first is required.
_TASK_OPTIONS = {
    "top_m": ("m",),
    "thresholding": ("threshold",),
    "positivity": ("threshold",),
    "half_space": ("normal", "offset"),
}


@dataclass(frozen=True)
class Question:
    """The options that choose the family and the task. One that does not apply is an error."""

    panel = "Task"

    family: str | None = option(
        FAMILIES, "By default bernoulli for counts and gaussian for means. One of"
    )
    variance: str | None = option("COLUMN|LIST", "Gaussian: one sample's variance; 1 by default.")
    task: str = option(TASKS, "What to identify", "best_arm")
    m: int | None = option("INTEGER", "top_m: how many arms to find.")
    threshold: float | None = option("NUMBER", "thresholding, positivity: the level.")
    normal: str | None = option("COLUMN|LIST", "half_space: a coefficient an arm.")
    offset: float | None = option(
        "NUMBER", "half_space: is normal . means above this? 0 by default."
    )

    def __post_init__(self) -> None:
        own = _TASK_OPTIONS.get(self.task, ())
        for name in ("m", "threshold", "normal", "offset"):
            value = getattr(self, name)
            if value is None and name in own[:1]:
                raise InputError(f"--task {self.task} needs --{name}")
            if value is not None and name not in own:
                tasks = " or ".join(task for task, names in _TASK_OPTIONS.items() if name in names)
                raise InputError(f"--{name} applies to --task {tasks}, not to {self.task}")
            if isinstance(value, float) and not math.isfinite(value):
                raise InputError(f"--{name} must be finite, got {value}")
        if self.m is not None and self.m < 1:
            raise InputError(f"--m must be at least 1, got {self.m}")

    def family_name(self, *, counts: bool = False) -> str:
        """The chosen family or the default one, once the other options are seen to fit it."""
        name = self.family or ("bernoulli" if counts else "gaussian")
        if self.variance is not None and name != "gaussian":
            raise InputError(f"--variance applies to --family gaussian, not to {name}")
        if self.threshold is not None and outside(name, np.array(self.threshold)):
            raise InputError(f"--threshold {self.threshold:g} {range_rule(name)}")
        return name

    def build(self, family: str, variances: Any = None, normal: Any = None) -> Task:
        """The task, given its per-arm parameters `(..., K)`."""
        spread = {} if variances is None else {"variance": variances}
        given = {"m": self.m, "threshold": self.threshold, "normal": normal, "offset": self.offset}
        parameters = {name: value for name, value in given.items() if value is not None}
        return TASKS[self.task](FAMILIES[family](**spread), **parameters)

    def task_for(self, num_arms: int) -> Task:
        """The task for a command that reads no means, with --variance and --normal as numbers."""
        family = self.family_name()
        return self.build(family, *listed_parameters(self.variance, self.normal, num_arms))


def listed_parameters(
    variance: str | None, normal: str | None, num_arms: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The variances and the normal `(K,)` from the numbers typed after their options."""
    variances = per_arm(variance, "--variance", num_arms)
    if variances is not None and (variances <= 0).any():
        raise InputError(f"--variance must be positive, got {variances.min():g}")
    return variances, per_arm(normal, "--normal", num_arms)


def per_arm(text: str | None, flag: str, num_arms: int) -> np.ndarray | None:
    """An option's numbers `(K,)`, typed as one for all the arms or as one each."""
    if text is None:
        return None
    numbers = parse_list(text, flag)
    if len(numbers) not in (1, num_arms):
        raise InputError(f"{flag} has {len(numbers)} numbers for {num_arms} arms")
    return np.broadcast_to(numbers, num_arms).copy()


def outside(family: str, means: np.ndarray) -> np.ndarray:
    """Which of the numbers cannot be means of this family."""
    return ~((FAMILIES[family].lower < means) & (means < FAMILIES[family].upper))


def range_rule(family: str) -> str:
    """The end of a sentence about a number that is `outside`."""
    lower, upper = FAMILIES[family].lower, FAMILIES[family].upper
    return f"is not strictly between {lower:g} and {upper:g}, as the {family} family needs"
