"""Solve many oracle cases in few compilations, by padding them into batches."""

import collections

import numpy as np

import jaxbandit as jb
from tests.helpers import task_of

PADDED_SIZES = (30, 1000)


def batches(cases):
    """Group cases that can share a compiled program."""
    groups = collections.defaultdict(list)
    for case in cases:
        size = next(size for size in PADDED_SIZES if len(case["means"]) <= size)
        task = case["task"]
        groups[case["family"]["name"], task["name"], task.get("m"), case["setting"], size].append(
            case
        )
    return groups


def pad(rows, size):
    return np.array([np.pad(row, (0, size - len(row)), constant_values=np.nan) for row in rows])


def stack(cases, size, dtype):
    """The batched task, means and mask of one group, with NaN in the padding."""
    family, task = dict(cases[0]["family"]), dict(cases[0]["task"])
    if "variance" in family:
        family["variance"] = pad([case["family"]["variance"] for case in cases], size)
    if "threshold" in task:
        task["threshold"] = np.array([[case["task"]["threshold"]] for case in cases])
    if "normal" in task:
        task["normal"] = pad([case["task"]["normal"] for case in cases], size)
        task["offset"] = np.array([case["task"]["offset"] for case in cases])
    means = pad([case["means"] for case in cases], size).astype(dtype)
    return task_of({"family": family, "task": task}), means, ~np.isnan(means)


def solve_all(cases, dtype, **options):
    """Yield each case with its result, as NumPy values cut back to the case's arms."""
    for (*_, setting, size), group in batches(cases).items():
        task, means, mask = stack(group, size, dtype)
        result = jb.oracle(task, means, setting=setting, mask=mask, **options)
        assert result.difficulty.dtype == result.weights.dtype == dtype
        fields = {name: np.asarray(value) for name, value in vars(result).items()}
        for index, case in enumerate(group):
            own = {name: value[index] for name, value in fields.items()}
            own["weights"] = own["weights"][: len(case["means"])]
            yield case, result.replace(**own)


def random_batch(seed, family_name, task_name, size, num_arms=8):
    """Awkward instances, exact in float32: tiny and widely spread gaps, ties, extreme means."""
    rng = np.random.default_rng(seed)
    shape, column = (size, num_arms + 1), (size, 1)
    width = 10 ** rng.uniform(-4, 1, column)
    offsets = rng.normal(size=shape) * width
    offsets *= np.where(rng.random(column) < 0.3, 10 ** rng.uniform(-3, 0, shape), 1)
    offsets[:, 2] = np.where(rng.random(size) < 0.2, offsets[:, 1], offsets[:, 2])
    position = np.clip(offsets, -14, 14) + rng.uniform(-10, 10, column) * rng.integers(
        2, size=column
    )
    to_mean = {"gaussian": lambda x: x, "bernoulli": lambda x: 1 / (1 + np.exp(-np.minimum(x, 15)))}
    points = single(to_mean.get(family_name, np.exp)(position))
    means, threshold = points[:, :-1], points[:, -1:]
    mask = np.arange(num_arms) < rng.integers(4, num_arms + 1, column)

    family, task = {"name": family_name}, {"name": task_name}
    if family_name == "gaussian":
        family["variance"] = single(
            10 ** (rng.uniform(-1, 1, means.shape) * rng.choice([0, 1, 3], column))
        )
    if task_name == "top_m":
        task["m"] = 3
    elif task_name in ("thresholding", "positivity"):
        task["threshold"] = threshold
    elif task_name == "half_space":
        task["normal"] = single(rng.normal(size=means.shape)) * (rng.random(means.shape) > 0.1)
        task["offset"] = single((task["normal"] * mask * np.roll(points, 1, 1)[:, :-1]).sum(axis=1))
    return task_of({"family": family, "task": task}), means, mask


def single(values):
    return values.astype(np.float32).astype(float)
