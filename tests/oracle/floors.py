"""Awkward floors and costs for the instances of `random_batch`."""

import numpy as np

from tests.oracle.cases import single


def random_floors(seed, mask):
    """Equal, uneven, tiny or 0, and summing to anything up to 1. They are exact in float32."""
    rng = np.random.default_rng(seed)
    column = (len(mask), 1)
    shares = 10 ** (rng.uniform(-1, 0, mask.shape) * rng.choice([0, 1, 3, 12], column)) * mask
    total = rng.choice([1, 1, 0, 0, 0, 0], column) - 10 ** rng.uniform(-9, 0, column)
    total = np.where(total > 0, total, rng.uniform(0, 1, column))
    floors = shares / shares.sum(axis=1, keepdims=True)
    some = rng.random(mask.shape) > rng.choice([0, 0, 0.3, 0.8], column)
    gathered = floors * some / np.maximum((floors * some).sum(axis=1, keepdims=True), 1e-300)
    floors = np.where(rng.random(column) < 0.5, gathered, floors * some) * total
    return single(floors * (1 - 2.0**-23))


def random_costs(seed, mask):
    rng = np.random.default_rng(seed)
    return single(10 ** (rng.uniform(-1, 1, mask.shape) * rng.choice([0, 1, 4], (len(mask), 1))))
