"""`plan` and `next_step`: the commands' options, as keywords."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np

from jaxbandit._src.core.validation import InputError, check_count
from jaxbandit._src.experiments.data.metrics import read_metrics
from jaxbandit._src.experiments.data.options import Source, Spending, Traffic, offered
from jaxbandit._src.experiments.data.question import GuardedQuestion
from jaxbandit._src.experiments.plans.planning import checked_settings, plans
from jaxbandit._src.experiments.results import Plan, Standing
from jaxbandit._src.experiments.verdicts.standings import check_options, standings
from jaxbandit._src.families.by_name import FAMILIES
from jaxbandit._src.families.family import Family, traits_of
from jaxbandit._src.runtime.cores import has_float64


class DataFrame(Protocol):
    """One of pandas, which is not imported until a table is read."""

    @property
    def iloc(self) -> object: ...


def plan(
    table: str | os.PathLike[str] | DataFrame | None = None,
    *,
    delta: float | None = None,
    log_delta: float | None = None,
    difference: float | None = None,
    guardrail_difference: float | str | Mapping[str, float | str] | None = None,
    min_weight: float = 0.0,
    split: str | Sequence[float] | Mapping[str, float] | None = None,
    per_day: int | None = None,
    known_means: bool = False,
    seed: int = 0,
    **options: object,
) -> list[Plan]:
    """What `jaxbandit plan` finds: for each group, the samples that reach a target error.

    After a pilot it finds the cheapest counts with P(the answer is wrong by more than `difference`)
    <= `delta`, for all means in the pilot's 99% confidence region. It computes in float64, and does
    not trace.

    Args:
        table: a path or a pandas DataFrame. Without one, `mean` or `successes` has the numbers.
        delta: the target chance of a wrong answer, 0.05 by default.
        log_delta: its natural logarithm, in its place.
        difference: the least that matters, after a pilot. By default the pilot sets it.
        guardrail_difference: the same for the guardrails: a number, or a dict by column.
        min_weight: the least share of any arm.
        split: shares of your own to size too: "equal", a list, or a dict by arm.
        per_day: a day's samples in each group.
        known_means: take a pilot's means as exactly right.
        seed: of the draws behind `doubt`.
        **options: the command's others, such as `outcome="revenue"`, `cap=200` and `epsilon=0.5`.
            `family` may also be a built-in family, such as `Gaussian(4.0)`. A guardrail is
            `at_most={"crashes": 0.01}`, or `at_least`.

    Raises:
        ValueError: for a table or an option that cannot be used. The message spells a keyword as
            the command's flag: `--min-weight` is `min_weight`.

    Examples:
        >>> from jaxbandit import experiments
        >>> (found,) = experiments.plan(successes=[100, 104], trials=5000, epsilon=0.002)
        >>> found.recommended.difference, found.recommended.method
        (0.002, 'worst_case')

    References:
        Bechhofer (1954), whose indifference zone is the `difference`.
    """
    settings = checked_settings(
        delta,
        log_delta,
        difference=difference,
        guardrail_difference=_as_repeated(guardrail_difference),
        min_weight=min_weight,
        split=_as_typed(split),
        per_day=per_day,
        known_means=known_means,
        seed=seed,
    )
    source, question, spending = _grouped(table, options, Spending)
    with _in_float64():
        return plans(read_metrics(source, question, spending, audited=True), settings)


def next_step(
    table: str | os.PathLike[str] | DataFrame | None = None,
    *,
    size: int,
    delta: float = 0.05,
    remaining: int | None = None,
    min_weight: float = 0.0,
    seed: int = 0,
    **options: object,
) -> list[Standing]:
    """What `jaxbandit next` finds: for each group, whether one may stop, and the next split.

    However often one looks, P(it ever stops on a wrong answer) <= `delta`. The data are checked
    against the premises of that, and a broken one gives no stop. It computes in float64, and does
    not trace.

    Args:
        table: a path or a pandas DataFrame. Without one, `mean` or `successes` has the numbers.
        size: the next batch's samples in each group.
        delta: the chance of ever stopping on a wrong answer.
        remaining: the samples left in all, if the end is fixed.
        min_weight: the least share of any arm.
        seed: of the draws behind the split.
        **options: the command's others, such as `outcome="revenue"`, `unit="user_id"`, `cap=200`
            and `split={"old": 90, "new": 10}`. `family` may also be a built-in family.

    Raises:
        ValueError: as `plan` does.

    Examples:
        >>> from jaxbandit import experiments
        >>> counts = {"arm": ["a", "b"], "successes": [20, 90], "trials": 900}
        >>> (found,) = experiments.next_step(size=50, **counts)
        >>> found.stop, found.answer
        (True, 'b')

    References:
        Waudby-Smith and Ramdas (2024), for the bets on capped amounts.
    """
    source, question, traffic = _grouped(table, options, Traffic)
    check_options(source, size, delta, remaining, min_weight)
    with _in_float64():
        experiments = read_metrics(source, question, traffic, audited=True)
        return standings(
            experiments,
            size=int(size),
            delta=delta,
            remaining=remaining,
            split=traffic.split,
            min_weight=min_weight,
            seed=seed,
        )


@contextlib.contextmanager
def _in_float64() -> Iterator[None]:
    """For this thread alone, and on the host's CPU if the accelerator has no float64."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(jax.enable_x64(True))
        if not has_float64():
            stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
        yield


def _grouped(table: object, options: dict[str, object], by_arm: type) -> list[Any]:
    """The keywords as the groups of options that a command would have."""
    if isinstance(table, str | os.PathLike):
        table = Path(table)
    elif table is not None and not hasattr(table, "iloc"):
        raise TypeError(f"table must be a path or a pandas DataFrame, got {type(table).__name__}")
    if isinstance(family := options.get("family"), Family):
        if type(family) not in FAMILIES.values():
            raise InputError(f"a table's family is one of {', '.join(FAMILIES)}")
        spread = {"variance": family.dispersion} if traits_of(family).location else {}
        if spread and "variance" in options:
            raise InputError("give the variance either in Gaussian(variance) or as variance=")
        options = options | {"family": family.name, **spread}
    groups, left = [], dict(options)
    for kind in (Source, GuardedQuestion, by_arm):
        fields = (field for field in offered(kind) if field.name in left.keys() - {"values"})
        given = {field.name: _value(field, left.pop(field.name)) for field in list(fields)}
        groups.append(kind(**given, **({"values": table} if kind is Source else {})))
    if left:
        raise TypeError(f"there is no option {min(left)!r}")
    return groups


def _value(field: dataclasses.Field[Any], value: Any) -> object:
    """A keyword's value as its flag would give it."""
    kind = field.metadata["kind"]
    if value is None:
        return field.default
    if kind is None:
        return bool(value)
    if not isinstance(kind, str):
        if (name := str(value).replace("-", "_").lower()) not in kind:
            raise InputError(f"{field.name} must be one of {', '.join(kind)}; got {value!r}")
        return name
    if kind in ("NUMBER", "INTEGER"):
        return float(value) if kind == "NUMBER" else check_count(field.name, value, least=0)
    if field.type == list[str] | None:
        return _as_repeated(value)
    return _as_typed(value, column=field.name not in ("arm", "features"))


def _as_repeated(value: Any) -> list[str] | None:
    if isinstance(value, Mapping):
        return [f"{column}={own}" for column, own in value.items()]
    return None if value is None else list(map(str, [value] if np.ndim(value) == 0 else value))


def _as_typed(value: Any, *, column: bool = False) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, tuple) and column and all(isinstance(level, str) for level in value):
        return " ".join(value)
    if isinstance(value, Mapping):
        return ",".join(f"{arm}={share}" for arm, share in value.items())
    rows = np.atleast_2d(np.asarray(value, object))
    return ";".join(",".join(map(str, row)) for row in rows)
