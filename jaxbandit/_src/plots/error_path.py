"""A figure of how an algorithm is fooled."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxbandit._src.plots.style import GREY, Axes, arm_names, axes_or_new, finish, series_style

_POINTS = 200
#: The pulls go on a log scale if one arm has so many times as many as another.
_STARVED = 50
_MOST_NAMED = 8


def plot_error_path(
    found: Any,
    *,
    labels: Sequence[object] | None = None,
    threshold: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each arm's empirical mean against its pulls, on rewards that make an algorithm err.

    A line ends where the algorithm left that arm, and the dashed line is the arm's true mean. So a
    short line far from its dashes is an arm that was unlucky, and then starved.

    Args:
        found: one result of `find_error_path`, or of `find_worst_case` if that has a path.
        labels: the arms' names.
        threshold: a level to mark.
        ax: where to draw.
    """
    if getattr(found, "path", None) is None:
        raise ValueError("there is no path to draw: pass a result of find_error_path")
    lengths, levels = np.asarray(found.path.lengths), np.asarray(found.path.levels, float)
    if lengths.ndim != 2:
        raise ValueError(f"the paths have batch axes {lengths.shape[:-2]}: choose one instance")
    counts, means = lengths.sum(axis=0), np.asarray(found.means, float)
    if not counts.any() or not np.isfinite(getattr(found, "cost", 0)):
        raise ValueError("there is no path to draw: no rewards were found on which it errs")
    names, pulled = arm_names(labels, counts.size), np.flatnonzero(counts)
    logarithmic = counts.max() > _STARVED * counts[pulled].min()
    left = counts[pulled].min() / 2 if logarithmic else 0

    ax = axes_or_new(ax)
    ends, paid = (np.cumsum(np.pad(x, ((1, 0), (0, 0))), 0) for x in (lengths, lengths * levels))
    away = np.abs(paid[-1, pulled] / counts[pulled] - means[pulled])
    named = pulled[np.argsort(-away)[:_MOST_NAMED]]
    for arm in pulled:
        first = max(left, min(1, counts[arm] / 2))
        pulls = (np.geomspace if logarithmic else np.linspace)(first, counts[arm], _POINTS)
        pulls = np.union1d(pulls, ends[ends[:, arm] >= first, arm])
        running = np.interp(pulls, ends[:, arm], paid[:, arm]) / pulls
        style, name = series_style(int(arm)), names[arm] if arm in named else None
        ax.plot(pulls, running, markevery=[-1], label=name, gid="arm", **style)
        ax.hlines(means[arm], left, counts.max(), style["color"], "--", linewidth=0.8)
    ax.plot([], [], color=GREY, linestyle="--", linewidth=0.8, label="true mean")
    if threshold is not None:
        ax.axhline(threshold, color="black", linestyle=":", linewidth=1, label="threshold")
    ax.set_xscale("log" if logarithmic else "linear")
    return finish(ax, "pulls of the arm", "empirical mean")
