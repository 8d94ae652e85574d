"""Errors too rare to count: exact values, importance sampling, exact rates and worst cases."""

from jaxbandit.rates.asymptotic import asymptotic_difficulty
from jaxbandit.rates.budget import BudgetPlan, plan_budget
from jaxbandit.rates.design import ScheduleDesign, design_schedule, gaussian_worst_ratio
from jaxbandit.rates.estimate import estimate_error
from jaxbandit.rates.exact import exact_log_error
from jaxbandit.rates.result import ErrorEstimate
from jaxbandit.rates.worst_case import WorstCase, find_worst_case

__all__ = [
    "BudgetPlan",
    "ErrorEstimate",
    "ScheduleDesign",
    "WorstCase",
    "asymptotic_difficulty",
    "design_schedule",
    "estimate_error",
    "exact_log_error",
    "find_worst_case",
    "gaussian_worst_ratio",
    "plan_budget",
]
