"""`design_split` for a target error, on any number of experiments."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxbandit._src.cli.batches import Batch, narrow_batches, stacked
from jaxbandit._src.cli.experiments import Experiment
from jaxbandit._src.core.progress import progress_bar
from jaxbandit._src.design.splits.split import judge_counts
from jaxbandit.rates import SplitDesign, design_split
from jaxbandit.tasks import GoodArm, Task


class Order(NamedTuple):
    """One design to make. Floors that sum to 1 fix the split. `epsilon` relaxes a best arm."""

    experiment: Experiment
    floors: np.ndarray
    epsilon: float = 0.0


def design_all(
    orders: Sequence[Order], target: float, seed: int, *, piloted: bool, rows: int
) -> list[SplitDesign]:
    """One design an order, in NumPy. Calls with the same `rows` share their compiled programs."""
    designs: dict[int, SplitDesign] = {}
    with progress_bar("Designing", len(orders)) as advance:
        for batch in narrow_batches([order.experiment for order in orders], rows):
            own, mask = [orders[position] for position in batch.positions], batch.mask
            task, means, pilots = _question(batch, own, piloted=piloted)
            result = design_split(
                jax.random.key(seed),
                task,
                means,
                log_delta=target,
                pilot_counts=pilots,
                mask=mask,
                costs=batch.costs,
                floors=stacked([order.floors for order in own], mask),
            )
            fields = {name: np.asarray(values) for name, values in vars(result).items()}
            for row, position in enumerate(batch.positions):
                designs[position] = SplitDesign(
                    **{
                        name: values[row, mask[row]] if values.ndim == 2 else values[row]
                        for name, values in fields.items()
                    }
                )
            advance(len(own))
    return [designs[position] for position in range(len(orders))]


def enlarge_all(
    orders: Sequence[Order], designs: Sequence[SplitDesign], budgets: Sequence[Any], seed: int
) -> list[SplitDesign]:
    """Designs after a pilot, scaled up to at least these budgets and judged at their new counts."""
    enlarged: dict[int, SplitDesign] = {}
    for batch in narrow_batches([order.experiment for order in orders], len(orders)):
        own = [orders[position] for position in batch.positions]
        task, means, pilots = _question(batch, own, piloted=True)
        counts = [
            np.ceil(designs[at].counts * budgets[at] / designs[at].budget) for at in batch.positions
        ]
        given = jax.random.key(seed), task, means, stacked(counts, batch.mask)
        errors, noises = map(np.asarray, judge_counts(*given, pilot_counts=pilots, mask=batch.mask))
        for row, at in enumerate(batch.positions):
            costs = orders[at].experiment.costs
            enlarged[at] = designs[at].replace(
                counts=counts[row].astype(designs[at].counts.dtype),
                budget=np.sum(counts[row] if costs is None else counts[row] * costs),
                log_error=errors[row],
                relative_error=noises[row],
            )
    return [enlarged[position] for position in range(len(orders))]


def _question(
    batch: Batch, own: Sequence[Order], *, piloted: bool
) -> tuple[Task, np.ndarray, np.ndarray | None]:
    """The task, the means and the pilot's counts of a batch of these orders."""
    task, mask = batch.task, batch.mask
    if own[0].experiment.question.task == "best_arm":
        epsilons = [order.epsilon for order in own]
        task = GoodArm(task.family, np.pad(epsilons, (0, len(mask) - len(own))))
    if not piloted:
        return task, batch.means, None
    means = stacked([_raw_means(order.experiment) for order in own], mask)
    return task, means, stacked([order.experiment.trials for order in own], mask)


def _raw_means(experiment: Experiment) -> np.ndarray:
    assert experiment.sums is not None and experiment.trials is not None
    return experiment.sums / np.maximum(experiment.trials, 1)
