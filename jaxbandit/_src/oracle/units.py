"""An instance in units of its own, so that its squares and products stay within the floats.

Gaussian and exponential divergences do not change with the unit of the rewards. The unit is a power
of two, so the change is exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxbandit._src.core.capabilities import Capability
from jaxbandit._src.core.pytree import with_fields
from jaxbandit._src.families.exponential import Exponential
from jaxbandit._src.families.family import dispersions, traits_of
from jaxbandit._src.families.gaussian import Gaussian
from jaxbandit._src.numerics.elementary import epsilon, tiny
from jaxbandit._src.numerics.scaling import (
    exponent,
    is_moderate,
    keeps_digits,
    power_of_two,
    shifted,
)
from jaxbandit._src.runtime.reductions import arm_max, arm_min
from jaxbandit._src.tasks.beats_control import BeatsControl
from jaxbandit._src.tasks.best_arm import BestArm
from jaxbandit._src.tasks.good_arm import DefendedArm, GoodArm
from jaxbandit._src.tasks.half_space import HalfSpace
from jaxbandit._src.tasks.instances import has_valid_parameters
from jaxbandit._src.tasks.linear import Linear
from jaxbandit._src.tasks.positivity import Positivity
from jaxbandit._src.tasks.task import Task, comparison_of
from jaxbandit._src.tasks.thresholding import Thresholding
from jaxbandit._src.tasks.top_m import TopM

#: Of a task: the function `(task, factor)` that asks its question of means times a power of two.
rescaled_task = Capability(all_but=("estimate_means", "empirical_answer"))
#: Of a family: the function `(family, means)` that gives it in a good unit, and that `factor`.
_rescaled_family = Capability(["lower", "upper"], all_but=())
#: The shares of the exponents' range within which a number may lie: its square must fit, and for
#: derivatives leave room for further factors.
_MODERATE, _MODERATE_FOR_DERIVATIVES = 0.45, 0.4
#: The slope of a user's variance, which JAX finds from `natural`, may have 1 / mean^4 in it.
_MODERATE_FOR_FORMULAS = 0.24


class Rescaled(NamedTuple):
    """One instance, whose means are `factor` times the user's."""

    task: Task
    means: Array
    factor: Array

    def holds(self, rate: Array, mask: Array) -> Array:
        """Whether the floats hold what a cost of this size is made of: unit divergences."""
        family = self.task.family
        if traits_of(family).discrete:
            return keeps_digits(rate)
        dispersion = dispersions(family, self.means)
        fits = keeps_digits(rate * jnp.minimum(dispersion, 1)) & is_moderate(dispersion, _MODERATE)
        if traits_of(family).scale:
            fits &= is_moderate(self.means, _MODERATE)
        return jnp.all(fits & family.contains(self.means)) & has_valid_parameters(
            self.task, self.means, mask
        )

    def holds_derivatives(self, rate: Array, given: tuple[Any, ...]) -> Array:
        """Whether they hold what derivatives in `given`, (task, means, ...), are made of, too."""
        family = self.task.family
        # The derivative of log(rate) in a number is about its reciprocal.
        largest = jnp.stack([jnp.max(jnp.abs(x)) for x in jax.tree.leaves((rate, given))]).max()
        fits = largest < epsilon(rate) / tiny(rate)
        if (normal := comparison_of(given[0]).normal) is not None:
            fits &= keeps_digits(jnp.max(jnp.abs(normal)))
        traits, means = traits_of(family), self.means
        if traits.scale:
            fits &= keeps_digits(jnp.min(given[1]))
        if not traits.known:
            room = jnp.minimum(means - family.lower, family.upper - means)
            fits &= jnp.min(room) > tiny(room) ** _MODERATE_FOR_FORMULAS
        variances = family.unit_variance(family.point(means)), dispersions(family, means)
        if traits.discrete:  # A slope has the ratio of two arms' variances in it, and its square.
            return fits & is_moderate(jnp.max(variances[0]) / jnp.min(variances[0]), _MODERATE)
        # An arm's weight falls with its variance, and a derivative has the weight's square in it.
        least_weight = jnp.min(variances[1]) / jnp.max(variances[1])
        fits &= keeps_digits(least_weight**2 / rate)
        return fits & jnp.all(is_moderate(jnp.stack(variances), _MODERATE_FOR_DERIVATIVES))


def rescale(task: Task, means: Array) -> Rescaled:
    """One screened instance in its own units, or as it is if its task or family declares none."""
    of_task, of_family = rescaled_task.of(task), _rescaled_family.of(task.family)
    if not (of_task and of_family):
        return Rescaled(task, means, jnp.ones((), means.dtype))
    family, factor = of_family(task.family, means)
    scaled = means * factor
    if task.has_several_answers:
        # Means that underflow would all seem right, which has the difficulty 0.
        scaled = jnp.where((scaled == 0) & (means != 0), jnp.nan, scaled)
    return Rescaled(with_fields(of_task(task, factor), family=family), scaled, factor)


def _middle_exponent(x: Array) -> Array:
    """Halfway between the least and the largest exponent of the nonzero entries."""
    sizes = jnp.abs(x)
    return (exponent(arm_min(sizes, x != 0)) + exponent(arm_max(sizes, x != 0))) >> 1


def _gaussian(family: Gaussian, means: Array) -> tuple[Gaussian, Array]:
    variance = dispersions(family, means)
    # The factor's square scales tangents, so it stays well clear of underflow.
    most = int(_MODERATE_FOR_DERIVATIVES * jnp.finfo(means.dtype).maxexp)
    factor = power_of_two(jnp.clip(-(_middle_exponent(variance) >> 1), -most, most), means.dtype)
    return Gaussian(variance * (factor * factor)), factor


def _exponential(family: Exponential, means: Array) -> tuple[Exponential, Array]:
    return family, power_of_two(-_middle_exponent(means), means.dtype)


def _levels(*names: str) -> Callable[[Task, Array], Task]:
    """For a task whose only parameters in the unit of the rewards are these."""

    def rescaled(task: Task, factor: Array) -> Task:
        levels = {name: getattr(task, name) for name in names}
        return with_fields(task, **jax.tree.map(lambda level: level * factor, levels))

    return rescaled


def _half_space(task: HalfSpace, factor: Array) -> Task:
    size = _middle_exponent(task.normal)
    normal, offset = shifted(task.normal, -size), shifted(task.offset, exponent(factor) - size)
    return with_fields(task, normal=normal, offset=offset)


_rescaled_family.declare(Gaussian, _gaussian, despite=["dispersion"])
_rescaled_family.declare(Exponential, _exponential, despite=["dispersion"])
rescaled_task.declare(BestArm, _levels())
rescaled_task.declare(TopM, _levels())
rescaled_task.declare(Thresholding, _levels("threshold"))
rescaled_task.declare(Positivity, _levels("threshold"))
rescaled_task.declare(HalfSpace, _half_space)
rescaled_task.declare(BeatsControl, _levels())
rescaled_task.declare(GoodArm, _levels("epsilon"))
rescaled_task.declare(DefendedArm, _levels("epsilon"))
rescaled_task.declare(Linear, _levels("epsilon", "threshold", "target_threshold"))
