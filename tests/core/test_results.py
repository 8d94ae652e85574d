"""How results print, and their pandas tables."""

import dataclasses
from decimal import Decimal

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit.allocation import Alternatives, OracleResult
from jaxbandit.bounds import RatioBound
from jaxbandit.results import Result
from jaxbandit.simulation import Runs

TASK = jb.Thresholding(jb.Gaussian(), 0.0)


def made_up(*shape, num_arms=3):
    difficulty = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    weights = difficulty[..., None] * np.arange(num_arms)
    zeros = np.zeros(shape, np.int32)
    return OracleResult(difficulty, weights, difficulty, difficulty, zeros + 7, zeros)


def printed(result):
    lines = repr(result).splitlines()[1:]
    return dict(line.split(maxsplit=1) for line in lines if line[2] != " ")


def test_one_result_prints_a_line_a_field():
    # H = 2 / 1^2 + 2 / 2^2, and the weights are proportional to those terms.
    result = jb.oracle(TASK, [1.0, -2.0])
    assert repr(result).splitlines()[:3] == [
        "OracleResult",
        "  difficulty  2.5",
        "  weights     [0.8 0.2]",
    ]
    assert printed(result)["status"] == "converged"
    assert str(result) == repr(result)
    assert result.to_pandas().loc[0, "weights_1"] == pytest.approx(0.2)


def test_printed_brackets_still_hold():
    for value in 10.0 ** np.random.default_rng(0).uniform(-300, 300, 200):
        shown = printed(made_up().replace(lower=value, upper=value))
        assert Decimal(shown["lower"]) <= Decimal(value) <= Decimal(shown["upper"])
        assert float(shown["upper"]) / float(shown["lower"]) < 1 + 1.1e-5


def test_a_large_batch_is_summarised():
    result = made_up(1000, 100)
    result.status[0, :2], result.difficulty[0, :3] = jb.Status.TIED, (np.inf, np.inf, np.nan)
    shown = printed(result)
    assert shown["status"] == "shape (1000, 100): 99,998 converged, 2 tied"
    assert shown["difficulty"] == "shape (1000, 100): 4 to inf, 1 NaN"
    assert len(repr(result).splitlines()) == 7


@pytest.mark.parametrize("shape", [(), (0,), (2,), (2, 5), (31,)])
def test_lines_fit_a_terminal_and_rows_match_instances(shape):
    result = made_up(*shape, num_arms=29)
    assert max(map(len, repr(result).splitlines())) <= 88
    table = result.to_pandas()
    assert table.shape == (np.prod(shape), 29 + 5)
    np.testing.assert_array_equal(table["weights_28"], result.weights[..., 28].ravel())


def test_results_print_whatever_their_leaves_are():
    seen = []

    def solve(means):
        seen.append(repr(result := jb.oracle(TASK, means)))
        return result

    means = jnp.array([1.0, -2.0])
    shapes = jax.eval_shape(jax.jit(solve), means)
    assert "float64[2]" in seen[0]
    assert "(2,)" in printed(shapes)["weights"]
    assert printed(jax.tree.map(np.shape, made_up(4)))["weights"] == "(4, 3)"
    slopes = jax.grad(lambda result: result.difficulty * 3, allow_int=True)(made_up())
    assert printed(slopes)["difficulty"] == "3"
    assert printed(made_up().replace(status=np.int32(99)))["status"] == "99"


def test_batch_axes_become_the_index():
    result = made_up(2, 3)
    result.status[1, 2] = jb.Status.STEP_LIMIT
    row = result.to_pandas().loc[1, 2]
    assert (row["difficulty"], row["weights_2"], row["status"]) == (6, 12, "step_limit")


def test_runs_have_a_row_each():
    counts = np.arange(2 * 40 * 3).reshape(2, 40, 3)
    flags, status = counts[..., 0] % 2 == 0, np.array([0, 2])
    runs = Runs(flags, counts, counts[..., 0], counts[..., 1] / 2, flags, flags, status)
    table = runs.to_pandas()
    assert len(table) == 80
    assert table.loc[(1, 5), "counts_2"] == counts[1, 5, 2]
    assert list(table["status"]) == ["converged"] * 40 + ["tied"] * 40
    assert printed(runs)["correct"] == "shape (2, 40): 40 of 80 true"


def test_alternatives_have_a_row_each():
    table = Alternatives(np.eye(2, 3), np.array([1.0, np.inf]), np.array([True, False])).to_pandas()
    assert table[["means_1", "costs"]].to_numpy().tolist() == [[0, 1], [1, np.inf]]


def test_a_bound_shows_its_task_and_leaves_it_out_of_the_table():
    pair, square = np.array([0.5, 0.5]), np.array([[1.0, 2.0], [3.0, 4.0]])
    bound = RatioBound(np.float64(1.9999999), pair, pair, square, pair, None, 0, TASK, "h1")
    shown, table = printed(bound), bound.to_pandas()
    assert shown["bound"] == "1.99999"
    assert shown["task"] == "Thresholding(family=Gaussian(variance=1), threshold=0)"
    assert table.loc[0, ["alternatives_1_0", "difficulty"]].tolist() == [3, "h1"]
    assert not [name for name in table if name.startswith(("task", "allocations"))]


@pytest.mark.parametrize("kind", Result.__subclasses__(), ids=lambda kind: kind.__name__)
def test_every_kind_of_result_prints_and_converts(kind):
    fields = dataclasses.fields(kind)
    result = kind(*("x" if field.metadata.get("static") else np.zeros(40, int) for field in fields))
    assert set(printed(result)) == set(result.to_pandas()) == {field.name for field in fields}
    assert len(result.to_pandas()) == 40
