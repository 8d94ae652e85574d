"""The least of sum_k w_k d_k(x_k) over one polyhedron, by Newton's method on its dual.

Multipliers y >= 0 pull on the means with the forces A'y, and each mean goes where the slope of its
divergence balances that. The active set changes a row at a time, as in Goldfarb and Idnani (1983).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxbandit._src.core.pytree import Node, static_field
from jaxbandit._src.families.family import (
    Family,
    Move,
    Point,
    Setting,
    dispersions,
    is_convex,
    traits_of,
)
from jaxbandit._src.numerics.elementary import epsilon, tiny
from jaxbandit._src.numerics.roots import RootBracket, narrow
from jaxbandit._src.regions.faces import CANCELLED, Faces, combine, factorise, measure, no_faces

#: Enough to cross 40 decades of a mean, one nat a step; and each row may come and go twice.
_MOST_STEPS, _STEPS_A_ROW = 100, 4
#: A step is cut back until it covers no more than this many times what its linear model says, and
#: after that no less than the inverse.
_OVERSHOOT = 1.25
#: The units of rounding in a row's shortfall.
_NOISE = 4
#: The units of rounding by which the pulls may drift from those of the multipliers.
_DRIFT = 1024
#: A doubt is found to first order, so one over this share of the cost puts all of it in doubt.
_FIRST_ORDER = 1e-3
#: Where a divergence is not convex, its true curvature is used once steps are this small.
_NEARLY_SETTLED = 1e-2
#: A loose search ends only if so many of its last step would stay in the family's range.
_ROOM = 8
#: A search with more than this share of its cost in doubt is made again, in so many stages.
_MOST_DOUBT, _STAGES = 1e-3, 16


class Projection(Node):
    """Find the shifts of N means with `normals @ shifts >= gaps` that cost least.

    Attributes:
        precisions: `(N,)`, the positive weights over the dispersions.
        units: `(N,)`, in which the means' shifts can be compared. No row's entry is then over 2.
    """

    family: Family
    start: Point
    normals: Array
    gaps: Array
    precisions: Array
    units: Array
    setting: Setting = static_field()

    @property
    def convex(self) -> bool:
        """Whether every divergence is convex in the shift."""
        return is_convex(self.family, self.setting)

    def move(self, controls: Array) -> Move:
        """Where the means go. A control is the slope or, if slopes repeat, the natural step."""
        setting = self.setting if self.convex else "fixed_budget"
        return self.family.move_to_slope(self.start, controls, setting)

    def slopes(self, controls: Array, move: Move) -> Array:
        """Those of the unit divergences."""
        if self.convex:
            return controls
        return self.family.divergence_slope(self.start, move, self.setting)

    def responses(
        self, controls: Array, move: Move, exact: Array | bool = True
    ) -> tuple[Array, Array]:
        """The derivatives of the shifts and of the slopes in the controls."""
        ones = jnp.ones_like(controls)
        if self.setting == "fixed_budget":
            return self.family.unit_variance(move.end), ones
        variance, growth = jax.jvp(self.family.unit_variance, (move.end,), (Point(ones, -ones),))
        bend, least = 1 - self.slopes(controls, move) * growth, epsilon(controls)
        if self.convex:
            return variance / jnp.maximum(bend, least), ones
        bend = jnp.where(jnp.abs(bend) < least**0.5, least**0.5, bend)
        return variance, jnp.where(exact, bend, jnp.maximum(bend, 1))

    def noise(self, shifts: Array) -> Array:
        """The rounding `(R,)` of each row's shortfall."""
        terms = jnp.abs(self.gaps) + measure(jnp.abs(self.normals), jnp.abs(shifts))
        return _NOISE * epsilon(shifts) * terms

    @property
    def blur(self) -> Array:
        """`(R,)`: rows that conflict by less may be one equality, written twice with rounding."""
        return (
            _NOISE * epsilon(self.gaps) * measure(jnp.abs(self.normals), jnp.abs(self.start.mean))
        )

    def is_refuted(self, multipliers: Array) -> Array:
        """Whether these multipliers `(R,)` add the rows up to one that no means in range meet."""
        normal, rounding = combine(multipliers, self.normals), CANCELLED * epsilon(self.gaps)
        normal = jnp.where(
            jnp.abs(normal) * self.units > rounding * jnp.max(multipliers), normal, 0
        )
        gap = jnp.sum(multipliers * self.gaps)
        is_clear = gap > jnp.sum(multipliers * (rounding * jnp.abs(self.gaps) + self.blur))
        return is_clear & out_of_reach(self.family, self.start.mean, normal, gap)


def out_of_reach(family: Family, means: Array, normals: Array, gaps: Array) -> Array:
    """For rows `(..., N)`, whether the open range holds no shifts with normal . shifts >= gap."""
    rooms = jnp.where(normals > 0, family.upper - means, family.lower - means)
    reach = jnp.sum(jnp.where(normals == 0, 0, normals * rooms), axis=-1)
    return (gaps > 0) & (gaps >= reach * (1 - _NOISE * epsilon(gaps)))


class Guess(NamedTuple):
    """Where a search stands. For nearby weights it is a good start.

    Attributes:
        controls: `(N,)`, as `Projection.move` takes them.
        move: theirs.
        pulls: `(N,)`, A'y. They are carried apart, since on a light arm their terms cancel.
        multipliers: `(R,)`, y.
        active: `(R,)`, the rows that are held as equalities.
    """

    controls: Array
    move: Move
    pulls: Array
    multipliers: Array
    active: Array


class Projected(NamedTuple):
    """How a search ended.

    Attributes:
        guess: its last state.
        faces: the active rows there.
        turns: `(N,)`, the last Newton step of the controls, which was not taken.
        nudge: `(N,)`, that of the shifts, which puts them on those faces.
        doubt: what that step and rounding leave open of the cost.
        found: whether it settled on a point of the region.
        empty: whether it proved that there is none.
    """

    guess: Guess
    faces: Faces
    turns: Array
    nudge: Array
    doubt: Array
    found: Array
    empty: Array


class _ActiveSetSearch(NamedTuple):
    last: Projected
    implied: Array  # (R,) the rows that follow from the active ones
    nearly_settled: Array
    running: Array
    steps: Array


class _Pivot(NamedTuple):
    change: Array  # (R,) of the multipliers
    longest: Array  # the step at which those of the `leaving` rows reach 0, or else 1
    leaving: Array
    entering: Array
    implied: Array
    cancels: Array
    empty: Array


def first_guess(start: Point, gaps: Array) -> Guess:
    """Nothing has moved, and the row that is missed by most is active."""
    zeros = jnp.zeros_like(start.mean)
    active = (jnp.arange(gaps.size) == jnp.argmax(gaps)) & (gaps > 0)
    return Guess(zeros, Move(start, zeros), zeros, jnp.zeros_like(gaps), active)


def project(
    problem: Projection, guess: Guess, wanted: Array, looseness: Array | float = 0.0
) -> Projected:
    """Search from a guess, if `wanted`. The result has no derivatives.

    With a `looseness`, relative steps of that size may end it, and its `doubt` is no bound.
    """
    running = wanted & jnp.isfinite(jnp.sum(problem.start.mean + problem.precisions))
    none = jnp.zeros_like(guess.active)
    first = _ActiveSetSearch(
        _unstarted(problem, guess), none, jnp.array(False), running, jnp.int32(0)
    )
    return lax.while_loop(lambda s: s.running, lambda s: _step(problem, s, looseness), first).last


def project_afresh(problem: Projection, wanted: Array) -> Projected:
    """Search from nothing. If that fails, approach the weights from equal ones.

    A light arm may else be driven so far towards the end of its range that it cannot come back.
    """
    cold = first_guess(problem.start, problem.gaps)
    if len(problem.normals) == 1 or traits_of(problem.family).location:
        return project(problem, cold, wanted)
    scales = dispersions(problem.family, problem.start.mean)
    even = jnp.max(problem.precisions * scales) / scales

    def advance(state: tuple[Array, Projected]) -> tuple[Array, Projected]:
        stage, last = state
        left = ((_STAGES - stage) / _STAGES).astype(even.dtype) * (stage >= 0)
        nearer = problem.replace(
            precisions=problem.precisions * (even / problem.precisions) ** left
        )
        guess = jax.tree.map(lambda x, y: jnp.where(stage > 0, x, y), last.guess, cold)
        found = project(nearer, guess, wanted)
        return jnp.where((stage < 0) & is_sure(problem, found), _STAGES, stage) + 1, found

    first = jnp.where(wanted, jnp.int32(-1), _STAGES + 1), _unstarted(problem, cold)
    return lax.while_loop(lambda state: state[0] <= _STAGES, advance, first)[1]


def is_sure(problem: Projection, found: Projected) -> Array:
    """Whether a search ended at the minimum, and not merely where it could go no further."""
    # The multipliers are no measure: they grow without limit against the end of a mean's range.
    prices = problem.family.divergence(problem.start, found.guess.move, problem.setting)
    return found.found & (found.doubt <= _MOST_DOUBT * jnp.sum(problem.precisions * prices))


def _unstarted(problem: Projection, guess: Guess) -> Projected:
    zero, no = jnp.zeros((), problem.gaps.dtype), jnp.array(False)
    still = jnp.zeros_like(guess.pulls)
    return Projected(guess, no_faces(problem.normals), still, still, zero, no, no)


def _step(
    problem: Projection, search: _ActiveSetSearch, looseness: Array | float
) -> _ActiveSetSearch:
    controls, move, pulls, multipliers, active = guess = search.last.guess
    normals, precisions, eps = problem.normals, problem.precisions, epsilon(controls)
    if len(normals) > 1:
        # Rows that nearly cancel can leave pulls that no multipliers exert, and a false minimum.
        exerted, terms = (combine(multipliers, rows) for rows in (normals, jnp.abs(normals)))
        pulls = jnp.where(jnp.abs(pulls - exerted) > _DRIFT * eps * terms, exerted, pulls)
    speeds, stiffness = problem.responses(controls, move, search.nearly_settled)
    yields = 1 / (precisions * stiffness)
    faces = factorise(normals, active, speeds * yields, problem.units)
    shortfalls = problem.gaps - measure(normals, move.shift)
    imbalance = precisions * problem.slopes(controls, move) - pulls
    forces, change = faces.solve(shortfalls, imbalance)
    turns = forces * yields
    nudge = speeds * turns

    # A turn is judged by its own control, so that a light arm is as accurate as a heavy one.
    farthest = jnp.maximum(speeds, problem.family.unit_variance(problem.start))
    rulers = jnp.abs(normals[0]) if len(normals) == 1 else 1 / problem.units
    longest = jnp.max(jnp.abs(move.shift + nudge) * rulers)
    unseen = jnp.abs(turns) * farthest * rulers <= _NOISE * eps * longest
    sizes = jnp.where(unseen, 0, jnp.abs(turns))
    nearly = jnp.all(sizes <= _NEARLY_SETTLED * jnp.abs(controls))
    roomy = jnp.all(problem.family.contains(move.end.mean + _ROOM * nudge))
    tolerance = jnp.maximum(jnp.where(roomy, looseness, 0), eps**0.5)
    settled = jnp.all(sizes <= tolerance * jnp.abs(controls))
    if traits_of(problem.family).location:  # Newton's step is exact, but for rounding.
        settled |= looseness > 0
    settled &= problem.convex | search.nearly_settled

    noise = problem.noise(move.shift + nudge)
    pivot = _pivot(problem, search, faces, change, shortfalls - measure(normals, nudge), noise)
    stays = ~jnp.any(pivot.leaving | pivot.entering)
    moves = ~(pivot.cancels | pivot.empty | (settled & stays))
    turns *= pivot.longest
    share, reached = _search_line(problem, guess, turns, speeds, moves)
    advanced = jnp.where(moves, controls + share * turns, controls)
    share = jnp.where(moves, share, 1)
    length, leaving = share * pivot.longest, pivot.leaving & (share == 1)
    guess = Guess(
        advanced,
        reached,
        jnp.where(pivot.cancels, pulls, pulls + length * (forces + imbalance)),
        jnp.where(leaving, 0, jnp.maximum(multipliers + length * pivot.change, 0)),
        (active | pivot.entering) & ~leaving,
    )
    # At a pole of the dual, as at a Poisson mean of 0, the controls run out of digits first.
    stuck = (share < 1) & jnp.all(jnp.abs(advanced - controls) <= _NOISE * eps * jnp.abs(controls))
    found = stays & (settled | stuck) & ~pivot.empty
    doubt = jnp.abs(jnp.sum(forces * nudge)) + jnp.sum(guess.multipliers * noise) / _NOISE
    work = jnp.abs(jnp.sum(guess.pulls * move.shift))
    doubt += jnp.where(found & (looseness == 0) & (doubt > _FIRST_ORDER * work), work, 0)
    running = ~(found | pivot.empty) & jnp.isfinite(doubt)
    running &= search.steps < _MOST_STEPS + _STEPS_A_ROW * len(normals)
    last = Projected(guess, faces, jnp.where(moves, 0, turns), nudge, doubt, found, pivot.empty)
    return _ActiveSetSearch(last, pivot.implied, nearly, running, search.steps + 1)


def _pivot(
    problem: Projection,
    search: _ActiveSetSearch,
    faces: Faces,
    change: Array,
    misses: Array,
    noise: Array,
) -> _Pivot:
    """Which row comes or goes, given Newton's change of the multipliers and what it would miss."""
    *_, multipliers, active = search.last.guess
    none, no = jnp.zeros_like(active), jnp.array(False)
    if active.size == 1:
        return _Pivot(change, jnp.ones_like(change[0]), none, none, none, no, no)
    # Rows that cancel trade their multipliers, and move nothing, until one of them is free.
    cancels = jnp.any(faces.circuit != 0)
    circuit = jnp.where(jnp.abs(faces.circuit) > epsilon(change) ** 0.5, faces.circuit, 0)
    conflict = jnp.sum(circuit * misses)
    circuit = jnp.where(conflict < 0, -circuit, circuit)
    empty = problem.is_refuted(jnp.maximum(jnp.where(cancels, circuit, change), 0))
    # If they agree, the newest was missed by rounding alone: the others imply it.
    agree = jnp.abs(conflict) <= jnp.sum(jnp.abs(circuit) * (noise + problem.blur))
    agree |= jnp.all(circuit >= 0)
    newest = (circuit != 0) & (multipliers == 0)
    # After a warm start all may have multipliers, and then those are traded until one has none.
    trade = jnp.where(jnp.any(circuit < 0), circuit, -circuit)
    trade = jnp.where(agree & jnp.any(newest), -newest.astype(change.dtype), trade)
    change = jnp.where(cancels, trade, change)
    limits = jnp.where(active & (change < 0), multipliers / -change, jnp.inf)
    longest = jnp.where(cancels, jnp.min(limits), jnp.minimum(jnp.min(limits), 1))
    leaving = limits <= longest
    implied = jnp.where(cancels & agree, search.implied | leaving, search.implied & ~leaving.any())
    misses = jnp.where(active | implied | leaving.any(), 0, misses - noise)
    entering = (jnp.arange(misses.size) == jnp.argmax(misses)) & (misses > 0)
    return _Pivot(change, longest, leaving, entering, implied, cancels, empty)


def _search_line(
    problem: Projection, guess: Guess, turns: Array, speeds: Array, wanted: Array
) -> tuple[Array, Move]:
    """The share of these turns of the controls that does not overshoot the dual's peak."""
    eps, shifts = epsilon(turns), guess.move.shift
    # In units of the longest turn, since the square of a light arm's would overflow.
    forces = problem.precisions * (turns * (1 / jnp.maximum(jnp.max(jnp.abs(turns)), tiny(turns))))
    promised = speeds * turns
    whole = jnp.sum(forces * promised)

    def probe(bracket: RootBracket[tuple[Array, Move, Array]]) -> tuple[Array, Array, Any]:
        low, high, _, (share, kept, _) = bracket
        move = problem.move(guess.controls + share * turns)
        made = move.shift - shifts
        made = jnp.where(
            jnp.abs(made - share * promised) <= _NOISE * eps * jnp.abs(shifts),
            share * promised,
            made,
        )
        covered = jnp.sum(forces * made)
        fits = covered <= _OVERSHOOT * whole
        low, high = jnp.where(fits, share, low), jnp.where(fits, high, share)
        kept = jax.tree.map(lambda new, old: jnp.where(fits, new, old), move, kept)
        following = jnp.where(low > 0, jnp.sqrt(low) * jnp.sqrt(high), high * high / 2)
        done = fits & ((share == 1) | (covered * _OVERSHOOT >= whole))
        return share, fits, (following, kept, ~done & (following > low) & (following < high))

    one = jnp.ones_like(whole)
    first = one, guess.move, wanted
    found = narrow(probe, jnp.zeros_like(one), one, first, is_open=lambda now: now.state[-1])
    return found.inside, found.state[1]
