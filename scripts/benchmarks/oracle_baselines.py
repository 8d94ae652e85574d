"""The fixed-budget oracle for Bernoulli best arm, written without JAX."""

import math

import numba
import numpy as np
from scipy import optimize, special

TOLERANCE = 1e-9
MAX_STEPS = 100


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def numba_oracle(means):
    """jaxbandit's Newton method with its start, stopping rule and bracket, one instance at a time.

    Each instance stops on its own, and an arm costs one expm1 and one log1p a step.
    Returns the difficulties, the weights and the bracket's two ends.
    """
    size, num_arms = means.shape
    difficulty, lower, upper = np.empty(size), np.empty(size), np.empty(size)
    weights = np.empty((size, num_arms))
    chunk = 1024
    for first in numba.prange((size + chunk - 1) // chunk):
        work = np.empty((7, num_arms - 1))
        natural_gaps, limits, slopes, ratios = work[0], work[1], work[2], work[3]
        costs, reaches, skews = work[4], work[5], work[6]
        for row in range(first * chunk, min((first + 1) * chunk, size)):
            best = np.argmax(means[row])
            top = means[row, best]
            for j in range(num_arms - 1):
                mean = means[row, j + (j >= best)]
                gap = top - mean
                successes, failures = math.log1p(gap / mean), math.log1p(gap / (1 - top))
                natural_gaps[j] = successes + failures
                limits[j] = (1 - mean) * failures - mean * successes
                slopes[j] = top * successes - (1 - top) * failures
                skews[j] = limits[j] / slopes[j]
            least_limit, root = limits.min(), 0.0
            for j in range(num_arms - 1):
                root += skews[j] * (least_limit / limits[j]) ** 2
            for j in range(num_arms - 1):
                closeness = least_limit / limits[j]
                ratios[j] = skews[j] * closeness / (math.sqrt(root) + 1 - closeness)

            for _ in range(MAX_STEPS):
                balance = dual_mass = leverage = weighted = 0.0
                mass, least_cost = 1.0, 1e300
                for j in range(num_arms - 1):
                    share = 1 / (1 + ratios[j])
                    step = -ratios[j] * share * natural_gaps[j]
                    change = math.expm1(step)
                    shift = top * (1 - top) * change / (1 + top * change)
                    point = top + shift
                    a = step * point - math.log1p(top * change)
                    inverse = 1 / (a + shift * natural_gaps[j] + slopes[j])
                    costs[j] = a + ratios[j] / inverse
                    reaches[j] = costs[j] * inverse
                    bend = natural_gaps[j] ** 2 * point * (1 - point) * share**3
                    own_leverage = bend * inverse * reaches[j] ** 2
                    balance += a * inverse
                    dual_mass += inverse
                    mass += ratios[j]
                    leverage += own_leverage
                    weighted += own_leverage * costs[j]
                    least_cost = min(least_cost, costs[j])
                if max(balance, 1) * mass / (dual_mass * least_cost) - 1 <= TOLERANCE:
                    break
                inverse_level = (leverage - 2 * (math.sqrt(balance) - balance)) / weighted
                for j in range(num_arms - 1):
                    change = reaches[j] / ratios[j] * (1 - costs[j] * inverse_level)
                    factor = min(1 + abs(change), 16.0)
                    ratios[j] *= factor if change > 0 else 1 / factor

            difficulty[row] = dual_mass / (1 + (balance - 1) / mass)
            lower[row], upper[row] = dual_mass / max(balance, 1), mass / least_cost
            weights[row, best] = 1 / mass
            for j in range(num_arms - 1):
                weights[row, j + (j >= best)] = ratios[j] / mass
    return difficulty, weights, lower, upper


def scipy_oracle(means):
    """Garivier and Kaufmann's nested root search with Brent's method, for one instance."""
    means = sorted(means.tolist(), reverse=True)
    top, rivals = means[0], means[1:]
    logits = [math.log(mean / (1 - mean)) for mean in means]

    def kl(x, y):
        return x * math.log(x / y) + (1 - x) * math.log((1 - x) / (1 - y))

    def divergences(j, ratio):
        point = 1 / (1 + math.exp(-(logits[0] + ratio * logits[j + 1]) / (1 + ratio)))
        return kl(point, top), kl(point, rivals[j])

    def ratio_at(j, level):
        def excess(share):
            a, b = divergences(j, share / (1 - share))
            return a + share / (1 - share) * b - level

        share = optimize.brentq(excess, 0, 0.999, xtol=1e-300, rtol=1e-11, disp=False)
        return share / (1 - share)

    def balance(level):
        pairs = (divergences(j, ratio_at(j, level)) for j in range(len(rivals)))
        return sum(a / b for a, b in pairs) - 1

    limit = kl(rivals[0], top)
    level = optimize.brentq(balance, limit / 100, limit * 0.95, xtol=1e-300, rtol=1e-10)
    return (1 + sum(ratio_at(j, level) for j in range(len(rivals)))) / level


def cvxpy_oracle(num_arms):
    """Compile the problem once with parameters, and return a function that solves one instance.

    Two arms of weights u and v cost -(u + v) log of a sum of two geometric means, so the cost is
    at least t exactly if two exponential-cone variables sum to at most u + v.
    """
    import cvxpy

    weights = cvxpy.Variable(num_arms, nonneg=True)
    rate = cvxpy.Variable()
    logs = cvxpy.Parameter((2, num_arms))
    parts = cvxpy.Variable((2, num_arms - 1))
    totals = weights[0] + weights[1:]
    constraints = [cvxpy.sum(weights) == 1, cvxpy.sum(parts, axis=0) <= totals]
    for outcome in range(2):
        exponents = weights[0] * logs[outcome, 0] + cvxpy.multiply(weights[1:], logs[outcome, 1:])
        constraints.append(cvxpy.ExpCone(exponents + rate, totals, parts[outcome]))
    problem = cvxpy.Problem(cvxpy.Maximize(rate), constraints)

    def solve(means):
        ranked = np.sort(means)[::-1]
        logs.value = np.stack([np.log(ranked), special.log1p(-ranked)])
        problem.solve(solver="CLARABEL")
        return 1 / rate.value

    return solve
