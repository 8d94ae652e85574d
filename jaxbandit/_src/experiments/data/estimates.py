"""From rows to each arm's trials, total, mean and variance. All are on the user's side."""

import math
from typing import NamedTuple

import numpy as np

from jaxbandit._src.core.validation import InputError
from jaxbandit._src.experiments.data.grouping import RowLayout
from jaxbandit._src.experiments.data.question import outside, range_rule
from jaxbandit._src.experiments.data.rows import Rows
from jaxbandit._src.families.by_name import FAMILIES

DEFAULT_PRIOR = 0.5
_DISCRETE = ("bernoulli", "poisson")
#: A standard deviation below this share of the mean is rounding, as between 0.3 and 0.1 + 0.2.
_ROUNDING = 1e-15
#: From fewer samples, even Gaussian ones give a variance that is typically off by a quarter.
_FEW_SAMPLES = 30
_LARGEST_AMOUNT = 1e140


class Samples(NamedTuple):
    """How many rewards each row stands for, and their total. `trials` is None if one each."""

    trials: np.ndarray | None
    sums: np.ndarray


class Estimates(NamedTuple):
    """Arrays `(A,)` over the arms of all groups. `prior` is None unless it shaped the means."""

    means: np.ndarray
    trials: np.ndarray | None = None
    prior: float | None = None


def samples_of(rows: Rows, family: str) -> Samples | None:
    """The rows' samples if their numbers are known, once they are seen to fit the family."""
    numbers, kind = rows.numbers, FAMILIES[family]
    if "successes" in numbers:
        successes, trials = numbers["successes"], numbers["trials"]
        # One trial of a Poisson arm may bring several events.
        rows.refuse(
            (successes > trials) & ((family != "poisson") | (trials == 0)),
            "successes",
            lambda i: f"more successes ({successes[i]:.0f}) than trials ({trials[i]:.0f})",
        )
        return Samples(trials, successes)
    name = "outcome" if "outcome" in numbers else "mean"
    values = numbers[name]
    if name == "mean" and "trials" not in numbers:
        rows.refuse(outside(family, values), name, lambda i: f"{values[i]:g} {range_rule(family)}")
        return None
    if name == "outcome" and family == "bernoulli":
        bad, rule = (values != 0) & (values != 1), "is not 0 or 1"
    else:
        bad = (values < kind.lower) | (values > kind.upper)
        rule = f"is not between {kind.lower:g} and {kind.upper:g}"
    rows.refuse(bad, name, lambda i: f"{values[i]:g} {rule}, as the {family} family needs")
    rows.refuse(np.abs(values) > _LARGEST_AMOUNT, name, "the number is too large to add up")
    if name == "outcome":
        return Samples(None, values)
    sums = values * numbers["trials"]
    if family in _DISCRETE:  # 0.07 times 100 is not quite 7.
        sums = np.where(np.isclose(sums, np.rint(sums), rtol=1e-12, atol=0), np.rint(sums), sums)
    return Samples(numbers["trials"], sums)


def estimate(
    rows: Rows, layout: RowLayout, samples: Samples | None, family: str, prior: float | None
) -> Estimates:
    """Each arm's rows pooled, with a mean strictly inside the family's range."""
    counted = samples is not None and ("successes" in rows.numbers or family in _DISCRETE)
    if prior is not None and not counted:
        raise InputError(
            "--prior applies to counts, such as --successes and --trials, not to means"
        )
    if samples is None:
        return Estimates(rows.numbers["mean"])
    trials, sums = layout.arms.total(samples.trials), layout.arms.total(samples.sums)
    if counted:
        prior = DEFAULT_PRIOR if prior is None else prior
        return Estimates(_with_prior(rows, layout, trials, sums, family, prior), trials, prior)
    origins, offsets = _from_origins(rows, layout, samples)
    means = origins + layout.arms.total(_weighted(offsets, samples)) / np.maximum(trials, 1)
    if (lacking := (trials == 0) | outside(family, means)).any():
        # One sample at the group's mean stands in for the prior that counts have.
        group = layout.group_of_arm
        pooled = (np.bincount(group, sums) / np.maximum(np.bincount(group, trials), 1))[group]
        means = np.where(lacking, (sums + pooled) / (trials + 1), means)
        if (bad := outside(family, means)).any():
            name = layout.name(int(bad.argmax()))
            raise InputError(f"the arm {name} has the mean 0, which {range_rule(family)}")
        rows.warnings.append(
            f"{_some(layout, lacking)} had no trials, or only zeros that the family does not "
            "allow, so one sample at the pooled mean is added"
        )
    return Estimates(means, trials)


def _with_prior(
    rows: Rows, layout: RowLayout, trials: np.ndarray, sums: np.ndarray, family: str, prior: float
) -> np.ndarray:
    if not 0 <= prior < math.inf:
        raise InputError(f"--prior must be finite, zero or more; got {prior:g}")
    with np.errstate(invalid="ignore"):
        means = (sums + prior) / (trials + 2 * prior)
    if (bad := outside(family, means)).any():
        arm = int(bad.argmax())
        counted = f"{sums[arm]:.0f} of {trials[arm]:.0f} with --prior {prior:g}"
        name = next(name for name in ("successes", "outcome", "mean") if name in rows.numbers)
        raise rows.blame(
            layout.arms.first[arm], name, f"the mean of {counted} {range_rule(family)}"
        )
    if untried := int((trials == 0).sum()):
        rows.warnings.append(
            f"{untried} of the arms had no trials. plan and next take their means as unknown; "
            "elsewhere the prior alone sets them to 0.5"
        )
    return np.asarray(means)


def estimate_variances(
    rows: Rows, layout: RowLayout, samples: Samples, arms: Estimates
) -> np.ndarray:
    """The unbiased variance of one sample of each arm, from outcomes or from the rows' own."""
    assert arms.trials is not None
    freedom, given = np.maximum(arms.trials - 1, 0), rows.numbers.get("variance")
    if given is not None and len(given) == len(freedom):
        variances = given
    else:
        offsets = _from_origins(rows, layout, samples)[1]
        centres = layout.arms.total(_weighted(offsets, samples)) / np.maximum(arms.trials, 1)
        offsets -= centres[layout.arms.of_row]
        squares = _weighted(np.square(offsets, out=offsets), samples)
        if given is not None and samples.trials is not None:
            squares += np.maximum(samples.trials - 1, 0) * given
        variances = layout.arms.total(squares) / np.maximum(freedom, 1)
    known = np.sqrt(variances) > _ROUNDING * np.abs(arms.means)
    if not known.all():
        group, weights = layout.group_of_arm, np.where(known, np.maximum(freedom, 1), 0)
        totals = np.bincount(group, weights)[group]
        if (totals == 0).any():
            raise InputError(
                f"the arm {layout.name(int(totals.argmin()))} has under two samples or no spread, "
                "as has every arm beside it, so no variance can be estimated; pass --variance"
            )
        variances = np.where(
            known, variances, np.bincount(group, weights * variances)[group] / totals
        )
        rows.warnings.append(
            f"{_some(layout, ~known)} had under two samples or no spread, so the pooled variance "
            "of the other arms stands in"
        )
    if (few := known & (arms.trials < _FEW_SAMPLES)).any():
        rows.warnings.append(
            f"{_some(layout, few)} had under {_FEW_SAMPLES} samples, too few to trust a variance"
        )
    return variances


def capped_variances(rows: Rows, layout: RowLayout, arms: Estimates, cap: float) -> np.ndarray:
    """With one more sample at the farther of 0 and the cap, for the amounts not yet seen."""
    assert arms.trials is not None
    squares = layout.arms.total((rows.numbers["outcome"] - arms.means[layout.arms.of_row]) ** 2)
    return np.asarray((squares + np.maximum(arms.means, cap - arms.means) ** 2) / arms.trials)


def one_an_arm(rows: Rows, layout: RowLayout, name: str) -> np.ndarray:
    """A column that describes the arm, and so must be the same in all of its rows."""
    values = rows.numbers[name]
    own = values[layout.arms.first]
    differs = (values != own[layout.arms.of_row]).reshape(len(values), -1).any(axis=1)

    def problem(index: int) -> str:
        arm = layout.name(layout.arms.of_row[index])
        return f"--{name} must be the same in every row of an arm, and for {arm} it changes here"

    rows.refuse(differs, name, problem)
    return np.asarray(own)


def _from_origins(rows: Rows, layout: RowLayout, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """A value of each arm `(A,)`, and the rows less it, whose sums keep their digits far from 0."""
    values = rows.numbers["outcome" if samples.trials is None else "mean"]
    origins = values[layout.arms.first]
    if samples.trials is not None:  # The mean of a row without trials means nothing.
        tried = samples.trials > 0
        origins[layout.arms.of_row[tried]] = values[tried]
    return origins, values - origins[layout.arms.of_row]


def _weighted(values: np.ndarray, samples: Samples) -> np.ndarray:
    return values if samples.trials is None else values * samples.trials


def _some(layout: RowLayout, arms: np.ndarray) -> str:
    more = int(arms.sum()) - 1
    return f"the arm {layout.name(int(arms.argmax()))}" + (f" and {more:,} more" if more else "")
