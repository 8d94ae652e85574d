"""From a list of means or a table to experiments."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxbandit._src.cli.estimates import (
    estimate,
    estimate_variances,
    one_an_arm,
    samples_of,
)
from jaxbandit._src.cli.grouping import lay_out, members
from jaxbandit._src.cli.messages import InputError, note
from jaxbandit._src.cli.options import Source, Spending
from jaxbandit._src.cli.periods import Batches, split_by_batch
from jaxbandit._src.cli.question import (
    Question,
    listed_features,
    listed_parameters,
    mirror,
    mirror_sums,
    per_arm,
)
from jaxbandit._src.cli.rows import Rows, read_rows
from jaxbandit._src.core.labels import shorten
from jaxbandit.tasks import Task

_LABELS_SHOWN, _FEW_ROWS = 5, 10
_OF_THE_ARM = ("variance", "normal", "cost", "floor", "features")
_LOWER = {
    "best_arm": "the best arm has the smallest mean",
    "good_arm": "a good arm is within epsilon of the smallest mean",
    "top_m": "the top arms have the smallest means",
    "beats_control": "an arm beats the control if its mean is smaller",
    "thresholding": "the question is which means are below the threshold",
    "positivity": "the question is whether all the means are below the threshold",
}


@dataclass(frozen=True)
class Experiment:
    """One group of K arms and the question asked of it. Its arrays are `(K,)`, in input order.

    `means`, `successes`, `sums`, `batches`, `threshold` and `task` are as the solvers see them:
    mirrored under --lower-is-better. `features` `(K, d)` needs no mirror, as its coefficients do.

    `trials` and `sums`, the rewards' totals with no prior, are None unless sample sizes are known.
    `successes` and `prior` are None unless the means come from counts, and the others are None
    unless their options were given. `control` is an index, or -1 if the group lacks that arm.
    `spread` says where the variances come from, if not from typed numbers.
    """

    group: str
    arms: list[str]
    means: np.ndarray
    family: str
    question: Question
    variances: np.ndarray | None = None
    normal: np.ndarray | None = None
    successes: np.ndarray | None = None
    trials: np.ndarray | None = None
    prior: float | None = None
    features: np.ndarray | None = None
    control: int | None = None
    costs: np.ndarray | None = None
    floors: np.ndarray | None = None
    fitted: bool = False
    sums: np.ndarray | None = None
    batches: Batches | None = None
    estimated_variances: bool = False
    spread: str | None = None
    #: Kept, since 1 - (1 - p) is not quite p.
    unmirrored_means: np.ndarray | None = None

    @property
    def lower_is_better(self) -> bool:
        """Whether the solvers see a mirror image."""
        return self.question.lower_is_better

    @property
    def shown_means(self) -> np.ndarray:
        """The means as the user knows them."""
        return self.means if self.unmirrored_means is None else self.unmirrored_means

    def shown(self, values: Any) -> Any:
        """Means taken from the solvers' side to the user's, or back. Not for their differences."""
        return mirror(self.family, values) if self.lower_is_better else values

    @property
    def threshold(self) -> float | None:
        """The threshold on the solvers' side."""
        level = self.question.threshold
        return None if level is None else self.shown(level)

    @property
    def task(self) -> Task:
        """The task, with this group's parameters."""
        return self.task_with(self.variances, self.normal, self.features, self.control)

    def task_with(
        self, variances: Any = None, normal: Any = None, features: Any = None, control: Any = None
    ) -> Task:
        """The task with other parameters, such as padded or batched ones."""
        return self.question.build(self.family, variances, normal, features, control)


def read_experiments(
    source: Source, question: Question, spending: Spending | None = None
) -> list[Experiment]:
    """The groups in order of first appearance. Every mean is inside its family's range.

    A command without --cost and --floor gives no `spending`.
    """
    if source.fit and question.features is None:
        raise InputError("--fit applies to --features")
    rows = read_rows(source, question, spending)
    experiments = _experiments(rows, question, spending or Spending(), source.prior)
    if all(experiment.control == -1 for experiment in experiments):
        known = ", ".join(repr(shorten(label)) for label in experiments[0].arms[:_LABELS_SHOWN])
        raise InputError(
            f"--control {question.control!r} is not one of the arms, which begin {known}"
        )
    if source.fit:
        experiments = list(map(_fitted, experiments))
    if question.lower_is_better:
        experiments = list(map(_mirrored, experiments))
    for warning in rows.warnings:
        note(f"warning: {warning}")
    return experiments


def _experiments(
    rows: Rows, question: Question, spending: Spending, prior: float | None
) -> list[Experiment]:
    """The experiments on the user's side of the mirror."""
    numbers, family = rows.numbers, _family(rows, question)
    samples = samples_of(rows, family)
    if samples is None and "batch" in rows.labels:
        raise InputError("--batch needs --trials beside the means, to weigh the batches")
    # Beside a mean and its trials, a variance is that of the row's own samples.
    of_rows = numbers.keys() >= {"mean", "trials", "variance"}
    unknown = family == "gaussian" and question.variance is None and "variance" not in numbers
    _check_parameters(rows, zero_variance=of_rows)
    layout = lay_out(rows)
    arms = estimate(rows, layout, samples, family, prior)
    names = [
        name for name in _OF_THE_ARM if name in numbers and not (of_rows and name == "variance")
    ]
    columns = {name: one_an_arm(rows, layout, name) for name in names}
    from_outcomes = unknown and "outcome" in numbers
    if samples is not None and (of_rows or from_outcomes):
        columns["variance"] = estimate_variances(rows, layout, samples, arms)
    elif unknown and "mean" in numbers:
        _warn_of_the_default_variance(rows, question)
    batches = split_by_batch(rows, layout, samples) if samples and "batch" in rows.labels else None

    variance = None if "variance" in columns else question.variance
    coefficients = None if "normal" in columns else question.normal
    typed = replace(spending, **dict.fromkeys(columns.keys() & {"cost", "floor"}))
    pooled = {"arm": layout.arm_labels, "trials": arms.trials, "sums": arms.sums}
    columns |= {name: values for name, values in pooled.items() if values is not None}
    experiments = []
    for group, indices in enumerate(members(layout.group_of_arm)):
        own, size = {name: values[indices] for name, values in columns.items()}, len(indices)
        variances, normal = listed_parameters(variance, coefficients, size)
        costs, floors = listed_spending(typed, size)
        labels = own["arm"].tolist() if "arm" in own else list(map(str, range(size)))
        features = (
            own["features"] if "features" in own else listed_features(question.features, size)
        )
        experiments.append(
            Experiment(
                group=layout.group_labels[group],
                arms=labels,
                features=features,
                control=question.control_among(labels),
                costs=own.get("cost", costs),
                floors=own.get("floor", floors),
                means=arms.means[indices],
                family=family,
                question=question,
                variances=own.get("variance", variances),
                normal=own.get("normal", normal),
                successes=None if arms.prior is None else own["sums"],
                trials=own.get("trials"),
                sums=own.get("sums"),
                prior=arms.prior,
                batches=None if batches is None else batches[group],
                estimated_variances=from_outcomes or numbers.keys() >= {"trials", "variance"},
                spread="estimated from the outcomes" if from_outcomes else rows.spread,
            )
        )
    return experiments


def _family(rows: Rows, question: Question) -> str:
    numbers = rows.numbers
    if "outcome" not in numbers:
        family = question.family_name(counts="successes" in numbers)
        if "variance" in numbers and family != "gaussian":
            raise InputError(f"--sd applies to --family gaussian, not to {family}")
        return family
    gaussian = question.variance or question.features or "variance" in numbers
    binary = ((numbers["outcome"] == 0) | (numbers["outcome"] == 1)).all()
    return question.family_name(counts=bool(binary) and not gaussian)


def _check_parameters(rows: Rows, *, zero_variance: bool) -> None:
    if (variances := rows.numbers.get("variance")) is not None:
        bad = variances < 0 if zero_variance else variances <= 0
        rows.refuse(bad, "variance", "a variance must be positive")
    if (costs := rows.numbers.get("cost")) is not None:
        rows.refuse(costs <= 0, "cost", "a cost must be positive")
    if (floors := rows.numbers.get("floor")) is not None:
        rows.refuse((floors < 0) | (floors > 1), "floor", "a floor is a share, from 0 to 1")


def _warn_of_the_default_variance(rows: Rows, question: Question) -> None:
    means = rows.numbers["mean"]
    if question.family is None and question.features is None and ((means > 0) & (means < 1)).all():
        rows.warnings.append(
            "the means all lie between 0 and 1, but are taken as Gaussian with variance 1. Rates "
            "want --family bernoulli; for amounts, pass --variance"
        )
    elif len(means) > _FEW_ROWS and np.isin(means, (0, 1)).all():
        rows.warnings.append(
            "every mean is 0 or 1; if a row is one visitor, pass --arm COLUMN --outcome COLUMN"
        )
    elif "trials" in rows.numbers:
        rows.warnings.append(
            "one sample's variance is taken to be 1; pass --variance or --sd, or another --family"
        )


def _mirrored(experiment: Experiment) -> Experiment:
    """As the solvers must see it, for whom the largest mean is the best."""
    family, trials, batches = experiment.family, experiment.trials, experiment.batches
    experiment.question.check_mirror(family, experiment.means)
    sums = None if experiment.sums is None else mirror_sums(family, experiment.sums, trials)
    if batches is not None:
        batches = batches._replace(sums=mirror_sums(family, batches.sums, batches.counts))
    return replace(
        experiment,
        means=mirror(family, experiment.means),
        unmirrored_means=experiment.means,
        successes=None if experiment.successes is None else sums,
        sums=sums,
        batches=batches,
    )


def listed_spending(
    spending: Spending, num_arms: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The costs and the floors `(K,)` from the numbers typed after their options."""
    costs, floors = (
        per_arm(spending.cost, "--cost", num_arms),
        per_arm(spending.floor, "--floor", num_arms),
    )
    if costs is not None and (costs <= 0).any():
        raise InputError(f"--cost must be positive, got {costs.min():g}")
    if floors is not None and (floors < 0).any():
        raise InputError(f"--floor must be at least 0, got {floors.min():g}")
    return costs, floors


def _fitted(experiment: Experiment) -> Experiment:
    """With the means that least squares gives, weighted by the trials over the variance."""
    assert experiment.features is not None
    weights = np.ones(len(experiment.arms))
    if experiment.trials is not None:
        weights = experiment.trials + 2 * (experiment.prior or 0)
    roots = np.sqrt(weights / (1 if experiment.variances is None else experiment.variances))
    sizes = np.abs(experiment.features).max(axis=0)
    features = experiment.features / np.where(sizes > 0, sizes, 1)
    theta = np.linalg.lstsq(features * roots[:, None], experiment.means * roots)[0]
    return replace(experiment, means=features @ theta, fitted=True)


def describe(
    experiment: Experiment, settings: str = "", *, prior: bool = True, in_samples: bool = False
) -> list[str]:
    """Lines that say which task and family were used, and how counts became means.

    `prior=False` leaves out the prior's formula. `in_samples` says that costs change no unit.
    """
    question = experiment.question
    values = {name: getattr(question, name) for name in ("m", "threshold", "offset", "epsilon")}
    details = "".join(f", {name} {value:g}" for name, value in values.items() if value is not None)
    if experiment.control is not None:
        control = "the first arm" if question.control is None else repr(question.control.strip())
        details += f", control {control}"
    if experiment.features is not None:
        details += f", linear in {experiment.features.shape[1]} features"
    spread = ""
    if experiment.family == "gaussian":
        spread = f", variance {(experiment.spread or question.variance or '1').strip()}"
    lines = [
        f"Task: {question.task}{details}. Family: {experiment.family}{spread}. {settings}".strip()
    ]
    if question.lower_is_better:
        lines.append(f"Lower is better: {_LOWER[question.task]}.")
    if prior and (added := experiment.prior) is not None:
        formula = f"(successes + {added:g}) / (trials + {2 * added:g})"
        lines.append(f"Means from counts, with prior {added:g}: {formula}.")
    if experiment.fitted:
        lines.append("The means are replaced by their least-squares fit to the features.")
    if experiment.costs is not None and not in_samples:
        lines.append("Difficulties are in units of cost, and weights are shares of the spending.")
    return lines


def details_of(experiment: Experiment) -> dict[str, Any]:
    """The further keys of a result, for the options of these names that were given."""
    control = None if experiment.control in (None, -1) else experiment.arms[experiment.control or 0]
    details = {"epsilon": experiment.question.epsilon, "control": control}
    details |= {name: getattr(experiment, name) for name in ("features", "costs", "floors")}
    details["lower_is_better"] = experiment.lower_is_better or None
    return {name: value for name, value in details.items() if value is not None}
