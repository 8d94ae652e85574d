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
