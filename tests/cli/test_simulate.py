"""`jaxbandit simulate`."""

import csv
import json
import math

import pytest
from scipy import stats

from jaxbandit._src.cli.algorithm_names import parse_algorithms
from jaxbandit._src.cli.output import probability
from jaxbandit.cli import main

PILOT = "test,arm,mean\n=a,x,0\n=a,y,-0.5\ntie,x,1\ntie,y,1\ntie,z,0\nalone,x,1\n"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pilot.csv").write_text(PILOT)

    def run(line):
        return main(["simulate", *line.split()]), *capsys.readouterr()

    return run


@pytest.mark.slow
def test_several_algorithms_and_budgets(command):
    line = "0 -0.5 --budget 16 4000 --algorithm uniform,oracle --method plain --json"
    code, out, _ = command(line)
    records = json.loads(out, parse_constant=pytest.fail)
    assert code == 0
    assert [(r["algorithm"], r["budget"]) for r in records] == [
        (name, budget) for name in ("uniform", "oracle") for budget in (16, 4000)
    ]
    for counted, unseen in (records[:2], records[2:]):
        low, high = counted["interval"]
        assert low < counted["error"] < high
        assert counted["error"] == pytest.approx(stats.norm.sf(1), abs=0.015)
        assert counted["difficulty_ratio"] == pytest.approx(16 / 32 / -math.log(counted["error"]))
        assert counted["mean_counts"] == [8, 8]
        assert not unseen["reliable"]
        assert unseen["upper_bound"] and not (counted["upper_bound"] or counted["confirmed"])
    assert command(line)[1] == out != command(line + " --seed 1")[1]


def test_no_error_seen_is_shown_as_a_bound(command):
    out = command("0 -0.5 --budget 4000 --algorithm uniform --method plain")[1]
    assert "< 0.00037 *" in out and "Raise --runs" in out


@pytest.mark.full
def test_a_table_with_groups_that_have_no_answer(command, tmp_path):
    code, out, err = command("pilot.csv --group test --budget 16 --algorithm oracle --out out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert code == 0
    assert [row["status"] for row in rows] == ["converged", "tied", "invalid_input"]
    assert float(rows[0]["error_lower"]) < float(rows[0]["error"]) < float(rows[0]["error_upper"])
    assert rows[1]["error"] == "" and "tied" in out and "share the mean 1" in err
    assert command("1 1 --budget 16 --algorithm uniform")[0] == 1


def test_values_after_a_colon():
    typed = ["static:0.2,0.8,Successive-Rejects:H1", "apt:0.1", "track_and_stop:1e-100"]
    static, rejects, apt, stopping = (choice.algorithm for choice in parse_algorithms(typed))
    assert (static.weights.tolist(), rejects.schedule, apt.epsilon) == ([0.2, 0.8], "h1", 0.1)
    assert stopping.log_delta == pytest.approx(-100 * math.log(10))


@pytest.mark.parametrize(
    ("mantissa", "power", "text"),
    [(2.5, -3, "0.0025"), (2.5, -400, "2.5e-400"), (9.9999, -401, "1e-400")],
)
def test_probabilities_print_below_the_least_float(mantissa, power, text):
    assert probability(math.log(mantissa) + power * math.log(10), 3) == text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0", "--budget"),
        ("1 0 --budget 1", "at least 2"),
        ("1 0 --budget 2.5", "whole numbers"),
        ("1 0 --budget 1e10", "2,000,000,000"),
        ("1 0 --budget 9 --runs 1e12", "--runs must be"),
        ("1 0 --budget 9 --runs 50 --method adaptive", "at least 10,000"),
        ("1 0 --budget 9 --algorithm best", "is not one of"),
        ("1 0 --budget 9 --algorithm ucb_e", "ucb_e:EXPLORATION"),
        ("1 0 --budget 9 --algorithm uniform:2", "takes no value"),
        ("1 0 --budget 9 --algorithm apt", "not BestArm"),
        ("1 0 --budget 9 --algorithm static:0.5,0.6", "sum to 1.1"),
        ("pilot.csv --budget 9 --out pilot.csv", "overwrite the input"),
    ],
)
def test_bad_input_gets_one_line(command, line, message):
    code, out, err = command(line)
    assert (code, out) == (2, "")
    assert message in err and err.count("\n") == 1
