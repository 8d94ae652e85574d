"""The worst ratios that the black-box search finds for RankShares, as rows of a table."""

import jax

import jaxbandit as jb
from jaxbandit.bounds import load_certificate


def main():
    jax.config.update("jax_enable_x64", True)
    key, task = jax.random.key(0), jb.BestArm(jb.Gaussian())
    print("| K | Certified lower bound | Pull by pull | In 100 batches |")
    for size in (3, 4, 5, 10):
        bound = load_certificate(f"gaussian-best-arm-{size}")["bound"]
        print(f"| {size} | {int(bound * 1e4) / 1e4:.4f} |", end="", flush=True)
        for batches in (None, 100):
            if batches is None and size > 5:  # Its work grows as K^3.
                print(" |", end="")
                continue
            worst = jb.find_worst_case(key, task, jb.RankShares(num_batches=batches), size)
            remark = "" if worst.settled else ", not settled"
            print(f" {worst.ratio:.4f} ({worst.ratio / bound - 1:+.1%}{remark}) |", end="")
        print(flush=True)
