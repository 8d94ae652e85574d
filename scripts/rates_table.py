"""The bracket on the best possible difficulty ratio, for Gaussian best arm with equal variances.

Run `python -m scripts.rates_table` from the repository's root. It prints the table of
docs/rare-errors.md.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxbandit as jb
from jaxbandit._src.bounds.certificates import load_certificate
from jaxbandit.algorithms import Algorithm, SequentialHalving, SuccessiveRejects, Uniform
from jaxbandit.bounds import verify_certificate
from jaxbandit.rates import design_schedule, gaussian_worst_ratio

SIZES = (3, 4, 5, 10, 30)
_STEPS = 3000


class RejectsWithRecall(SuccessiveRejects):
    """Pull as Successive Rejects does, but recommend the best empirical mean of all the arms."""

    recommend = Algorithm.recommend


def recall_events(schedule):
    """Events that cover every error of `RejectsWithRecall`, as five arrays, an entry an event.

    The best arm leaves when s arms are left and the winner when t are; 1 stands for never. All the
    arms still there at either time are then at or above the best arm's last mean. So, beside the
    best arm's share of the budget, an event has two groups of rivals, each a number and a share.
    """
    num_arms = len(schedule) + 1
    shares = jnp.concatenate([schedule, schedule[-1:], schedule[-1:]])[::-1]
    s, t = (index + 1 for index in np.nonzero(~np.eye(num_arms, dtype=bool)))
    first, second = np.where(t < s, t, s - 1), np.where(t < s, s - 1 - t, t - s)
    return shares[s], first, shares[np.minimum(s, t)], second, shares[np.maximum(s, t)]


def recall_ratios(schedule, points):
    """Each event's ratio to the oracle on a grid of instances, `(events, points)`.

    By the convexity argument of `gaussian_worst_ratio`, the worst instance has equal gaps within
    each group. That leaves one number: how the lift to the common level is split between the two.
    """
    own, first, first_share, second, second_share = (x[:, None] for x in recall_events(schedule))
    split = jnp.where(first == 0, 0, jnp.where(second == 0, 1, jnp.linspace(0, 1, points)))
    groups = ((first, first_share, split), (second, second_share, 1 - split))
    # The best arm lies 1 above the level, and each rival of a group `lift` below it.
    lifts = [part * own / (np.maximum(count, 1) * share) for count, share, part in groups]
    cost = (own + own * split * lifts[0] + own * (1 - split) * lifts[1]) / 2
    squares = [
        jnp.where(n > 0, (1 + x) ** 2, 1e30) for n, x in zip((first, second), lifts, strict=True)
    ]

    def difficulty(u):
        """The oracle's is the least of these, where the best arm has the weight 2 / (u H)."""
        return 2 * (1 / u + first / (squares[0] - u) + second / (squares[1] - u))

    def halve(_, ends):
        middle = (ends[0] + ends[1]) / 2
        rising = jax.jvp(difficulty, (middle,), (jnp.ones_like(middle),))[1] > 0
        return jnp.where(rising, ends[0], middle), jnp.where(rising, middle, ends[1])

    top = jax.lax.stop_gradient(jnp.minimum(*squares))
    best = jax.lax.fori_loop(0, 24, halve, (0 * top, top))[0]
    return 1 / (cost * difficulty(jax.lax.stop_gradient(best)))


def design_recall(num_arms):
    """A schedule for `RejectsWithRecall`, and the largest of its events' ratios on a fine grid."""
    survivors = jnp.arange(num_arms, 1, -1)
    optimizer = optax.adam(optax.exponential_decay(0.03, _STEPS, 3e-3))

    def schedule_of(logits):
        return jnp.cumsum(jax.nn.softmax(logits) / survivors)

    def soft_worst(logits, temperature):
        ratios = recall_ratios(schedule_of(logits), 33)
        return temperature * jax.nn.logsumexp(jnp.log(ratios) / temperature)

    def step(carry, temperature):
        updates, state = optimizer.update(jax.grad(soft_worst)(carry[0], temperature), carry[1])
        return (carry[0] + updates, state), None

    start = jnp.log(np.diff(SuccessiveRejects("minimax").shares(num_arms), prepend=0) * survivors)
    temperatures = jnp.geomspace(1e-2, 2e-5, _STEPS)
    logits = jax.lax.scan(step, (start, optimizer.init(start)), temperatures)[0][0]
    return schedule_of(logits), float(recall_ratios(schedule_of(logits), 2001).max())


def row(num_arms):
    """Lower bounds are rounded down and upper bounds up, so that each stays true."""
    lower = verify_certificate(load_certificate(f"gaussian-best-arm-{num_arms}"))
    designed = design_schedule(jax.random.key(0), jb.BestArm(jb.Gaussian()), num_arms)
    named = SuccessiveRejects("minimax")
    if not np.allclose(designed.schedule, named.shares(num_arms), rtol=1e-3):
        raise AssertionError(f"the designed schedule for {num_arms} arms is not the named one")
    others = (named, SuccessiveRejects(), SequentialHalving(), Uniform())
    uppers = [design_recall(num_arms)[1], *(gaussian_worst_ratio(x, num_arms) for x in others)]
    cells = [math.floor(lower * 1e4), *(math.ceil(upper * 1e4 - 1e-9) for upper in uppers)]
    return f"| {num_arms} | " + " | ".join(f"{cell / 1e4:.4f}" for cell in cells) + " |"


def main():
    jax.config.update("jax_enable_x64", True)
    print('| K | Lower bound | With recall | "minimax" | "original" | Halving | Uniform |')
    print("|---" * 7 + "|")
    print("| | *proved* | *searched* |" + " *proved* |" * 4)
    for num_arms in SIZES:
        print(row(num_arms), flush=True)


if __name__ == "__main__":
    main()
