"""The options for a good arm, a control, linear arms, costs and floors, in every command."""

import json

import numpy as np
import pytest
from scipy import stats

from jaxbandit._src.cli.algorithm_names import parse_algorithms
from jaxbandit.cli import main
from jaxbandit.sweeps import load_sweep

TABLE = """\
test,arm,mean,x,y,price,least
b,old,0,0,1,4,0
b,new,1,1,0,1,0
a,new,1,1,0,1,0.5
a,old,0,0,1,1,0.6
c,first,1,1,0,1,0
c,second,0,0,1,1,0
c,third,0.7,0.5,0.5,1,0
"""


@pytest.fixture
def run(capsys, tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)

    def run(line):
        code = main(
            line.replace("TABLE", "@/t.csv --group test").replace("@", str(tmp_path)).split()
        )
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in line and code < 2 else err

    return run


def test_a_control_with_costs_and_floors_from_a_table(run):
    b, a, c = run("oracle TABLE --control old --cost price --floor least --budget 600 --json")
    # Two arms of the costs 4 and 1 share the spending as 2 : 1.
    assert (b["task"], b["control"]) == ("beats_control", "old")
    assert b["difficulty"] == pytest.approx(2 * (2 + 1) ** 2)
    assert b["gain"] == pytest.approx(8 * 2.5 / 18)
    assert b["counts"] == [100, 200]
    assert "they sum to 1.1" in a["problem"] and "no arm 'old'" in c["problem"]


@pytest.mark.full
def test_features_from_columns(run):
    b, _, c = run("oracle TABLE --features x,y --json")
    assert b["difficulty"] == pytest.approx(8) and "Pass --fit" in c["problem"]
    fitted = run("oracle TABLE --features x,y --fit --json")[2]
    np.testing.assert_allclose(fitted["means"], np.array([1, 0, 0.5]) + 0.2 / 3)
    assert fitted["difficulty"] == pytest.approx(8)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("oracle 1 0 --task good_arm", "needs --epsilon"),
        ("oracle 1 0 --epsilon -1", "at least 0"),
        ("oracle 1 0 --epsilon 1 --control 0", "--control applies to --task beats_control"),
        ("oracle TABLE --control older", "'older' is not one of the arms"),
        ("search 3 --control 3", "from 0 to 2"),
        ("oracle TABLE --cost mean", "a cost must be positive"),
        ("oracle TABLE --floor price", "from 0 to 1"),
        ("oracle TABLE --cost price --budget 4", "cannot give a sample"),
        ("oracle TABLE --features x,z", "'z'"),
        ("oracle TABLE --features x,y --control old", "--features applies to"),
        ("oracle 0.5 0.4 --features 1;2 --family bernoulli", "needs --family gaussian"),
        ("oracle 1 0 --features 1,0;1", "2 rows of one length"),
        ("oracle 1 0 --fit", "--fit applies to --features"),
        ("simulate 1 0 --budget 9 --algorithm lucb:0.1:thompson", "not one of proved, heuristic"),
        ("sweep --random 4 --arms 2 --features 1;2 --out @/s", "outside the span"),
        ("sweep --random 4 --arms 2 --job bound --cost 1 --out @/s", "apply to --job oracle"),
    ],
)
def test_bad_options_are_named(run, line, message):
    assert message in run(line)


def test_the_words_after_delta():
    texts = ["top-two:0.1:Thompson:0.4:heuristic,lucb:1e-3", "track_and_stop:0.2:proved"]
    top, lucb, track = (choice.algorithm for choice in parse_algorithms(texts))
    assert (top.delta, top.leader, top.beta, top.threshold) == (0.1, "thompson", 0.4, "heuristic")
    assert (lucb.delta, lucb.threshold, track.threshold) == (1e-3, "proved", "proved")


@pytest.mark.slow
def test_a_sweep_keeps_each_groups_control_and_costs(run, tmp_path):
    run("sweep TABLE --control old --cost price --out @/s")
    np.testing.assert_allclose(load_sweep(tmp_path / "s")["difficulty"], [18, 8, np.nan])
    assert "costs is" in run("sweep TABLE --control old --cost 2 --out @/s")


@pytest.mark.full
def test_plans(run):
    plan = run("plan TABLE --control old --cost price --json")[0]["oracle"]
    # With n and 2 n samples, the difference of the two means has the variance 1.5 / n.
    assert plan["counts"] == np.ceil(1.5 * stats.norm.isf(0.05) ** 2 * np.array([1, 2])).tolist()
    assert plan["cost"] == np.dot(plan["counts"], [4, 1])
    assert run("plan 1 0.9 --epsilon 0.2 --json")[0]["oracle"]["budget"] == 2
    linear = run("plan 1 0 0.5 --features 1,0;0,1;0.5,0.5 --json")[0]["oracle"]
    assert linear["limit"] == pytest.approx(8 * np.log(20))


@pytest.mark.full
def test_simulate_runs_every_new_algorithm(run, tmp_path):
    options = "--budget 3000 --runs 200 --method plain --json"
    stopping = "top_two:0.1,lucb:0.1,track_and_stop:0.1:proved"
    records = run(f"simulate 1 0.9 0 --epsilon 0.5 --algorithm {stopping} {options} --plot @/p.svg")
    assert all(r["capped"] == 0 and 100 < r["mean_pulls"] < 1500 for r in records)
    assert len(records) == 3 and (tmp_path / "p.svg").stat().st_size
    rows = "1,0;0,1;0.5,0.5"
    (record,) = run(f"simulate 1 0 0.5 --features {rows} --algorithm linear_elimination {options}")
    assert record["mean_pulls"] == 3000 and record["interval"][1] < 0.02
