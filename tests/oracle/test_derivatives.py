"""Implicit derivatives against central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb

MEANS = [0.62, 0.31, 0.55, 0.2]
VARIANCES = [1.0, 2.0, 0.5, 1.5]
NORMAL = [1.0, -0.7, 0.4, 1.3]
CONFIDENCE = {"setting": "fixed_confidence"}
GRADIENT = {"solver": jb.ProjectedGradient(tolerance=1e-13)}


def fixed(task):
    return lambda _: task


def problem(name, make_task, parameters=(), *, means=MEANS, full=False, **options):
    """A task made from `parameters`, which are differentiated along with the means."""

    def solve(x):
        extra = dict(options)
        if "min_weight" in extra:
            extra["min_weight"] = extra["min_weight"] + x[-1]
        return jb.oracle(make_task(x[4:]), x[:4], **extra)

    point = np.array([*means, *parameters, *([0.0] if "min_weight" in options else [])])
    return pytest.param(solve, point, id=name, marks=pytest.mark.full if full else ())


PROBLEMS = [
    problem("best_arm", lambda p: jb.BestArm(jb.Gaussian(p)), VARIANCES),
    problem("best_arm-bernoulli", fixed(jb.BestArm(jb.Bernoulli())), full=True),
    problem("best_arm-poisson", fixed(jb.BestArm(jb.Poisson())), full=True, **CONFIDENCE),
    problem("best_arm-exponential", fixed(jb.BestArm(jb.Exponential())), full=True),
    problem("best_arm-gradient", fixed(jb.BestArm(jb.Poisson())), full=True, **GRADIENT),
    problem("best_arm-floor", fixed(jb.BestArm(jb.Bernoulli())), min_weight=0.1, full=True),
    problem("top_m", lambda p: jb.TopM(jb.Gaussian(p[:4]), 2), VARIANCES),
    problem("top_m-bernoulli", fixed(jb.TopM(jb.Bernoulli(), 2)), full=True, **CONFIDENCE),
    problem("thresholding", lambda p: jb.Thresholding(jb.Poisson(), p[0]), [0.5], min_weight=0.05),
    problem(
        "thresholding-gradient",
        lambda p: jb.Thresholding(jb.Exponential(), p[0]),
        [0.5],
        full=True,
        **GRADIENT,
    ),
    problem("positivity-above", lambda p: jb.Positivity(jb.Bernoulli(), p[0]), [0.1], full=True),
    problem("positivity-below", lambda p: jb.Positivity(jb.Bernoulli(), p[0]), [0.4]),
    problem(
        "positivity-gradient",
        lambda p: jb.Positivity(jb.Poisson(), p[0]),
        [0.4],
        full=True,
        **GRADIENT,
    ),
    problem(
        "positivity-floor",
        lambda p: jb.Positivity(jb.Poisson(), p[0]),
        [0.4],
        min_weight=0.05,
        full=True,
    ),
    problem(
        "half_space", lambda p: jb.HalfSpace(jb.Poisson(), p[:4], p[4]), [*NORMAL, 0.6], full=True
    ),
    problem(
        "half_space-gaussian",
        lambda p: jb.HalfSpace(jb.Gaussian(p[5:]), p[:4], p[4]),
        [*NORMAL, 0.6, *VARIANCES],
    ),
    problem(
        "half_space-arm_at_the_end",
        lambda p: jb.HalfSpace(jb.Bernoulli(), p[:4], p[4]),
        [*NORMAL, 0.05],
        means=[0.62, 0.31, 0.55, 0.01],
        full=True,
    ),
    problem(
        "half_space-exponential",
        lambda p: jb.HalfSpace(jb.Exponential(), p[:4], p[4]),
        [*NORMAL, 1.0],
        full=True,
        **CONFIDENCE,
    ),
]


def differences(function, point, step=1e-5):
    """Central differences with the O(step^2) term removed; the direction is the last axis."""

    def central(h):
        columns = [function(point + h * e) - function(point - h * e) for e in np.eye(point.size)]
        return np.stack(columns, axis=-1) / (2 * h)

    return (4 * central(step) - central(2 * step)) / 3


def assert_close(derivative, expected, tolerance):
    np.testing.assert_allclose(
        derivative, expected, atol=tolerance * max(np.abs(expected).max(), 1)
    )


@pytest.mark.slow
@pytest.mark.parametrize(("solve", "point"), PROBLEMS)
def test_gradient_hessian_and_jacobian(solve, point):
    @jax.jit
    def everything(x):
        def first_order(x):
            (value, result), gradient = jax.value_and_grad(
                lambda x: ((result := solve(x)).difficulty, result), has_aux=True
            )(x)
            values = jnp.concatenate([value[None], result.weights, gradient])
            return values, (values, result.converged)

        return jax.jacfwd(first_order, has_aux=True)(x)

    jacobian, (values, converged) = everything(point)
    assert converged
    expected = differences(lambda x: np.asarray(everything(x)[1][0]), point)
    assert_close(values[5:], expected[0], 1e-7)  # the gradient, in reverse mode
    assert_close(jacobian[0], expected[0], 1e-7)  # the gradient, in forward mode
    assert_close(jacobian[1:5], expected[1:5], 1e-5)  # the weights' Jacobian
    assert_close(jacobian[5:], expected[5:], 1e-5)  # the Hessian


@pytest.mark.full
@pytest.mark.parametrize(("solve", "point"), PROBLEMS)
def test_weights_are_right_to_second_order_in_reverse_mode(solve, point):
    slope = jax.value_and_grad(lambda x: solve(x).weights @ jnp.arange(4.0) ** 2)

    @jax.jit
    def everything(x):
        def first_order(x):
            values = jnp.append(*slope(x))
            return values, values

        return jax.jacrev(first_order, has_aux=True)(x)

    jacobian, values = everything(point)
    expected = differences(lambda x: np.asarray(everything(x)[1]), point)
    assert_close(values[1:], expected[0], 1e-5)
    assert_close(jacobian[1:], expected[1:], 1e-4)


@pytest.mark.full
def test_two_gaussians_have_the_closed_form_derivatives_to_third_order():
    def difficulty(gap):
        return jb.oracle(jb.BestArm(jb.Gaussian()), jnp.stack([gap, 0.0])).difficulty

    third = jax.jit(jax.grad(jax.grad(jax.grad(difficulty))))
    assert third(0.5) == pytest.approx(-8 * 24 / 0.5**5, rel=1e-10)


@pytest.mark.full
def test_float32_derivatives_match_float64():
    def outputs(means):
        result = jb.oracle(jb.BestArm(jb.Bernoulli()), means)
        return jnp.log(jnp.append(result.weights, result.difficulty))

    means = np.array([0.5, 0.499, 0.3, 0.001, 0.45], np.float32)
    expected = differences(lambda x: np.asarray(outputs(x)), means.astype(float), step=1e-6)
    with jax.enable_x64(False):
        jacobian = jax.jit(jax.jacrev(outputs))(means)
    assert jacobian.dtype == np.float32
    assert_close(jacobian, expected, 2e-5)
