"""Figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from jaxbandit.plots.allocation import plot_allocation, plot_simplex
from jaxbandit.plots.bounds import plot_bounds, plot_hard_instance
from jaxbandit.plots.bracket import plot_bracket
from jaxbandit.plots.performance import plot_error, plot_regret

__all__ = [
    "plot_allocation",
    "plot_bounds",
    "plot_bracket",
    "plot_error",
    "plot_hard_instance",
    "plot_regret",
    "plot_simplex",
]
