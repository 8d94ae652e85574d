"""The task and the range of means over which a worst case is searched."""

import math

import numpy as np

from jaxbandit._src.core.axes import batch_shape
from jaxbandit._src.core.validation import check_count, float_type
from jaxbandit._src.families.family import Family
from jaxbandit._src.families.rewards import check_sampler
from jaxbandit._src.tasks.instances import checked
from jaxbandit._src.tasks.linear import is_linear
from jaxbandit._src.tasks.task import Task, central_level, check_pieces

#: The most arms in a search.
MAX_SEARCH_ARMS = 1000


def check_search(
    task: Task, num_arms: int, mean_range: tuple[float, float] | None, *, linear: bool = False
) -> tuple[Task, np.ndarray]:
    """The task in the default float type, and the ends of the range `(2,)`."""
    num_arms = check_count("num_arms", num_arms, MAX_SEARCH_ARMS)
    task, means, _ = checked(task, np.full(num_arms, np.nan, float_type(None)))
    check_pieces(task)
    check_sampler(task.family)
    if shape := batch_shape(task, means):
        raise ValueError(f"a search takes one task, but its parameters have batch axes {shape}")
    if is_linear(task) and not linear:
        raise ValueError("this search is among all means, which linear arms cannot have")
    question = task.without_structure()
    threshold, level = question.describe_comparison().threshold, central_level(question)
    family, centre = task.family, np.asarray(0.0 if level is None else level)
    if is_linear(task):
        centre = np.append(centre, 0)
    if np.ndim(family.lower) or np.ndim(family.upper):
        raise ValueError("a search needs one range for all the means")
    ends = np.asarray(_default_range(family, centre) if mean_range is None else mean_range, float)
    if ends.shape != (2,) or not family.lower < ends[0] < ends[1] < family.upper:
        raise ValueError(
            f"mean_range must be two rising numbers strictly between {family.lower:g} and "
            f"{family.upper:g}, got {mean_range!r}"
        )
    inside = ends[0] < centre.min() <= centre.max() < ends[1]
    if threshold is not None and not inside and not is_linear(task):
        raise ValueError(f"mean_range ({ends[0]:g}, {ends[1]:g}) must have the threshold inside it")
    if is_linear(task) and not ends[0] < 0 < ends[1]:
        raise ValueError(
            f"mean_range ({ends[0]:g}, {ends[1]:g}) must have 0 inside, for linear arms"
        )
    return task, ends.astype(means.dtype)


def _default_range(family: Family, centre: np.ndarray) -> tuple[float, float]:
    if math.isfinite(family.upper) and math.isfinite(family.lower):
        margin = (family.upper - family.lower) / 100
        low, high = family.lower + margin, family.upper - margin
    elif math.isfinite(family.lower):
        low, high = family.lower + 0.1, family.lower + 10
    else:
        return centre.min() - 1, centre.max() + 1
    # A threshold outside the usual range gets room beyond it.
    least, most = centre.min(), centre.max()
    if family.lower < least <= low:
        low = (family.lower + least) / 2
    if high <= most < family.upper:
        high = min((most + family.upper) / 2, 2 * most - family.lower)
    return low, high
