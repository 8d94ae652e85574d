"""Hypothesis testing and minimax lower bounds, after Rebeschini's Lecture 16 (2021)."""

from jaxbandit.minimax.decomposition import Decomposition, history_kl, simulate_decomposition
from jaxbandit.minimax.distances import kl_divergence, pinsker_bound, total_variation
from jaxbandit.minimax.distributions import Finite
from jaxbandit.minimax.fano import FanoBounds, fano_bounds
from jaxbandit.minimax.neyman_pearson import LikelihoodRatioTest, likelihood_ratio_test
from jaxbandit.minimax.regret import RegretBound, regret_lower_bound
from jaxbandit.minimax.two_hypotheses import ErrorBounds, SampleSizes, error_bounds, samples_needed
from jaxbandit.minimax.two_instances import TwoInstances, two_instance_regret

__all__ = [
    "Decomposition",
    "ErrorBounds",
    "FanoBounds",
    "Finite",
    "LikelihoodRatioTest",
    "RegretBound",
    "SampleSizes",
    "TwoInstances",
    "error_bounds",
    "fano_bounds",
    "history_kl",
    "kl_divergence",
    "likelihood_ratio_test",
    "pinsker_bound",
    "regret_lower_bound",
    "samples_needed",
    "simulate_decomposition",
    "total_variation",
    "two_instance_regret",
]
