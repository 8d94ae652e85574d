"""The plan to follow: after a pilot, or on means that are taken as true."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxbandit._src.cli.experiments import Experiment
from jaxbandit._src.cli.planning.designs import Order, design_all, enlarge_all
from jaxbandit._src.cli.planning.taken_as_true import (
    Plan,
    shares_of_samples,
    shares_of_spending,
    size_split,
    with_cost,
)
from jaxbandit._src.cli.solving import why_unsolvable
from jaxbandit._src.design.splits.questions import is_designed_for
from jaxbandit.rates import SplitDesign
from jaxbandit.status import Status

#: From this posterior chance that the pilot's answer is wrong, a near tie is not ruled out.
NEAR_TIE = 0.025
#: Up to so many groups each near tie gets three epsilons, and past that the middle one.
_FEW_GROUPS = 25
_PROBLEMS = {
    Status.INVALID_INPUT: "no arm has any data",
    Status.STEP_LIMIT: (
        "the pilot cannot rule out a tie so near that the target needs over 1e15 samples; raise "
        "--delta, or pass --epsilon"
    ),
    Status.PRECISION_LIMIT: (
        "so small an error cannot be measured from a pilot; raise --delta, or pass --known-means"
    ),
}


class Settings(NamedTuple):
    """What was asked of every group. `split` is the user's shares of the samples."""

    target: float
    min_weight: float
    split: Callable[[Experiment], np.ndarray] | None
    known_means: bool
    seed: int

    def is_piloted(self, experiment: Experiment) -> bool:
        """Whether the plan averages over what the means may be."""
        noisy = experiment.trials is not None and not self.known_means
        return noisy and is_designed_for(experiment.task)

    def floors(self, experiment: Experiment) -> np.ndarray:
        """The least shares `(K,)` of the spending."""
        own = np.zeros(len(experiment.arms)) if experiment.floors is None else experiment.floors
        return np.maximum(own, self.min_weight)


class Designs(NamedTuple):
    """One experiment's designs: without floors, with them, for the user's split, by epsilon."""

    free: SplitDesign
    floored: SplitDesign
    given: SplitDesign | None
    relaxed: dict[float, SplitDesign]


def make_designs(experiments: Sequence[Experiment], settings: Settings) -> list[Designs | None]:
    """None for an experiment that is invalid, or whose task has no design."""
    first, piloted = experiments[0], settings.is_piloted(experiments[0])
    least, served = first.task.min_arms, is_designed_for(first.task)
    valid = {
        position: experiment
        for position, experiment in enumerate(experiments)
        if served and not why_unsolvable(experiment, least, settings.min_weight)
    }

    def run(orders: dict[Any, Order]) -> dict[Any, SplitDesign]:
        options: Any = {"piloted": piloted, "rows": len(valid)}
        found = design_all(list(orders.values()), settings.target, settings.seed, **options)
        return dict(zip(orders, found, strict=True))

    free = run({at: Order(each, np.zeros(len(each.arms))) for at, each in valid.items()})
    floors = {at: settings.floors(each) for at, each in valid.items()}
    orders = {
        (at, "floored"): Order(valid[at], floors[at])
        for at in valid
        if floors[at].any() and not np.all(free[at].weights >= floors[at])
    }
    for at, experiment in valid.items() if piloted else ():
        if settings.split is not None:
            shares = shares_of_spending(experiment, settings.split(experiment))
            orders[at, "given"] = Order(experiment, shares)
        for epsilon in _epsilons(experiment, free[at], len(valid) <= _FEW_GROUPS):
            orders[at, epsilon] = Order(experiment, floors[at], epsilon)  # type: ignore[index]
    more, designs = run(orders), {}
    # The searches are noisy, and floors must not look cheaper than none.
    cheap = [
        key
        for key, design in more.items()
        if piloted and key[1] == "floored" and design.status == Status.CONVERGED
        if design.budget < free[key[0]].budget
    ]
    found, budgets = [more[key] for key in cheap], [free[at].budget for at, _ in cheap]
    enlarged = enlarge_all([orders[key] for key in cheap], found, budgets, settings.seed)
    more.update(zip(cheap, enlarged, strict=True))
    for at in valid:
        floored, given = (more.pop((at, name), None) for name in ("floored", "given"))
        designs[at] = Designs(free[at], floored or free[at], given, {})
    for (at, epsilon), design in more.items():
        designs[at].relaxed[epsilon] = design
    return [designs.get(position) for position in range(len(experiments))]


def advise(
    experiment: Experiment, designs: Designs | None, plain: dict[str, Any], settings: Settings
) -> dict[str, Any]:
    """The keys `recommended`, `recommended_problem`, `near_tie` and `given` of a record."""
    advice: dict[str, Any] = dict.fromkeys(("recommended", "recommended_problem", "near_tie"))
    if designs is not None and settings.is_piloted(experiment):
        planned = functools.partial(_after_pilot, experiment)
        advice["recommended"] = planned(designs.floored)
        advice["recommended_problem"] = _PROBLEMS.get(Status(int(designs.floored.status)))
        if designs.free.doubt >= NEAR_TIE:
            plans = {epsilon: planned(design) for epsilon, design in designs.relaxed.items()}
            offers = [
                {"epsilon": key, "budget": plan["budget"]} for key, plan in plans.items() if plan
            ]
            advice["near_tie"] = {"doubt": float(designs.free.doubt), "epsilons": offers}
        if designs.given is not None:
            advice["given"] = planned(designs.given)
        return advice
    advice["recommended"] = _on_true_means(experiment, designs, plain, settings)
    if advice["recommended"] is None:
        hint = "; --epsilon asks only for an arm that is nearly the best"
        tied = plain["status"] == Status.TIED.label and experiment.question.task == "best_arm"
        advice["recommended_problem"] = (plain["problem"] or "there is no plan") + hint * tied
    if settings.split is not None:
        advice["given"] = None
        with contextlib.suppress(ValueError):
            if advice["recommended"]:
                advice["given"] = size_split(
                    experiment, settings.split(experiment), settings.target
                )
    return advice


def _epsilons(experiment: Experiment, design: SplitDesign, several: bool) -> list[float]:
    """Round numbers about as large as the uncertainty of the leader's lead."""
    if experiment.question.task != "best_arm" or not design.doubt >= NEAR_TIE:
        return []
    noise = math.hypot(*np.asarray(design.deviations)[np.argsort(design.estimates)[-2:]])
    middle = round(3 * math.log10(noise / 2))
    rungs = range(middle - several, middle + several + 1)
    return [float(f"{(1, 2, 5)[rung % 3]}e{rung // 3}") for rung in rungs]


def _after_pilot(experiment: Experiment, design: SplitDesign) -> Plan | None:
    if design.status != Status.CONVERGED:
        return None
    counts, estimates = np.asarray(design.counts), np.asarray(design.estimates)
    weights = shares_of_samples(experiment, np.asarray(design.weights))
    plan = {
        "budget": int(counts.sum()),
        "counts": counts,
        "log_error": float(design.log_error),
        "method": "posterior",
        "weights": weights,
        "relative_error": float(design.relative_error),
        "estimates": experiment.shown(estimates),
        "deviations": design.deviations,
        "doubt": float(design.doubt),
    }
    return with_cost(experiment, plan)


def _on_true_means(
    experiment: Experiment, designs: Designs | None, plain: dict[str, Any], settings: Settings
) -> Plan | None:
    """The cheapest of the design, the oracle's split and equal shares, all sized in one way."""
    if plain["status"] == Status.INVALID_INPUT.label:
        return None

    def sized(design: SplitDesign, target: float = settings.target) -> Plan | None:
        with contextlib.suppress(ValueError):
            weights = shares_of_samples(experiment, np.asarray(design.weights))
            return size_split(experiment, weights, target)
        return None

    def price(plan: Plan) -> float:
        return plan["cost" if "cost" in plan else "budget"]

    floors, uniform = settings.floors(experiment), plain["uniform"]
    if uniform and np.any(shares_of_spending(experiment, uniform["weights"]) < floors - 1e-12):
        uniform = None
    candidates = [uniform, plain["oracle"]]
    if designs is None and experiment.trials is not None and not settings.known_means and uniform:
        candidates = [uniform]  # The oracle's split would stake all on the pilot's noise.
    elif designs is not None:
        designed = sized(designs.floored)
        free = designed if designs.free is designs.floored else sized(designs.free)
        # Discrete errors have teeth, and a lucky one must not make floors look cheaper than none.
        target = settings.target
        while designed and free and price(designed) < price(free):
            target *= max(price(free) / price(designed), 1.002)
            designed = sized(designs.floored, target)
        candidates.append(designed)
    best = min(filter(None, candidates), key=price, default=None)
    return best and {key: value for key, value in best.items() if not key.startswith("budget_if")}
