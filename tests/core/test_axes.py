"""Parameters with named axes, and copies with a field changed."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.core.axes import batch_shape, flatten_parameters
from jaxbandit._src.core.pytree import Node
from jaxbandit.algorithms import LikelihoodRatio


class Tables(Node):
    features: float = jb.parameter(axes=("arm", "feature"))
    targets: float = jb.parameter(axes=("target", "feature"))
    pairs: float = jb.parameter(axes=("arm", "arm"))


def tables(features=(3, 2), targets=(5, 2), pairs=(3, 3)):
    return Tables(
        *(np.arange(np.prod(shape)).reshape(shape) for shape in (features, targets, pairs))
    )


def test_only_leading_axes_are_a_batch():
    assert batch_shape(tables(), np.zeros(3)) == ()
    assert batch_shape(tables(features=(4, 1, 3, 2), targets=(7, 5, 2)), np.zeros(3)) == (4, 7)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"features": (2, 3)}, r"features has shape \(2, 3\).*\(arm = 3, feature\)"),
        ({"features": (3,)}, r"features has shape \(3,\)"),
        ({"targets": (5, 4)}, r"targets has shape.*feature = 2"),
        ({"pairs": (2, 3, 3)}, r"pairs has shape"),
    ],
)
def test_a_wrong_shape_names_the_axes(shapes, message):
    with pytest.raises(ValueError, match=message):
        batch_shape(tables(**shapes), np.zeros((6, 3)))


def test_masked_arms_get_copies_along_every_axis_of_arms():
    node, arms = tables(), [1, 1, 2]
    flat = flatten_parameters(node, (), jnp.array([[False, True, True]]), 3)
    np.testing.assert_array_equal(flat.features[0], node.features[arms])
    np.testing.assert_array_equal(flat.pairs[0], node.pairs[arms][:, arms])
    np.testing.assert_array_equal(flat.targets[0], node.targets)


@pytest.mark.parametrize("kind", [jb.TrackAndStop, LikelihoodRatio])
def test_a_new_delta_takes_effect(kind):
    assert kind(0.1).replace(delta=1e-6).log_delta == pytest.approx(np.log(1e-6))
    assert kind(log_delta=-3.0).replace(delta=1e-6).log_delta == pytest.approx(np.log(1e-6))
    changed = kind(0.1).replace(log_delta=-9.0)
    assert (changed.delta, changed.log_delta) == (None, -9)
    assert kind(0.1).replace(threshold=max).log_delta == pytest.approx(np.log(0.1))


def test_a_copy_is_what_the_constructor_would_make():
    class Derived(jb.Uniform):
        share: float = jb.parameter()
        rest: float = jb.parameter(default=None)

        def __post_init__(self):
            vars(self)["rest"] = 1 - self.share

    assert Derived(0.5).replace(share=0.25).rest == 0.75
    assert jb.SuccessiveRejects().replace(schedule="h1") == jb.SuccessiveRejects("h1")
    assert jb.Static([0.5, 0.5]).replace(weights=[0.25, 0.75]).weights.shape == (2,)
    with pytest.raises(ValueError, match="m must be a positive integer"):
        jb.TopM(jb.Gaussian(), 2).replace(m=0)
