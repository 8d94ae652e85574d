"""Exact errors of index rules on Bernoulli arms, by a recursion over their pulls and successes."""

import functools
import math

import numpy as np

import jaxbandit as jb


def case_of(name, exploration=None):
    """A rule's task, the rule, and its index written anew: the largest is pulled."""
    if name == "ucb_e":
        task, algorithm = jb.BestArm(jb.Bernoulli()), jb.UCBE(exploration)
        return task, algorithm, lambda n, s: s / n + np.sqrt(exploration / n)
    task = jb.Thresholding(jb.Bernoulli(), 0.5)
    if name == "apt":
        return task, jb.APT(), lambda n, s: -((2 * s - n) ** 2) / n
    return task, jb.LeastSum(), lambda n, s: -np.abs(2.0 * s - n)


def exact_log_error(name, means, budget, exploration=None):
    """Each arm is first pulled once, and every tie is broken at random."""
    index, means = case_of(name, exploration)[2], np.asarray(means)
    # For each way to share out the pulls so far, the chances of the arms' successes.
    chances = {(0,) * means.size: np.ones((1,) * means.size)}
    for _ in range(budget):
        later = {}
        for pulls, chance in chances.items():
            scores = [index(n, s) if n else np.inf for n, s in _by_arm(pulls)]
            for arm, flow in enumerate(_to_the_largest(chance, scores)):
                more = tuple(n + (k == arm) for k, n in enumerate(pulls))
                if more not in later:
                    later[more] = np.zeros([n + 1 for n in more])
                later[more].swapaxes(0, arm)[:-1] += (1 - means[arm]) * flow.swapaxes(0, arm)
                later[more].swapaxes(0, arm)[1:] += means[arm] * flow.swapaxes(0, arm)
        chances = {pulls: chance for pulls, chance in later.items() if chance.any()}

    def wrong(pulls):
        if name == "ucb_e":
            return 1 - _to_the_largest(1.0, [s / n for n, s in _by_arm(pulls)])[means.argmax()]
        sides = zip(_by_arm(pulls), means, strict=True)
        return 1 - math.prod((1 + np.sign((2 * s - n) * (m - 0.5))) / 2 for (n, s), m in sides)

    return math.log(sum(np.sum(chance * wrong(pulls)) for pulls, chance in chances.items()))


def _by_arm(pulls):
    """Each arm's pulls, and its possible successes along its own axis."""
    return zip(pulls, np.ix_(*(np.arange(n + 1) for n in pulls)), strict=True)


def _to_the_largest(chance, scores):
    top = functools.reduce(np.maximum, scores)
    largest = [score >= top for score in scores]
    share = chance / sum(np.uint8(each) for each in largest)
    return [share * each for each in largest]
