"""`jaxbandit next`."""

import csv
import json

import pytest

from jaxbandit.cli import main

DAILY = """\
site,day,variant,successes,trials
open,1,control,41,2000
open,1,=new,49,2000
open,2,control,38,2100
open,2,=new,55,2050
clear,1,control,400,2000
clear,1,=new,490,2000
clear,2,control,380,2100
clear,2,=new,550,2050
lone,1,control,4,20
"""
BY_DAY = ("daily.csv", "--group", "site", "--arm", "variant", "--batch", "day", "--size", 1001)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "daily.csv").write_text(DAILY)
    return lambda *arguments: (main(["next", *map(str, arguments)]), *capsys.readouterr())


@pytest.mark.slow
def test_groups_by_batch_and_in_a_mirror(run, tmp_path):
    code, out, err = run(*BY_DAY, "--json")
    undecided, clear, lone = json.loads(out)
    assert code == 0 and "at least 2 arms" in err and "may drift" in " ".join(err.split())
    assert (clear["format"], clear["arms"]) == ("jaxbandit-next/1", ["control", "=new"])
    assert [each["stop"] for each in (undecided, clear, lone)] == [False, True, False]
    assert (clear["answer"], sum(clear["counts"]), lone["counts"]) == ("=new", 1001, None)
    odds = (400 * 1510 / 4000 + 380 * 1500 / 4150) / (490 * 1600 / 4000 + 550 * 1720 / 4150)
    assert clear["lifts"] == pytest.approx([odds, 1]) and clear["lift_kind"] == "odds ratio"
    assert clear["lift_lower"][0] < odds < clear["lift_upper"][0] < 1

    mirrored = json.loads(run(*BY_DAY, "--json", "--lower-is-better")[1])[1]
    assert mirrored["stop"] and mirrored["answer"] == "control"
    assert mirrored["estimates"] == pytest.approx(clear["estimates"])
    assert mirrored["lifts"] == pytest.approx([1, 1 / odds])
    assert mirrored["lift_lower"][1] == pytest.approx(1 / clear["lift_upper"][0])

    assert "1 of 3 groups may stop" in run(*BY_DAY, "--out", "next.csv")[1]
    rows = list(csv.DictReader((tmp_path / "next.csv").read_text().splitlines()))
    assert [row["arm"] for row in rows if row["in_answer"] == "True"] == ["'=new"] * 2


@pytest.mark.full
def test_estimated_variances_are_called_asymptotic_and_wait_for_samples(run, tmp_path):
    for visitors, stops in ((4, False), (100, True)):
        rows = [
            f"{arm},{base + k % 2}\n" for arm, base in (("a", 0), ("b", 9)) for k in range(visitors)
        ]
        (tmp_path / "log.csv").write_text("arm,spent\n" + "".join(rows))
        out = run(
            "log.csv", "--outcome", "spent", "--family", "gaussian", "--control", "a", "--size", 10
        )[1]
        assert "asymptotic" in out and ("You may stop" in out) == stops and "'b'" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0.5, 0.4, "--size", 10), "pass --trials, or --outcome"),
        (BY_DAY[:-2], "--size"),
        ((20, 20.4, "--trials", 4000, "--size", 10), "without the variance"),
        (("daily.csv", "more.csv", "--size", 10), "are two tables"),
        ((*BY_DAY, "--delta", 5), "0.05 for 5%"),
        ((*BY_DAY, "--remaining", 5), "cannot be under --size"),
        ((*BY_DAY, "--task", "positivity", "--threshold", 0.1), "next serves"),
    ],
)
def test_bad_input_gets_one_line(run, arguments, message):
    code, _, err = run(*arguments)
    assert code == 2 and message in err.splitlines()[-1]


@pytest.mark.full
def test_an_arm_that_has_yet_to_see_a_large_amount_is_not_taken_to_be_sure(run, tmp_path):
    old = [f"old,{60 * (k % 50 == 0)}\n" for k in range(5000)]
    new = [f"new,{5 * (k == 0)}\n" for k in range(100)]
    (tmp_path / "log.csv").write_text("day,arm,spent\n" + "".join(f"1,{row}" for row in old + new))
    assert (
        "Do not stop"
        in run("log.csv", "--outcome", "spent", "--family", "gaussian", "--size", 10)[1]
    )
