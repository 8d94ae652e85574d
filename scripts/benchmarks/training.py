"""`train` with its default options from equal shares, and ten times the search on what it gives."""

import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb

TASK = jb.BestArm(jb.Gaussian())


def standard(means):
    return (means - means.mean()) / jnp.sqrt(means.var() + 1e-12)


class Cubic(jb.Batched):
    weights: Any

    def batch_sizes(self):
        return jnp.full(3, 1 / 3)

    def shares(self, batch, spent, means):
        z = standard(means)
        return jax.nn.softmax(self.weights[batch] @ jnp.stack([z, z**2, z**3]))


class Network(jb.Batched):
    """One hidden layer that scores each arm, and batch sizes that are learnt."""

    weights: Any

    def batch_sizes(self):
        return jax.nn.softmax(self.weights["sizes"])

    def shares(self, batch, spent, means):
        inputs = jnp.stack([standard(means), 3 * spent, jnp.full_like(means, batch)], axis=1)
        hidden = jnp.tanh(inputs @ self.weights["in"] + self.weights["bias"])
        return jax.nn.softmax(hidden @ self.weights["out"])


def main():
    first = np.random.default_rng(0).normal(size=(3, 16))
    network = Network(
        {"in": first, "bias": np.zeros(16), "out": np.zeros(16), "sizes": np.zeros(3)}
    )
    cubic = Cubic(np.zeros((3, 3)))
    for rule, num_arms in ((cubic, 3), (network, 3)):
        wall, cpu = time.perf_counter(), time.process_time()
        trained = jb.train(jax.random.key(0), TASK, rule, num_arms, progress=False)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        again = max(
            jb.find_worst_case(key, TASK, trained.algorithm, num_arms, progress=False).ratio
            for key in jax.random.split(jax.random.key(1), 10)
        )
        print(
            f"{type(rule).__name__}, {num_arms} arms: from {trained.history[0]:.4f} to "
            f"{trained.ratio:.4f} ({trained.history[-1]:.4f} in training), and {again:.4f} by ten "
            f"searches; {wall:.0f} s, {cpu:.0f} s of CPU",
            flush=True,
        )
