"""Families, tasks and algorithms as a user would write them, with public names only."""

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy

import jaxbandit as jb
from jaxbandit import capabilities
from jaxbandit.algorithms import pick_largest
from jaxbandit.tasks import Closest, Pieces


class NegativeBinomial(jb.Family):
    """The failures before the r-th success."""

    r: float = jb.parameter(per_arm=True)

    lower = 0.0

    def natural(self, mean):
        return -jnp.log1p(self.r / mean)

    def from_natural(self, natural):
        return self.r / jnp.expm1(-natural)

    def unit_kl(self, x, y):
        return x * jnp.log(x / y) - (self.r + x) * jnp.log((self.r + x) / (self.r + y))


class CoinsAndCounts(jb.Family):
    """Bernoulli arms where `is_coin` is 1, and Poisson arms where it is 0."""

    is_coin: float = jb.parameter(per_arm=True)

    lower = 0.0
    convex_in_second_mean = True

    @property
    def upper(self):
        return jnp.where(self.is_coin > 0, 1.0, jnp.inf)

    def natural(self, mean):
        return jnp.log(mean) - jnp.log1p(-self.is_coin * mean)

    def from_natural(self, natural):
        return 1 / (jnp.exp(-natural) + self.is_coin)

    def unit_kl(self, x, y):
        left, right = 1 - self.is_coin * x, 1 - self.is_coin * y
        return xlogy(x, x / y) + xlogy(left, left / right) + (1 - self.is_coin) * (y - x)

    def sample_sum(self, key, mean, count):
        coins = jax.random.binomial(key, count, jnp.minimum(mean, 1)).astype(int)
        return jnp.where(self.is_coin > 0, coins, jax.random.poisson(key, count * mean))


@capabilities.errors_are_pieces.declare
class LinearBestArm(jb.Task):
    """The best of some Gaussian arms whose means are linear in their features."""

    features: float = jb.parameter(axes=("arm", "feature"))

    def answer(self, means, mask):
        return jnp.argmax(jnp.where(mask, means, -jnp.inf))

    def is_tied(self, means, mask):
        return jnp.sum(mask & (means == means[self.answer(means, mask)])) > 1

    def _covariance(self, weights, mask):
        """Of the least-squares estimates of the means."""
        precisions = jnp.where(mask, weights / self.family.variance, 0)
        design = self.features.T @ (precisions[:, None] * self.features)
        return self.features @ jnp.linalg.solve(design, self.features.T)

    def estimate_means(self, history, mask):
        return self._covariance(history.counts, mask) @ (history.sums / self.family.variance)

    def pieces(self, means, mask):
        arms = jnp.arange(means.size)
        return Pieces(jnp.tile(arms, (means.size, 1)), mask & (arms != self.answer(means, mask)))

    def closest(self, means, mask, arms, weights, setting):
        best = self.answer(means, mask)

        def shifts(rival, weights):
            covariance = self._covariance(weights, mask)
            towards = covariance[rival] - covariance[best]
            variance = towards[rival] - towards[best]
            return towards * (means[best] - means[rival]) / jnp.where(variance > 0, variance, 1)

        moves = jnp.where(mask, jax.vmap(shifts)(jnp.arange(means.size), weights), 0)
        return Closest(means + moves, moves**2 / (2 * self.family.variance))


@capabilities.errors_are_pieces.declare
class GoodEnough(jb.Task):
    """Any Gaussian arm within `epsilon` of the best. At fixed budget it errs if a bad arm leads."""

    epsilon: float = jb.parameter()

    def answer(self, means, mask):
        return jnp.argmax(jnp.where(mask, means, -jnp.inf))

    def is_correct(self, answer, means, mask):
        return means[answer] >= means[self.answer(means, mask)] - self.epsilon

    def is_tied(self, means, mask):
        return jnp.array(False)

    def pieces(self, means, mask):
        arms = jnp.arange(means.size)
        return Pieces(jnp.tile(arms, (means.size, 1)), mask & ~self.is_correct(arms, means, mask))

    def closest(self, means, mask, arms, weights, setting):
        def point(bad, weights):
            # Its level is the largest of its pooled means with the n highest arms.
            own = jnp.arange(means.size) == bad
            pools = mask & ((means >= means[:, None]) | own)
            pulls = pools * weights / self.family.variance
            level = jnp.max(pulls @ means / pulls.sum(axis=1))
            return jnp.where(mask & (own | (means > level)), level, means)

        points = jax.vmap(point)(jnp.arange(means.size), weights)
        return Closest(points, (points - means) ** 2 / (2 * self.family.variance))


class SharesByRank(jb.Algorithm):
    """Equal batches, each split by a row of the table: the leader's share first."""

    table: float = jb.parameter(axes=("batch", "rank"))

    def num_steps(self, problem):
        return len(self.table)

    def select(self, problem, state, history, step, random):
        ranks = jnp.argsort(jnp.argsort(-history.means))
        return (self.table[step, ranks] * (problem.budget // len(self.table))).astype(int)


class TopTwo(jb.Algorithm):
    """Pull the leader with the chance `beta`, and else its least separated rival."""

    beta: float = jb.parameter(default=0.5)

    def select(self, problem, state, history, step, random):
        means, counts = history.means, jnp.maximum(history.counts, 1)
        leader = pick_largest(history.ranking(), problem.mask, random.fold(0))
        scores = (means - means[leader]) / jnp.sqrt(1 / counts + 1 / counts[leader])
        rival = pick_largest(
            scores, problem.mask & (jnp.arange(means.size) != leader), random.fold(1)
        )
        unseen = problem.mask & (history.counts == 0)
        chosen = jnp.where(random.fold(2).uniform() <= self.beta, leader, rival)
        return jnp.where(unseen.any(), jnp.argmax(unseen), chosen)


class WorstArm(jb.BestArm):
    def answer(self, means, mask):
        return super().answer(-means, mask)
