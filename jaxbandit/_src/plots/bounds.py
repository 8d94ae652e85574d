"""Figures of the lower bounds on the difficulty ratio."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from jaxbandit._src.bounds.certificates import rounded_down
from jaxbandit._src.plots.style import (
    BELOW,
    COLOURS,
    GREY,
    Axes,
    axes_or_new,
    finish,
    guide,
    plain,
    power_of_ten,
    series_style,
)
from jaxbandit._src.tasks.task import central_level
from jaxbandit.bounds import RatioBound, certificate_names, load_certificate
from jaxbandit.bounds.verifier import SECOND_FORMAT
from jaxbandit.status import Status

_MOST_IN_LEGEND, _MOST_MARKED_ARMS = 5, 12
#: Distances that span more decades than this get a logarithmic scale.
_LINEAR_DECADES = 2
_DASHES = ("--", "-.", (0, (4, 1, 1, 1, 1, 1)))


def plot_bounds(
    bounds: Mapping[int, float] | None = None,
    *,
    difficulty: Literal["oracle", "h1"] = "oracle",
    label: str = "certified here",
    upper: Mapping[str, Mapping[int, float]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw lower bounds on the maximal difficulty ratio against K, beside the published ones.

    The published curves are for best arm among Gaussian arms of equal variance. Against the oracle
    they are Degenne's (3/80) log K, Goldberger's 1 + log(K) / 8, and an eighth of Khair and
    Komiyama's lower bound against H1. Against H1 they are that bound and their upper one.

    Args:
        bounds: the bound for each number of arms; by default those of the stored certificates.
        difficulty: "oracle" or "h1".
        label: the name of `bounds` in the legend.
        upper: for each algorithm's name, its worst ratio for each number of arms.

    Examples:
        >>> from jaxbandit import plots
        >>> ax = plots.plot_bounds({3: 1.207, 10: 1.896})

    References:
        Degenne (2023), Theorem 8. Goldberger (2026), arXiv 2607.11635. Khair and Komiyama,
        Rethinking Successive Rejects Algorithms, arXiv 2610.22051.
    """
    if difficulty not in ("oracle", "h1"):
        raise ValueError(f"difficulty must be 'oracle' or 'h1', got {difficulty!r}")
    bounds = _stored_bounds(difficulty) if bounds is None else bounds
    if not bounds or min(bounds) < 2:
        raise ValueError("bounds must map numbers of arms, from 2 up, to their bounds")
    sizes = sorted(bounds)
    arms = np.arange(3, max(sizes[-1], 4) + 1)

    ax = axes_or_new(ax)
    for index, (name, ratios) in enumerate((upper or {}).items()):
        hollow: Any = series_style(4 + index) | {"markerfacecolor": "none", "markersize": 7}
        ax.plot(*zip(*sorted(ratios.items()), strict=True), label=plain(name), **hollow)
    ax.plot(sizes, [float(bounds[size]) for size in sizes], label=plain(label), **series_style(0))
    curves = zip(_published(arms, difficulty).items(), COLOURS[1:], _DASHES, strict=False)
    for (source, values), colour, dashes in curves:
        ax.plot(arms, values, color=colour, linestyle=dashes, linewidth=1.3, label=source)
    if difficulty == "oracle":
        ax.axhline(1, label="1: as good as the oracle", **guide(":"))
        ax.set_ylim(bottom=0)
    ax.set_xscale("log")
    ticks = (2, 3, 5, 10, 30, 100, 300, 1000, 10_000) if arms[-1] > 10 else range(2, 11)
    ax.set_xticks([tick for tick in ticks if min(sizes[0], 3) <= tick <= arms[-1]])
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.minorticks_off()
    against = "the oracle" if difficulty == "oracle" else "H1"
    return finish(ax, "number of arms K", f"worst-case ratio to {against}", loc="upper left")


def plot_hard_instance(bound: RatioBound | Mapping[str, Any], *, ax: Axes | None = None) -> Axes:
    """Draw an instance and the alternatives that prove a bound, one line across the arms each.

    The best bounds come from scales that lie decades apart. Such means are drawn by their distance
    from the threshold, or else from the instance's best mean, logarithmically on both sides.
    Where rewards switch, their later means are drawn too, and a share is that of all the games.

    Args:
        bound: a result of `find_hard_instance` or `ratio_lower_bound` for one instance, or a
            certificate. It is drawn as it is: `verify_certificate` checks it.

    Examples:
        >>> from jaxbandit import bounds, plots
        >>> plots.plot_hard_instance(bounds.load_certificate("gaussian-best-arm-3")).get_title()
        'lower bound 1.2071'
    """
    value, levels, alternatives, mixture, threshold = _read_bound(bound)
    points = np.vstack([levels, alternatives]).reshape(-1, levels[0].size)
    means, has_metrics = points[0], levels.ndim > 2
    origin = means.max() if threshold is None else np.asarray(threshold, float)
    sizes = np.abs(points - origin)
    exponents = np.log10(sizes[sizes > 0])

    ax = axes_or_new(ax)
    ylabel = "mean"
    if np.ptp(exponents) > _LINEAR_DECADES:
        points = _signed_log_scale(ax, points - origin, exponents.min(), exponents.max())
        best = f"instance's best, {means.max():.3g}"
        ylabel += " minus the\n" + (best if threshold is None else "threshold")
    arms = np.arange(means.size)
    marked: dict[str, Any] = {} if means.size <= _MOST_MARKED_ARMS else {"marker": ""}
    black: dict[str, Any] = {"color": "black", "marker": "o", "linewidth": 2, "zorder": 3}
    ax.plot(arms, points[0], label="instance", **(black | marked))
    for index, point in enumerate(points[1 : len(levels)], start=1):
        ax.plot(arms, point, label=f"after switch {index}", linestyle=":", **(black | marked))
    points = points[len(levels) :]
    if len(mixture) <= _MOST_IN_LEGEND:
        for index, (point, share) in enumerate(zip(points, mixture, strict=True)):
            style = series_style(index) | marked
            name = f"alternative, {100 * share:.3g}%"
            ax.plot(arms, point, linestyle="--", markerfacecolor="white", label=name, **style)
    else:
        lines = ax.plot(arms, points.T, color=COLOURS[0], linewidth=0.7, alpha=0.6)
        lines[0].set_label(f"{len(mixture)} alternatives")
    ax.locator_params(axis="x", integer=True)
    if has_metrics and means.size <= _MOST_MARKED_ARMS:
        ax.set_xticks(arms, [f"{arm}, {metric}" for arm, metric in np.ndindex(levels[0].shape)])
    ax.set_title(f"lower bound {rounded_down(value, 5)}", fontsize="medium")
    return finish(ax, "arm, metric" if has_metrics else "arm", ylabel, ncols=2, **BELOW)


def _stored_bounds(difficulty: str) -> dict[int, float]:
    pattern = r"gaussian-best-arm-(\d+)" + ("" if difficulty == "oracle" else f"-{difficulty}")
    matches = filter(None, (re.fullmatch(pattern, name) for name in certificate_names()))
    return {int(match[1]): load_certificate(match[0])["bound"] for match in matches}


def _published(arms: np.ndarray, difficulty: str) -> dict[str, np.ndarray]:
    rivals = np.arange(1.0, arms[-1])
    harmonic, squares = (np.cumsum(rivals**-power)[arms - 2] for power in (1, 2))
    against_h1 = 43 / 7 + 2 * harmonic
    if difficulty == "oracle":
        return {
            "Khair and Komiyama": against_h1 / 8,
            "Goldberger (2026)": 1 + np.log(arms) / 8,
            "Degenne (2023), Theorem 8": 3 / 80 * np.log(arms),
        }
    return {
        "Khair and Komiyama, lower": against_h1,
        "Khair and Komiyama, upper": 4 + 2 * harmonic + 2 * squares,
    }


def _read_bound(bound: Any) -> tuple[float, np.ndarray, np.ndarray, np.ndarray, Any]:
    """The bound, each stretch's means, the alternatives in use, their shares, and any threshold."""
    levels: Any
    if isinstance(bound, RatioBound):
        if shape := np.shape(bound.bound):
            raise ValueError(f"plot_hard_instance takes one instance, got a batch of shape {shape}")
        if not bound.bound > 0:
            raise ValueError(f"there is no bound to draw: {Status(int(bound.status)).advice}")
        levels = [bound.means] if bound.switches is None else bound.switches.levels(bound.means)
        fields = [bound.bound, levels, bound.alternatives, bound.mixture]
        threshold = central_level(bound.task)
    elif isinstance(bound, Mapping):
        levels, rows = _read_rewards(bound)
        fields = [bound["bound"], levels, bound["alternatives"], rows]
        task = bound["task"]
        # A threshold of targets says nothing about the arms' means.
        threshold = None if task.get("targets") else task.get("task", task).get("threshold")
    else:
        raise TypeError(f"bound must be a RatioBound or a certificate, got {type(bound).__name__}")
    value, levels, alternatives, mixture = (np.asarray(field, float) for field in fields)
    mixture = mixture.reshape(-1, len(alternatives)).sum(axis=0)
    used = mixture > 0
    return float(value), levels, alternatives[used], mixture[used] / mixture.sum(), threshold


def _read_rewards(certificate: Mapping[str, Any]) -> tuple[list[list[float]], list[list[float]]]:
    """The arms' means at first and after each switch, and all the mixtures, of either version."""
    if certificate.get("format") != SECOND_FORMAT or "switches" not in certificate:
        return [certificate["instance"]], [certificate["mixture"]]
    pairs = zip(certificate["instance"], certificate["switches"], strict=True)
    arms = [[first, *(mean for _, mean in later)] for first, later in pairs]
    levels = [[arm[min(j, len(arm) - 1)] for arm in arms] for j in range(max(map(len, arms)))]
    return levels, [row for cell in certificate["cells"] for row in cell["mixtures"]]


def _signed_log_scale(ax: Axes, values: np.ndarray, least: float, most: float) -> np.ndarray:
    """Tick the y axis for sizes from 10^least to 10^most, and give the values' heights on it.

    Matplotlib's "symlog" overflows on the hundreds of decades that a certificate can span.
    """
    least, most = np.floor(least), np.ceil(most)
    bottom = least - (most - least) / 4
    with np.errstate(divide="ignore"):
        heights = np.sign(values) * np.maximum(np.log10(np.abs(values)) - bottom, 0)
    ticks = {0.0: "0"}
    for exponent in np.unique(np.round(np.linspace(least, most, 3))):
        for sign, text in ((1, ""), (-1, "-")):
            if np.any(sign * values > 0):
                ticks[sign * (exponent - bottom)] = power_of_ten(exponent, text)
    ax.set_yticks(list(ticks), list(ticks.values()))
    ax.axhline(0, color=GREY, linewidth=0.5)
    return heights
