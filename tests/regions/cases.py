"""The reference cases of tasks with regions, tasks as users write them, and a slow solver."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize, special

import jaxbandit as jb
from jaxbandit._src.tasks.by_name import REGION_TASKS, STRUCTURES, TASKS
from jaxbandit._src.tasks.task import regions_of
from jaxbandit.families import FAMILIES
from tests.helpers import reference

CASES = reference("regions")["cases"]
DIVERGENCES = {
    "gaussian": lambda x, y: (x - y) ** 2 / 2,
    "bernoulli": lambda x, y: special.rel_entr(x, y) + special.rel_entr(1 - x, 1 - y),
    "poisson": special.kl_div,
    "exponential": lambda x, y: x / y - 1 - np.log(x / y),
}


class Mine(jb.Task):
    """Best arm, from its inequalities."""

    def answer(self, means, mask):
        return jnp.argmax(jnp.where(mask, means, -jnp.inf))

    def wrong_regions(self, means, mask):
        best, arms = self.answer(means, mask), jnp.eye(len(means))
        return jb.Regions((arms - arms[best])[:, None], jnp.zeros((len(means), 1)), mask)


def task_of(case):
    family, task = FAMILIES[case["family"]["name"]](), dict(case["task"])
    first, _, rest = (name := task.pop("name")).partition("_")
    if first not in STRUCTURES:
        return REGION_TASKS[name](family, **task)
    step = [task.pop("step")] if "step" in task else []
    return STRUCTURES[first](TASKS[rest](family, **task), *step)


class ByRegions(jb.Task):
    """Another task, of which the library sees only the answer and the regions."""

    inner: jb.Task

    def answer(self, means, mask):
        return self.inner.answer(means, mask)

    def wrong_regions(self, means, mask):
        return self.inner.wrong_regions(means, mask)


def least_cost(task, means, weights, setting):
    """The cheapest of a task's regions, by SciPy on each as it is stated."""
    found = task.wrong_regions(jnp.asarray(means), jnp.ones(len(means), bool))
    normals = np.asarray(found.normals).reshape(*found.normals.shape[:2], -1)
    offsets, flat = np.broadcast_to(found.offsets, normals.shape[:2]), np.ravel(means)
    shares = np.repeat(weights, flat.size // len(means))

    def cost(x):
        pair = (x, flat) if setting == "fixed_budget" else (flat, x)
        return 1e3 * shares @ DIVERGENCES[task.family.name](*pair)

    bounds = [(task.family.lower + 1e-9, task.family.upper - 1e-9)] * flat.size
    costs, stated = [], True if found.exists is None else found.exists
    for index in np.flatnonzero(stated & np.any(normals, axis=(1, 2))):
        rows = np.any(normals[index], axis=1)
        region = optimize.LinearConstraint(normals[index, rows], offsets[index, rows])
        options = {"constraints": region, "bounds": bounds, "tol": 1e-13, "method": "SLSQP"}
        # From the means SLSQP may never reach the region, so it then starts inside it.
        inside = optimize.linprog(0 * flat, -region.A, -region.lb, bounds=bounds).x
        for start in [] if inside is None else [flat, inside]:
            best = optimize.minimize(cost, start, **options, options={"maxiter": 500})
            if np.all(region.A @ best.x >= region.lb - 1e-8):
                costs.append(best.fun / 1e3)
                break
    return min(costs)


class Given(jb.Task):
    """Regions that are data. Their `answer` means nothing."""

    normals: np.ndarray = jb.parameter(axes=("region", "row", "arm"))
    offsets: np.ndarray = jb.parameter(axes=("region", "row"))

    def answer(self, means, mask):
        return jnp.array(0)

    def wrong_regions(self, means, mask):
        return jb.Regions(self.normals, self.offsets)


class Padded(Given):
    """Along an axis named "arm", a masked arm would be given a real one's normals."""

    normals: np.ndarray = jb.parameter(axes=("region", "row", "column"))


class PaddedMetrics(Given):
    has_metrics = True
    normals: np.ndarray = jb.parameter(axes=("region", "row", "column", "entry"))


def solve_padded(task, means, **options):
    """`oracle` on a task's regions as data, padded so that all tasks share two programs."""
    kind, shape = (PaddedMetrics, (24, 3, 5, 3)) if task.has_metrics else (Padded, (35, 13, 10))
    batch, own = np.split(means.shape, [means.ndim - len(shape[2:])])
    flat = means.reshape(-1, *own)

    def stated(means):
        normals, offsets, exists = regions_of(task, means, jnp.ones(len(means), bool))
        return (normals * exists[:, None, None]), offsets * exists[:, None]

    def padded(array, shape, fill):
        widths = [(0, 0), *((0, n - m) for n, m in zip(shape, array.shape[1:], strict=True))]
        return np.pad(array, widths, constant_values=fill).reshape(*batch, *shape)

    normals, offsets = jax.device_get(jax.jit(jax.vmap(stated))(flat))
    normals = padded(normals.reshape(*offsets.shape, *own), shape, 0)
    given = kind(task.family, normals, padded(offsets, shape[:2], 0))
    mask = np.arange(shape[2]) < own[0]
    result = jb.oracle(given, padded(flat, shape[2:], 0.5), mask=mask, fused=False, **options)
    return result.replace(weights=result.weights[..., : own[0]])


def random_regions(family, size, seed=0):
    """`Given` tasks and their means: few or many regions, sparse or dense, some with equalities."""
    rng, shape = np.random.default_rng(seed), (size, 4, 4, 5)
    means, inside = rng.uniform(0.05, 0.95, (size, 5)), rng.uniform(0.05, 0.95, (size, 4, 1, 5))
    whole = rng.random((size, 1, 1, 1)) < 0.5
    normals = np.where(whole, rng.choice([-1.0, 1.0], shape), rng.normal(size=shape))
    density = rng.choice([0, 0.2, 0.9], (size, 1, 1, 1))
    normals *= (rng.random(shape) < density) | (rng.integers(5, size=(size, 4, 4, 1)) == range(5))
    normals *= np.arange(4)[:, None, None] <= rng.integers(4, size=(size, 1, 1, 1))
    normals *= np.arange(4)[:, None] <= rng.integers(4, size=(size, 4, 1, 1))
    level = rng.random((size, 4, 1)) < 0.2
    normals[:, :, 1] = np.where(level, -normals[:, :, 0], normals[:, :, 1])
    room = rng.exponential(0.03, shape[:3]) * ~(level & (np.arange(4) < 2)) * normals.any(axis=-1)
    offsets = np.sum(normals * inside, axis=-1) - room
    apart = np.any(
        np.sum(normals * means[:, None, None], axis=-1) < offsets, axis=-1, keepdims=True
    )
    return Given(family, normals * apart[..., None], offsets * apart), means
