"""No bound and no worst case rests on an instance that the task's `is_valid` rules out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import bounds

KEY = jax.random.key(0)


class Unimodal(jb.BestArm):
    """The means rise strictly to a peak of at least `least`, and then fall strictly."""

    least: float = jb.parameter(default=-1e30)

    def is_valid(self, means, mask):
        steps = jnp.diff(means)
        rising = jnp.arange(steps.size) < jnp.argmax(means)
        return jnp.all(jnp.where(rising, steps > 0, steps < 0)) & (means.max() >= self.least)


TASK, EMPTY = Unimodal(jb.Gaussian()), Unimodal(jb.Gaussian(), 5.0)


def is_unimodal(means):
    signs = np.sign(np.diff(means))
    return np.all(abs(signs) == 1) and np.all(np.diff(signs) <= 0)


def test_given_alternatives_must_be_valid():
    means, alternatives = [1.0, 0.0, -1.0], [[[1.0, 3.0, -1.0]], [[1.0, 0.0, 3.0]]]
    found = bounds.one_arm_bound(TASK, means, alternatives, difficulty="h1")
    assert found[0] == pytest.approx(1 / ((1 / 4 + 1 / 16) * 9 / 2)) and np.isnan(found[1])


@pytest.mark.slow
def test_the_search_keeps_to_valid_instances_or_gives_no_bound():
    options = {"mean_range": (-1, 1), "num_rounds": 4}
    found = jb.find_hard_instance(KEY, TASK, 4, **options)
    assert all(map(is_unimodal, [found.means, *found.alternatives]))
    # Two arms alone, with the others far below, give a bound that tends to 1.
    assert bounds.verify_certificate(found.certificate()) >= found.bound > 0.99
    nothing = jb.find_hard_instance(KEY, EMPTY, 4, **options)
    assert np.isnan(nothing.bound) and nothing.status == jb.Status.INVALID_INPUT
    with pytest.raises(jb.SolveError, match="is_valid"):
        nothing.check()


@pytest.mark.full
@pytest.mark.parametrize("options", [{}, {"method": "black_box", "budget": 100, "num_starts": 4}])
def test_a_worst_case_is_valid_or_nan(options):
    found, nothing = (
        jb.find_worst_case(KEY, task, jb.Uniform(), 4, num_steps=20, **options)
        for task in (TASK, EMPTY)
    )
    assert is_unimodal(found.means) and 1.5 < found.ratio <= 2 * (1 + 1e-6)  # At most K / 2.
    assert np.isnan(nothing.ratio) and np.isnan(nothing.means).all()
