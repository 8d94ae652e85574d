"""Figures of how algorithms fare as the budget grows."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxbandit._src.plots.style import (
    GREY,
    Axes,
    axes_or_new,
    finish,
    plain,
    power_of_ten,
    series_style,
    vector,
)
from jaxbandit.rates import ErrorEstimate

_LOG_TEN = math.log(10)
#: How far above 0 rounding may leave the logarithm of a sure error.
_ROUNDING = 1e-12
_LIMIT, _UNSURE, _UNSEEN = "limit exp(-T / H)", "unreliable", "no error seen: upper bound"
_AGREED = "confirmed by two routes"


def plot_error(
    budgets: Any,
    errors: Any,
    *,
    difficulty: Any = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one algorithm's probability of error against the budget. Call it again to add another.

    Bars are 95% intervals, which reach up to counting's bound where a way to err may be missed. An
    estimate that is neither reliable nor confirmed is hollow and off the line; one that is only
    confirmed is on it, and half filled. Where no error was seen, an arrow hangs from the upper
    bound. The y coordinate is log10 of the error, so that errors below the least float can be
    drawn.

    Args:
        budgets: `(N,)`.
        errors: a list of N results of `estimate_error`, one such result of shape `(N,)`, or
            `(N,)` natural logarithms, such as those of `exact_log_error`.
        difficulty: H, such as `asymptotic_difficulty`'s, to add the limiting rate exp(-T / H).
        label: the algorithm's name in the legend.
        ax: where to draw.
    """
    budgets = vector(budgets, "budgets")
    log_errors, interval, reliable, confirmed, unseen = _read_errors(errors)
    if log_errors.shape != budgets.shape:
        raise ValueError(
            f"errors needs one entry a budget: got shape {log_errors.shape} for {budgets.size} "
            "budgets"
        )
    if np.any(log_errors > _ROUNDING):
        raise ValueError("errors must be logarithms of probabilities, but some are positive")
    if difficulty is not None and not (np.ndim(difficulty) == 0 and difficulty > 0):
        raise ValueError(f"difficulty must be one positive number, got {difficulty}")
    order = np.argsort(budgets)
    budgets, reliable, unseen = budgets[order], reliable[order], unseen[order]
    agreed = confirmed[order] & ~reliable
    heights, (low, high) = log_errors[order] / _LOG_TEN, interval[order].T / _LOG_TEN

    ax = axes_or_new(ax)
    style = series_style(sum(line.get_gid() == "error" for line in ax.lines))
    name = None if label is None else plain(label)
    joined = reliable | agreed
    filled: dict[str, Any] = {"markevery": list(reliable[joined])} if agreed.any() else {}
    ax.plot(budgets[joined], heights[joined], gid="error", label=name, **style | filled)
    barred = ~unseen & np.isfinite(low) & (low < high)
    ax.vlines(budgets[barred], low[barred], high[barred], color=style["color"], linewidth=1)
    unsure = ~joined & ~unseen & np.isfinite(heights)
    hollow = {"linestyle": "", "marker": style["marker"], "markerfacecolor": "white"}
    arrow = {"linestyle": "", "marker": r"$\downarrow$", "markersize": 8, "markeredgewidth": 0.3}
    half = {"linestyle": "", "fillstyle": "left", "markerfacecoloralt": "white"}
    _draw_keyed(ax, budgets[agreed], heights[agreed], _AGREED, style | half)
    _draw_keyed(ax, budgets[unsure], heights[unsure], _UNSURE, style | hollow)
    _draw_keyed(ax, budgets[unseen], heights[unseen], _UNSEEN, style | arrow)
    if difficulty is not None:
        ends = np.array([0, budgets[-1]])
        dotted = {"color": style["color"], "linestyle": ":", "linewidth": 1.2}
        _draw_keyed(ax, ends, -ends / float(difficulty) / _LOG_TEN, _LIMIT, dotted)

    _tick_probabilities(ax)
    ax.locator_params(axis="x", nbins=5)
    # The keys come after all the algorithms' names, in whatever order the calls came.
    entries = zip(*ax.get_legend_handles_labels(), strict=True)
    ranked = sorted(entries, key=lambda entry: entry[0].get_gid() == "key")
    return finish(ax, "budget T", "probability of error", handles=[line for line, _ in ranked])


def plot_regret(
    horizons: Any, regrets: Mapping[str, Any], *, lower_bound: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw algorithms' mean regret against the horizon, above a lower bound, on log axes.

    Args:
        horizons: `(N,)`, the numbers of pulls.
        regrets: for each algorithm's name, `(N,)` mean regrets, or `(N, R)` regrets of single runs
            as `simulate` gives them. Runs get bars of 1.96 standard errors.
        lower_bound: `(N,)`, such as the minimax bound of the lecture's Theorem 16.7.
        ax: where to draw.
    """
    horizons = vector(horizons, "horizons")
    if not np.all(horizons > 0):
        raise ValueError("horizons must be positive")
    if not isinstance(regrets, Mapping):
        raise TypeError("regrets must be a dict from each algorithm's name to its regrets")
    series = {name: np.asarray(values, float) for name, values in regrets.items()}
    bound = None if lower_bound is None else vector(lower_bound, "lower_bound")
    for name, values in (*series.items(), ("lower_bound", horizons if bound is None else bound)):
        if values.shape[:1] != horizons.shape or values.ndim > 2 or not values.size:
            raise ValueError(
                f"{name!r} needs one row a horizon: got shape {values.shape} for {horizons.size}"
            )
    order = np.argsort(horizons)

    ax = axes_or_new(ax)
    for index, (name, values) in enumerate(series.items()):
        runs, style = values.reshape(horizons.size, -1)[order], series_style(index)
        mean = runs.mean(axis=1)
        ax.plot(horizons[order], mean, label=plain(name), **style)
        if runs.shape[1] > 1:
            reach = 1.96 * runs.std(axis=1, ddof=1) / math.sqrt(runs.shape[1])
            ax.vlines(horizons[order], mean - reach, mean + reach, style["color"], linewidth=1)
    if bound is not None:
        ax.plot(horizons[order], bound[order], color="black", linestyle="--", label="lower bound")
    ax.set(xscale="log", yscale="log")
    return finish(ax, "horizon (pulls)", "mean regret")


def _read_errors(errors: Any) -> tuple[np.ndarray, ...]:
    """The log-errors, their intervals, and which are reliable, confirmed, and mere bounds."""
    if isinstance(errors, Sequence) and errors and isinstance(errors[0], ErrorEstimate):
        errors = jax.tree.map(lambda *leaves: np.stack(leaves), *errors)
    if not isinstance(errors, ErrorEstimate):
        exact = np.asarray(errors, float)
        none = np.zeros(exact.shape, bool)
        return exact, np.stack([exact, exact], -1), ~np.isnan(exact), none, none
    fields = (errors.log_probability, errors.interval, errors.reliable)
    unseen = np.logical_or(errors.upper_bound, np.isposinf(errors.relative_error))
    return *map(np.asarray, fields), np.asarray(errors.confirmed, bool), unseen


def _draw_keyed(ax: Axes, x: np.ndarray, y: np.ndarray, key: str, style: dict[str, Any]) -> None:
    """Draw in a series' colour what the legend explains once, in grey, for all series."""
    if not x.size:
        return
    ax.plot(x, y, **style)
    if key not in ax.get_legend_handles_labels()[1]:
        ax.plot([], [], label=key, gid="key", **style)[0].set_color(GREY)


def _tick_probabilities(ax: Axes) -> None:
    """Tick whole decades, or round probabilities if too few decades are in view."""
    from matplotlib.ticker import MaxNLocator

    low, high = ax.get_ylim()
    if high - low >= 2.5:
        ax.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10], integer=True))
    else:
        decades = np.arange(math.floor(low), math.ceil(high))[:, None]
        finer = (np.arange(scale, 10 * scale) / scale for scale in (1, 10, 100))
        for digits in (np.array([1, 2, 5]), *finer):
            ticks = (decades + np.log10(digits)).ravel()
            if (ticks := ticks[(low <= ticks) & (ticks <= high)]).size >= 3:
                break
        ax.set_yticks(ticks[:: ticks.size // 9 + 1])
    ax.yaxis.set_major_formatter(_probability)


def _probability(exponent: float, _position: float) -> str:
    whole = math.floor(exponent)
    if -3 <= whole <= 0:
        return f"{10**exponent:.3g}"
    if exponent == whole:
        return power_of_ten(exponent)
    return rf"{10 ** (exponent - whole):.3g}$\times${power_of_ten(whole)}"
