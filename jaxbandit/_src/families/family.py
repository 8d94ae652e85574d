"""What a family must say about itself, and the accurate forms that follow from that."""

import abc
import functools
import math
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Real

from jaxbandit._src.core.axes import Axes, map_parameters, parameters_of
from jaxbandit._src.core.capabilities import (
    defining_class,
    formulas_hold,
    is_built_in,
    keeps,
    law,
    unvouched,
)
from jaxbandit._src.core.dependence import trace_sources
from jaxbandit._src.core.pytree import ARM, Node
from jaxbandit._src.core.shapes import Parameter
from jaxbandit._src.core.validation import is_traced
from jaxbandit._src.numerics.elementary import at_least, epsilon, is_denormal, tiny
from jaxbandit._src.numerics.scaling import zero_without_derivative
from jaxbandit._src.runtime.widening import keeping_digits, pair_bends, unless_bent

Setting = Literal["fixed_budget", "fixed_confidence"]
Numbers = TypeVar("Numbers", Array, np.ndarray, float)

#: A subclass that changes the definition of a family loses the closed forms derived from it.
_DEFINITION = ("natural", "from_natural", "unit_kl")
_CLOSED_FORMS = (
    *("unit_variance", "point_kl", "natural_difference", "tilt", "slide"),
    *("convex_in_second_mean", "_excluded", "_kl", "_degree_near_zero"),
)
_DERIVED = (
    *("kl", "_kl", "point_kl", "divergence", "divergence_slope", "start_slope", "move_to_slope"),
    *("unit_variance", "natural_difference", "tilt", "slide"),
)
_LAW = (*_DEFINITION, "dispersion")
#: These nodes integrate to float64's rounding over this share of the way to an end of the range.
_QUADRATURE_NODES, _SHORT_MOVE = 10, 0.4
#: A textbook divergence has terms such as x log(x / y). Below this share they have cancelled.
_CANCELLED = 1 / 16
#: Newton steps: enough to take one right digit to all of them, twice over.
_SLIDE_CORRECTIONS = 8


class Point(NamedTuple):
    """A mean with its distance to the top of the range, which 1 - mean would lose to rounding."""

    mean: Array
    headroom: Array


class Move(NamedTuple):
    """Where an arm ends, with end - start carried apart so that a small move keeps its digits."""

    end: Point
    shift: Array


class Traits(NamedTuple):
    """What is known of a family's distributions. The defaults claim nothing. It is hashable.

    Attributes:
        location: a change of the mean only shifts the rewards. They are then Gaussian, and the
            divergence is quadratic.
        scale: a change of the mean only scales the rewards.
        discrete: the rewards are whole numbers.
        binary: they are 0 or 1.
        variance_terms: the (a, b, c) for which the variance at dispersion 1 is a + b m + c m^2.
    """

    location: bool = False
    scale: bool = False
    discrete: bool = False
    binary: bool = False
    variance_terms: tuple[float, float, float] | None = None

    @property
    def known(self) -> bool:
        """Whether the distributions are those of a built-in family."""
        return self.variance_terms is not None

    def unit_variance(self, means: Numbers) -> Numbers:
        """That of one reward of a `known` family, for arrays of NumPy or JAX."""
        assert self.variance_terms is not None
        constant, linear, square = self.variance_terms
        return constant + means * (linear + square * means)


class Family(Node, abc.ABC):
    """A one-parameter exponential family, parametrised by the mean.

    With the natural parameter xi(m), its divergence has the slope d KL(x, y) / dx = xi(x) - xi(y).

    A subclass sets `lower` and `upper`, the open range of the mean, and writes `natural`,
    `from_natural` and `unit_kl` as the textbook does. The other methods have defaults that avoid
    the textbook's cancellation; the built-in families replace them by faster closed forms.

    All methods are elementwise. All but `kl` describe the family at dispersion 1: arm k's
    divergence is the unit one over `dispersion[k]`, which is how Gaussian arms get a variance each.
    Any other parameter may differ by arm too, and `lower` and `upper` may be properties that
    depend on it. The methods then see it lined up with the means that they are given.
    """

    name: ClassVar[str] = "custom"
    lower: ClassVar[Parameter] = -math.inf
    upper: ClassVar[Parameter] = math.inf
    #: Whether KL(mean, x) is known to be convex in x. If not, it may have one inflection, and
    #: half-spaces at fixed confidence need a global search.
    convex_in_second_mean: ClassVar[bool] = False
    #: The p, 0 or 1, for which KL(s x, s y) = s^p KL(x, y) when the means are tiny, if known.
    _degree_near_zero: ClassVar[int | None] = None
    #: Read it through `traits_of`, which knows whether it still holds for a subclass.
    _traits: ClassVar[Traits] = Traits()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in _CLOSED_FORMS:
            owner = defining_class(cls, name)
            if (
                owner is not Family
                and issubclass(owner, Family)
                and not keeps(cls, owner, _DEFINITION)
            ):
                setattr(cls, name, vars(Family)[name])

    @abc.abstractmethod
    def natural(self, mean: Array) -> Array:
        """The natural parameter of the distribution with this mean."""

    @abc.abstractmethod
    def from_natural(self, natural: Array) -> Array:
        """The mean of the distribution with this natural parameter."""

    @abc.abstractmethod
    def unit_kl(self, x: Array, y: Array) -> Array:
        """KL(x, y) at dispersion 1. It need not be accurate for nearby means."""

    @property
    def dispersion(self) -> Real[Parameter, "*#batch #K"]:
        """What divides each arm's divergence: one number for all arms, or one for each."""
        return 1.0

    def contains(self, mean: Array) -> Array:
        """Whether a mean lies in the open range, with valid parameters."""
        return (mean > self.lower) & (mean < self.upper) & (self.dispersion > 0)

    def can_average(self, mean: Array) -> Array:
        """Whether rewards can have this average, which may be an end of the range."""
        return jnp.isfinite(self.kl(mean, mean)) & jnp.isfinite(mean) & ~self._excluded(mean)

    @keeping_digits
    def kl(
        self, x: Real[ArrayLike, "*#batch #K"], y: Real[ArrayLike, "*#batch #K"]
    ) -> Float[Array, "*batch K"]:
        """KL(x, y) between the distributions with means `x` and `y`.

        It keeps its relative accuracy however close the means are. The ends of the range are
        allowed, as empirical means reach them; outside the range the result is NaN. The
        derivative is NaN in a mean at an end, and wherever the result is not finite.
        """
        check_formulas(self)
        dtype = jnp.result_type(x, y, float)
        x = unless_bent(pair_bends(x, y, (self.lower, self.upper), dtype), x, dtype, axes=0)
        x, y = jnp.broadcast_arrays(jnp.asarray(x, dtype), jnp.asarray(y, dtype))
        value = self._kl(x, y, jnp.asarray(self.dispersion, dtype))
        at_end = (y == self.lower) | (y == self.upper) | jnp.isinf(x) | self._excluded(x)
        value = jnp.where(at_end, jnp.where(x == y, 0, jnp.inf).astype(dtype), value)
        inside = (jnp.minimum(x, y) >= self.lower) & (jnp.maximum(x, y) <= self.upper)
        # A denormal counts as 0: right only beside a much larger mean, and if KL is finite there.
        singular = is_denormal(y) | (is_denormal(x) & (self._degree_near_zero != 1))
        flushed = (is_denormal(x) | is_denormal(y)) & _near_underflow(x, y)
        flushed |= singular & (self.lower == 0)
        value = jnp.where(inside & ~flushed & (self.dispersion > 0), value, jnp.nan)
        return self._steep_at_ends(value, x, y)

    def _steep_at_ends(self, value: Array, x: Array, y: Array) -> Array:
        """KL(x, y) without the finite slopes that moving a mean inside the range would give it."""
        if not is_traced((x, y)):
            return value
        for mean, other in ((x, y), (y, x)):
            lost = (mean <= self.lower) | (mean >= self.upper) | ~jnp.isfinite(value)
            value += zero_without_derivative(lost, mean, other)
        return value

    def _kl(self, x: Array, y: Array, dispersion: Array) -> Array:
        """`kl` inside the range. Tiny means are scaled up, so that no difference is flushed."""
        if self._degree_near_zero is None:
            return self.point_kl(self.point(x), self.point(y), x - y) / dispersion
        lift = jnp.where(_near_underflow(x, y), epsilon(x) ** -2, 1).astype(x.dtype)
        x, y = x * lift, y * lift
        value = self.point_kl(self.point(x), self.point(y), x - y)
        return value * lift**-self._degree_near_zero / dispersion

    def _excluded(self, mean: Array) -> Array:
        """Whether no distribution of the family comes within a finite divergence of this mean."""
        return jnp.zeros(mean.shape, bool)

    def point(self, mean: Array) -> Point:
        """A mean as a `Point`, an end of the range moved just inside it."""
        headroom = jnp.ones_like(mean) if _is_endless(self.upper) else self.upper - mean
        return self.inside(Point(mean, headroom))

    def inside(self, point: Point) -> Point:
        """Keep a point off the ends of the range, where logarithms fail."""
        mean, headroom = point
        least = tiny(mean)
        if not _is_endless(self.lower):
            mean = at_least(mean, self.lower + least)
        if not _is_endless(self.upper):
            headroom = at_least(headroom, least)
        return Point(mean, headroom)

    def move_by(self, start: Point, shift: Array) -> Move:
        """The move of an arm by `shift`."""
        return Move(self.inside(Point(start.mean + shift, start.headroom - shift)), shift)

    def divergence(self, start: Point, move: Move, setting: Setting) -> Array:
        """The price of a move: KL(end, start) at fixed budget, KL(start, end) otherwise."""
        if setting == "fixed_budget":
            return self.point_kl(move.end, start, move.shift)
        return self.point_kl(start, move.end, -move.shift)

    def divergence_slope(self, start: Point, move: Move, setting: Setting) -> Array:
        """The derivative of `divergence` in the end's mean."""
        if setting == "fixed_budget":
            return self.natural_difference(move.end, start, move.shift)
        return move.shift / self.unit_variance(move.end)

    def start_slope(self, start: Point, move: Move, setting: Setting) -> Array:
        """The derivative of `divergence` in the start's mean, with the end held."""
        if setting == "fixed_budget":
            return -move.shift / self.unit_variance(start)
        return -self.natural_difference(move.end, start, move.shift)

    def move_to_slope(self, start: Point, slope: Array, setting: Setting) -> Move:
        """The shortest move whose `divergence_slope` is `slope`."""
        return self.tilt(start, slope) if setting == "fixed_budget" else self.slide(start, slope)

    def unit_variance(self, point: Point) -> Array:
        """The variance of one sample."""
        return _variance(self, point.mean)

    def point_kl(self, x: Point, y: Point, difference: Array) -> Array:
        """KL(x, y), given an accurate `difference` = x - y."""
        near, nodes, masses = self._quadrature(y, difference)
        integral = difference * jnp.sum((1 - nodes) * masses, axis=0)
        if _is_endless(self.lower) and _is_endless(self.upper):
            return jnp.where(near, integral, self.unit_kl(x.mean, y.mean))
        return jnp.where(near, integral, _mended_kl(self, x.mean, y.mean, ~near))

    def _kl_in_short_moves(self, x: Array, y: Array, wanted: Array) -> Array:
        """KL(x, y) where `wanted`: the integral of (x - m) / variance(m) from y to x, or NaN."""
        natural = self.natural(x)

        def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
            mean, total, running, moves = state
            reach = _SHORT_MOVE * self._room(mean)
            end = jnp.clip(x, mean - reach, mean + reach)
            nodes, masses = self._masses(mean, end - mean)
            terms = ((x - mean) - nodes * (end - mean)) * masses
            lost = (masses == 0) | jnp.isinf(masses)  # The variance has over- or underflowed.
            part = jnp.sum(jnp.where(lost & (end != mean), jnp.nan, terms), axis=0)
            total += jnp.where(running, part, 0)
            most_left = (x - end) * (natural - self.natural(end))
            return end, total, running & (end != mean) & (most_left > epsilon(x) * total), moves + 1

        def unfinished(state: tuple[Array, ...]) -> Array:
            return jnp.any(state[2]) & (state[3] < 4 * jnp.finfo(x.dtype).nmant)

        # Near an end of the range moves are very short. Until x - m changes, one leap covers them.
        leap = epsilon(x) * (x - y)
        leaps = jnp.abs(leap) > self._room(y)
        start = jnp.where(leaps, y + leap, y)
        part = jnp.where(leaps, (x - y) * (self.natural(start) - self.natural(y)), 0)
        first = jnp.broadcast_arrays(start, part, wanted & (part < jnp.inf))
        state: tuple[Array, ...] = (*first, jnp.int32(0))
        _, total, running, _ = lax.while_loop(unfinished, advance, state)
        return jnp.where(running, jnp.nan, total)

    def natural_difference(self, x: Point, y: Point, difference: Array) -> Array:
        """natural(x) - natural(y), given an accurate `difference` = x - y."""
        near, _, masses = self._quadrature(y, difference)
        return jnp.where(near, masses.sum(axis=0), self.natural(x.mean) - self.natural(y.mean))

    def tilt(self, start: Point, step: Array) -> Move:
        """The move that adds `step` to the natural parameter; NaN if there is none."""
        mean = self.from_natural(self.natural(start.mean) + step)
        exists = (mean >= self.lower) & (mean <= self.upper)
        rough = Move(self.point(mean), mean - start.mean)
        # One Newton step restores the digits that the subtraction lost.
        missing = step - self.natural_difference(rough.end, start, rough.shift)
        end, extra = self.move_by(rough.end, missing * self.unit_variance(rough.end))
        return Move(end, jnp.where(exists, rough.shift + extra, jnp.nan))

    def slide(self, start: Point, slope: Array) -> Move:
        """The shortest move with shift = slope * variance(end); NaN if there is none.

        This default solves for a variance that is quadratic in the mean, as it is in the six
        classical families, and corrects for any other by Newton's method.
        """

        def variance_and_slope(mean: Array) -> tuple[Array, Array]:
            ones = jnp.ones_like(mean)
            return jax.jvp(lambda x: self.unit_variance(self.point(x)), (mean,), (ones,))

        (variance, first), (_, second) = jax.jvp(
            variance_and_slope, (start.mean,), (jnp.ones_like(start.mean),)
        )
        linear = 1 - slope * first
        divisor = linear + jnp.sqrt(linear**2 - 2 * slope**2 * variance * second)

        def correct(_: int, shift: Array) -> Array:
            at_end, derivative = variance_and_slope(start.mean + shift)
            return shift - (shift - slope * at_end) / (1 - slope * derivative)

        seed = jnp.where(divisor > 0, 2 * slope * variance / divisor, jnp.nan)
        shift = lax.fori_loop(0, _SLIDE_CORRECTIONS, correct, seed)
        settled = jnp.abs(correct(0, shift) - shift) <= epsilon(shift) ** 0.5 * jnp.abs(shift)
        return self.move_by(start, jnp.where(settled, shift, jnp.nan))

    def _quadrature(self, start: Point, shift: Array) -> tuple[Array, Array, Array]:
        """Whether a move is short, and Gauss-Legendre nodes and masses of dx / variance over it."""
        mean, shift = jnp.broadcast_arrays(start.mean, shift)
        room, variance = self._room(mean), self.unit_variance(self.point(mean))
        change = self.unit_variance(self.point(mean + shift)) / variance
        near = (jnp.abs(shift) < _SHORT_MOVE * room) & (jnp.abs(change - 1) < 0.5)
        near &= jnp.isfinite(room) | (shift**2 < variance)
        return near, *self._masses(mean, jnp.where(near, shift, 0))

    def _masses(self, mean: Array, shift: Array) -> tuple[Array, Array]:
        shape = (-1,) + (1,) * mean.ndim
        nodes, masses = np.polynomial.legendre.leggauss(_QUADRATURE_NODES)
        along = jnp.asarray((nodes + 1) / 2, mean.dtype).reshape(shape)
        share = jnp.asarray(masses / 2, mean.dtype).reshape(shape)
        return along, share * shift / self.unit_variance(self.point(mean + along * shift))

    def _room(self, mean: Array) -> Array:
        return jnp.minimum(mean - self.lower, self.upper - mean)


def _inverse_slope(family: Family, mean: Array) -> Array:
    return 1 / jax.jvp(family.natural, (mean,), (jnp.ones_like(mean),))[1]


_variance = jax.custom_jvp(_inverse_slope)


@_variance.defjvp
def _variance_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The slope is found first, since a large tangent would overflow on the way to it."""
    family, mean = primals
    value, slope = jax.jvp(lambda x: _inverse_slope(family, x), (mean,), (jnp.ones_like(mean),))
    own = jax.jvp(lambda changed: _inverse_slope(changed, mean), (family,), tangents[:1])[1]
    return value, own + slope * tangents[1]


@jax.custom_jvp
def _mended_kl(family: Family, x: Array, y: Array, wanted: Array) -> Array:
    """`unit_kl`, or an integral where its terms have cancelled and it is `wanted`."""
    textbook = family.unit_kl(x, y)
    own, other = (jnp.maximum(family._room(mean), tiny(mean)) for mean in (x, y))
    entropy = own * jnp.abs(jnp.log(own) - jnp.log(other))
    sound = textbook > _CANCELLED * (1 + jnp.maximum(jnp.abs(x), entropy))
    cancelled = wanted & ~(sound & (textbook < jnp.inf))  # The ratio in a logarithm may overflow.
    return jnp.where(cancelled, family._kl_in_short_moves(x, y, cancelled), textbook)


@functools.partial(_mended_kl.defjvp, symbolic_zeros=True)
def _mended_kl_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """The textbook's slopes in the means cancel too, but every exponential family has these.

    At an end of the range a slope may be infinite, so one that is not asked for is left out.
    """

    def is_zero(tangent: Any) -> bool:
        return isinstance(tangent, jax.custom_derivatives.SymbolicZero)

    (family, x, y, _), value = primals, _mended_kl(*primals)
    slope = jnp.zeros_like(value)
    if not all(map(is_zero, jax.tree.leaves(tangents[0]))):
        zeros = jax.custom_derivatives.zero_from_primal
        change = jax.tree.map(lambda p, t: zeros(p) if is_zero(t) else t, family, tangents[0])
        slope += jax.jvp(lambda changed: changed.unit_kl(x, y), (family,), (change,))[1]
    if not is_zero(tangents[1]):
        moving = jnp.where(family._room(x) > tiny(x), x, y)  # A mean at an end is held there.
        slope += (family.natural(moving) - family.natural(y)) * tangents[1]
    if not is_zero(tangents[2]):
        slope += (y - x) / family.unit_variance(family.point(y)) * tangents[2]
    return value, slope


def traits_of(family: Family) -> Traits:
    """What is known of its distributions: nothing, unless they are those of a built-in family."""
    return (law.of(family) or Family)._traits


def check_formulas(family: Family) -> None:
    """Raise if a subclass has changed a part of its parent's definition, and nobody vouches."""
    for kind in map(type, with_inner_families(family)):
        doubt = unvouched(kind, _DEFINITION, functools.partial(_defining, kind), formulas_hold)
        if doubt := doubt or unvouched(kind, ["kl"], lambda _: _LAW, formulas_hold):
            raise ValueError(
                f"{doubt}, which may no longer hold. Write natural, from_natural and unit_kl "
                "together, scale the divergence with `dispersion`, narrow the range with "
                "`contains`, or declare that all agree with "
                "@jaxbandit.capabilities.formulas_hold.declare"
            )


def inherits_a_stale_sampler(family: Family) -> bool:
    """Whether its `sample_sum` was written for other distributions, for all that is known."""
    kinds = map(type, with_inner_families(family))
    return any(unvouched(kind, ["sample_sum"], lambda _: _LAW, formulas_hold) for kind in kinds)


def with_inner_families(family: Family) -> list[Family]:
    """The family, and any that it is made from."""
    inner = (part for part in vars(family).values() if isinstance(part, Family))
    return [family, *(each for part in inner for each in with_inner_families(part))]


def _defining(kind: type, parent: type[Family]) -> set[str]:
    """By what a subclass can leave the distributions that its parent's formulas describe."""
    if not is_built_in(parent):
        return {*_DEFINITION, "kl"}
    derived = {name for name in _DERIVED if getattr(kind, name) is not getattr(Family, name)}
    # The closed forms measure means from the top of the range.
    return {*_DEFINITION, *derived, *([] if _is_endless(parent.upper) else ["upper"])}


def _near_underflow(x: Array, y: Array) -> Array:
    return jnp.maximum(jnp.abs(x), jnp.abs(y)) < tiny(x) / epsilon(x) ** 2


def _is_endless(end: object) -> bool:
    return isinstance(end, float) and math.isinf(end)


def central_mean(family: Family) -> Parameter:
    """A mean well inside the range: 1/2 for Bernoulli, 0 for Gaussian, 1 for the other two."""
    lower, upper = family.lower, family.upper
    if not (isinstance(lower, int | float) and isinstance(upper, int | float)):
        low = jnp.where(jnp.isinf(lower), jnp.where(jnp.isinf(upper), -1, upper - 2), lower)
        return (low + jnp.where(jnp.isinf(upper), low + 2, upper)) / 2
    if math.isfinite(lower):
        return (lower + upper) / 2 if math.isfinite(upper) else lower + 1
    return upper - 1 if math.isfinite(upper) else 0.0


def inset_point(family: Family, means: Array) -> Point:
    """Empirical means reach the ends of the range, from where a move's cost is linear at first.

    From this far inside, the move is steep in the multiplier but no longer jumps.
    """
    mean, headroom = family.point(means)
    inset = epsilon(means) ** 1.5
    return Point(
        jnp.where(means == family.lower, means + inset, mean),
        jnp.where(means == family.upper, inset, headroom),
    )


def is_convex(family: Family, setting: Setting) -> bool:
    """Whether the price of a move is convex in where it ends."""
    return setting == "fixed_budget" or family.convex_in_second_mean


def dispersions(family: Family, means: Array) -> Array:
    """One for each of the means `(K,)`."""
    return jnp.broadcast_to(jnp.asarray(family.dispersion, means.dtype), means.shape)


def variances_of(family: Family, means: Array) -> Array:
    """That of one reward with each of the means `(..., K)`."""
    return family.unit_variance(family.point(means)) * dispersions(family, means)


def lines_up_in_blocks(family: Family) -> bool:
    """Whether a block solver may lay its parameters out as the means, and pair any two arms."""
    elementwise = all(axes in ((), (ARM,)) for _, _, axes in parameters_of(family))
    return elementwise and differs_only_in_dispersion(family)


def differs_only_in_dispersion(family: Family) -> bool:
    """Whether all arms have one unit divergence: no parameter by arm reaches its traced program."""
    if traits_of(family).known:
        return True

    def one_arm(_name: str, value: Any, axes: Axes) -> Any:
        sizes = zip(axes[::-1], np.shape(value)[::-1], strict=False)
        shape = [size for axis, size in sizes if axis != ARM][::-1]
        return jax.ShapeDtypeStruct(shape, jnp.result_type(float))

    def definition(family: Family, mean: Array) -> Any:
        parts = family.natural(mean), family.unit_kl(mean, mean), family.lower, family.upper
        if any(map(np.ndim, parts)):
            raise TypeError(
                f"{type(family).__name__} gives several values for one arm: declare what differs "
                "by arm with parameter(per_arm=True), and keep its methods elementwise"
            )
        return parts

    follow = trace_sources(definition, map_parameters(one_arm, family), one_arm("mean", 0.0, ()))
    axes = map_parameters(lambda _name, _value, axes: frozenset(axes), family)
    return not any(follow(axes, frozenset()))
