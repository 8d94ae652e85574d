"""Slow versions of the algorithms on Bernoulli arms: one pull at a time, means as fractions."""

import math
import random
from fractions import Fraction

from scipy.optimize import brentq


class Bandit:
    def __init__(self, means, seed):
        self.means, self.random = means, random.Random(seed)
        self.arms = list(range(len(means)))
        self.counts, self.sums = [0] * len(means), [0] * len(means)

    def pull(self, arm):
        reward = int(self.random.random() < self.means[arm])
        self.counts[arm] += 1
        self.sums[arm] += reward
        return reward

    def pull_each(self):
        for arm in self.arms:
            self.pull(arm)

    def mean(self, arm):
        return Fraction(self.sums[arm], self.counts[arm])

    def ranked(self, score, arms=None):
        """Largest first, with ties in a random order."""
        arms = self.arms if arms is None else arms
        return sorted(self.random.sample(arms, len(arms)), key=score, reverse=True)

    def best(self, score, arms=None):
        return self.ranked(score, arms)[0]


def logbar(size):
    return Fraction(1, 2) + sum(Fraction(1, i) for i in range(2, size + 1))


def static(bandit, budget, weights):
    counts = [math.floor(weight * budget) for weight in weights]
    for arm in bandit.ranked(lambda k: weights[k] * budget % 1)[: budget - sum(counts)]:
        counts[arm] += 1
    for arm, count in enumerate(counts):
        for _ in range(count):
            bandit.pull(arm)
    return bandit.best(bandit.mean)


def successive_rejects(bandit, budget):
    alive, size = list(bandit.arms), len(bandit.arms)
    while len(alive) > 1:
        total = math.ceil((budget - size) / (len(alive) * logbar(size)))
        for arm in alive:
            while bandit.counts[arm] < total:
                bandit.pull(arm)
        alive = bandit.ranked(bandit.mean, alive)[:-1]
    return alive[0]


def sequential_halving(bandit, budget):
    alive, rounds = bandit.arms, math.ceil(math.log2(len(bandit.arms)))
    while len(alive) > 1:
        pulls = budget // (len(alive) * rounds)
        fresh = {arm: sum(bandit.pull(arm) for _ in range(pulls)) for arm in alive}
        alive = bandit.ranked(fresh.get, alive)[: math.ceil(len(alive) / 2)]
    return alive[0]


def upper_bounds(bandit, budget, width):
    bandit.pull_each()
    for t in range(len(bandit.arms), budget):
        bounds = [
            s / n + math.sqrt(width(t) / n) for s, n in zip(bandit.sums, bandit.counts, strict=True)
        ]
        bandit.pull(bandit.best(bounds.__getitem__))
    return bandit.best(bandit.mean)


def epsilon_greedy(bandit, budget, epsilon, decay):
    bandit.pull_each()
    for t in range(len(bandit.arms) + 1, budget + 1):
        explores = bandit.random.random() < epsilon / t**decay
        bandit.pull(bandit.random.choice(bandit.arms) if explores else bandit.best(bandit.mean))
    return bandit.best(bandit.mean)


def apt(bandit, budget, threshold, epsilon):
    def index(arm):
        return -bandit.counts[arm] * (abs(bandit.mean(arm) - threshold) + epsilon) ** 2

    bandit.pull_each()
    indices = [index(arm) for arm in bandit.arms]
    for _ in range(len(bandit.arms), budget):
        bandit.pull(arm := bandit.best(indices.__getitem__))
        indices[arm] = index(arm)
    means = map(bandit.mean, bandit.arms)
    return [bandit.random.random() < 0.5 if m == threshold else m > threshold for m in means]


def continuous_rejects(bandit, budget, aggressive):
    alive, counts = list(bandit.arms), bandit.counts
    for t in range(1, budget + 1):
        bandit.pull(bandit.best(lambda k: -counts[k], alive))
        if len(alive) <= 2 or t < len(counts):
            continue
        *others, worst = bandit.ranked(bandit.mean, alive)
        dropped = [counts[k] for k in bandit.arms if k not in alive]
        means = [bandit.mean(k) for k in others]
        lead = (sum(means) / len(means) if aggressive else min(means)) - bandit.mean(worst)
        beta = logbar(len(alive)) * (t - sum(dropped)) / (budget - sum(dropped))
        if counts[worst] > max(dropped, default=0) and lead > 1 / math.sqrt(beta) - 1:
            alive = others
    return bandit.best(bandit.mean, alive)


def kl(x, y):
    return sum(p * math.log(p / q) for p, q in ((x, y), (1 - x, 1 - y)) if p > 0)


def pair_cost(first, second, first_weight, second_weight):
    middle = (first_weight * first + second_weight * second) / (first_weight + second_weight)
    return first_weight * kl(first, middle) + second_weight * kl(second, middle)


def confidence_weights(means):
    """Garivier and Kaufmann's two nested root searches."""
    means = [min(max(mean, 1e-6), 1 - 1e-6) for mean in means]
    top = max(means)
    if means.count(top) > 1:
        return [1 / len(means)] * len(means)
    others = [mean for mean in means if mean < top]

    def ratio(mean, level):
        return math.exp(brentq(lambda z: pair_cost(top, mean, 1, math.exp(z)) - level, -25, 25))

    def balance(level):
        middles = [(top + (r := ratio(mean, level)) * mean) / (1 + r) for mean in others]
        return sum(kl(top, x) / kl(mean, x) for mean, x in zip(others, middles, strict=True)) - 1

    ceiling = kl(top, max(others))
    level = brentq(balance, 1e-3 * ceiling, 0.9 * ceiling)
    ratios = [1 if mean == top else ratio(mean, level) for mean in means]
    return [each / sum(ratios) for each in ratios]


def track_and_stop(bandit, budget, delta, weights_of):
    counts, size = bandit.counts, len(bandit.arms)
    bandit.pull_each()
    for t in range(size, budget):
        means = tuple(s / n for s, n in zip(bandit.sums, counts, strict=True))
        top = means.index(max(means))
        costs = [pair_cost(means[top], means[k], counts[top], counts[k]) for k in bandit.arms]
        if min(costs[:top] + costs[top + 1 :]) > math.log((1 + math.log(t)) / delta):
            break
        if min(counts) < math.sqrt(t) - size / 2:
            bandit.pull(bandit.best(lambda k: -counts[k]))
        else:
            lags = [t * weight - n for weight, n in zip(weights_of(means), counts, strict=True)]
            bandit.pull(bandit.best(lags.__getitem__))
    return bandit.best(bandit.mean)
