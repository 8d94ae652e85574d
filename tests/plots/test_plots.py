"""The figures: what they draw, against closed forms, and the option --plot."""

import dataclasses
import io
import json
import math
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxbandit as jb
from jaxbandit import plots
from jaxbandit._src.cli.output import save_plot
from jaxbandit._src.plots import style
from jaxbandit.bounds import RatioBound, certificate_names, load_certificate
from jaxbandit.cli import main
from jaxbandit.rates import ErrorEstimate
from jaxbandit.simulation import Runs
from tests.helpers import ROOT

GAUSSIAN = jb.BestArm(jb.Gaussian())
# With two equal gaps of 1, H = 2 (1 + sqrt 2)^2 and the weights are as sqrt 2 : 1 : 1.
MEANS, DIFFICULTY = np.array([1.0, 0.0, 0.0]), 2 * (1 + math.sqrt(2)) ** 2
AWKWARD = [r"$\nonsense$", "_hidden", r"5\$ or $6", "bell\a"]


@pytest.fixture
def ax():
    """Axes that must end up drawable, with Matplotlib's settings unchanged."""
    before = dict(dict.items(matplotlib.rcParams))
    ax = Figure().subplots()
    yield ax
    ax.figure.draw_without_rendering()
    assert dict(dict.items(matplotlib.rcParams)) == before


def line(ax, label):
    (found,) = (line for line in ax.lines if line.get_label().startswith(label))
    return found.get_xydata().T


def as_drawn(figure):
    """An SVG in which each plain text is one element."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    return svg.getvalue().replace("\N{ZERO WIDTH SPACE}", "")


def estimate(log_probability, interval, *, reliable=True, relative_error=0.1):
    return ErrorEstimate(*(0 for _ in dataclasses.fields(ErrorEstimate))).replace(
        log_probability=log_probability,
        interval=np.array(interval),
        reliable=reliable,
        relative_error=relative_error,
    )


def test_matplotlib_is_loaded_only_to_draw():
    check = "import sys, jaxbandit.plots; sys.exit(bool({'matplotlib', 'pandas'} & {*sys.modules}))"
    subprocess.run([sys.executable, "-c", check], check=True, cwd=ROOT)


def test_without_axes_a_new_figure_is_made():
    from matplotlib import pyplot

    first, second = plots.plot_allocation([1, 1]), plots.plot_allocation([1, 1])
    assert first.figure is not second.figure
    pyplot.close("all")


def test_bars_are_shares_and_the_lightest_arms_are_summed(ax):
    assert plots.plot_allocation([1, 10, 2, 7], labels="abcd", max_arms=3, ax=ax) is ax
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([0.5, 0.35, 0.15])
    assert [tick.get_text() for tick in ax.get_yticklabels()] == ["b", "d", "2 others"]
    assert line(ax, "uniform")[0, 0] == 0.25


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plots.plot_allocation(np.ones(4), labels=AWKWARD, ax=ax),
        lambda ax: plots.plot_allocation(dict.fromkeys(AWKWARD, (1, 2)), ax=ax),
        lambda ax: plots.plot_regret([1, 2], dict.fromkeys(AWKWARD, (1, 2)), ax=ax),
        lambda ax: [plots.plot_error([1, 2], [-1, -2], label=name, ax=ax) for name in AWKWARD],
    ],
)
def test_labels_are_drawn_as_typed(draw, ax):
    draw(ax)
    svg = as_drawn(ax.figure)
    for label in (*AWKWARD[:3], r"bell\x07"):
        assert f">{label}</text>" in svg
    assert ax.get_xlabel() and ax.get_ylabel()


def test_the_simplex_marks_the_optimum_and_colours_by_the_ratio(ax):
    plots.plot_simplex(GAUSSIAN, MEANS, ax=ax)
    top = math.sqrt(3) / 2
    np.testing.assert_allclose(line(ax, "oracle")[:, 0], [0.5, top * (math.sqrt(2) - 1)])
    assert line(ax, f"uniform: {12 / DIFFICULTY:.3g}")[:, 0] == pytest.approx([0.5, top / 3])
    (bands,) = ax.collections
    for weights in ([0.45, 0.3, 0.25], [0.7, 0.15, 0.15], [0.2, 0.7, 0.1], [0.05, 0.4, 0.55]):
        ratio = 2 * (1 / weights[0] + 1 / min(weights[1:])) / DIFFICULTY
        point = (weights[0] / 2 + weights[2], top * weights[0])
        # Each band is a ring, and the innermost that surrounds the point is its own.
        inside = [path.contains_point(point) for path in bands.get_paths()]
        assert inside.index(True) == np.searchsorted(bands.levels, ratio) - 1


def test_the_bracket_encloses_the_difficulty_and_closes(ax):
    plots.plot_bracket(GAUSSIAN, MEANS, solver=jb.ProjectedGradient(tolerance=1e-6), ax=ax)
    (steps, upper), (_, lower) = line(ax, "upper"), line(ax, "lower")
    assert list(steps) == list(range(1, len(steps) + 1))
    assert upper[0] == pytest.approx(12 / DIFFICULTY - 1)  # It starts from uniform weights.
    assert np.all(np.diff(upper) <= 0) and np.all(np.diff(lower) >= 0)
    assert lower[-1] <= 0 <= upper[-1] <= lower[-1] + 1e-6 < upper[-2] - lower[-2] + lower[-1]


def test_errors_below_the_least_float_are_drawn_with_their_limit(ax):
    ten = math.log(10)
    errors = [estimate(-900 * ten, [-901 * ten, -899 * ten]), estimate(-ten, [-2 * ten, 0])]
    plots.plot_error([2000, 10], errors, difficulty=1 / ten, label="mine", ax=ax)
    np.testing.assert_allclose(line(ax, "mine"), [[10, 2000], [-1, -900]])
    np.testing.assert_allclose(ax.collections[0].get_segments()[1], [[2000, -901], [2000, -899]])
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[0, 0], [2000, -2000]])
    assert "$10^{-1000}$" in [tick.get_text() for tick in ax.get_yticklabels()]


def test_doubtful_estimates_stay_off_the_line(ax):
    errors = [
        estimate(-1.0, [-1.1, -0.9]),
        estimate(-5.0, [-7.0, -4.0], reliable=False),
        estimate(-6.0, [-np.inf, -6.0], reliable=False, relative_error=np.inf),
        estimate(np.nan, [np.nan, np.nan], reliable=False, relative_error=np.nan),
    ]
    for name in "ab":
        plots.plot_error([1, 2, 3, 4], errors, label=name, ax=ax)
    drawn = [list(line.get_xdata()) for line in ax.lines if len(line.get_xdata())]
    assert drawn == [[1], [2], [3]] * 2
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["a", "b", "unreliable", "no error seen: upper bound"]
    assert len({line.get_marker() for line in ax.lines if line.get_label() in "ab"}) == 2


def test_a_confirmed_estimate_is_on_the_line_but_told_apart(ax):
    agreed = estimate(-50.0, [-50.1, -49.9], reliable=False).replace(confirmed=True)
    plots.plot_error([1, 2], [estimate(-1.0, [-1.1, -0.9]), agreed], label="a", ax=ax)
    assert [list(line.get_xdata()) for line in ax.lines[:2]] == [[1, 2], [2]]
    assert list(ax.lines[0].get_markevery()) == [True, False]
    names = [text.get_text() for text in ax.get_legend().get_texts()]
    assert names == ["a", "confirmed by a second estimate"]
    ax.figure.canvas.draw()


@pytest.mark.parametrize("errors", [(0.4, 0.2), (0.5, 0.01), (0.301, 0.3), (0.3, 0.3), (1, 1)])
def test_a_narrow_range_of_errors_has_true_ticks(errors, ax):
    plots.plot_error([1, 2], np.log(errors), ax=ax)
    ticks = ax.get_yticklabels()
    assert ticks
    for tick in ticks:
        assert float(tick.get_text()) == pytest.approx(10 ** tick.get_position()[1])


def test_regret_has_standard_errors_and_its_bound(ax):
    plots.plot_regret([100, 10], {"mine": [[8, 12], [3, 5]]}, lower_bound=[2, 1], ax=ax)
    assert line(ax, "mine").tolist() == [[10, 100], [4, 10]]
    assert line(ax, "lower bound").tolist() == [[10, 100], [1, 2]]
    np.testing.assert_allclose(ax.collections[0].get_segments()[0], [[10, 2.04], [10, 5.96]])


def test_the_stored_bounds_lie_above_the_published_ones(ax):
    plots.plot_bounds(ax=ax)
    (sizes, ours), theirs = line(ax, "certified"), dict(line(ax, "Goldberger").T)
    assert ours[0] == pytest.approx((1 + math.sqrt(2)) / 2) and sizes[-1] >= 100
    assert theirs[10] == pytest.approx(1.288, abs=5e-4)
    assert dict(line(ax, "Degenne").T)[10] == pytest.approx(0.086, abs=5e-4)
    best = dict(line(ax, "Khair").T)
    assert [best[3], best[10], best[100]] == pytest.approx([1.143, 1.475, 2.062], abs=5e-4)
    assert all(bound > best[k] > theirs[k] for k, bound in zip(sizes, ours, strict=True))


def test_the_published_bounds_against_h1(ax):
    plots.plot_bounds({4: 9.9}, difficulty="h1", label="mine", ax=ax)
    assert line(ax, "mine").tolist() == [[4], [9.9]]
    assert line(ax, "Khair and Komiyama, lower")[1] == pytest.approx([9.1429, 9.8095], abs=5e-5)
    assert line(ax, "Khair and Komiyama, upper")[1, 0] == 4 + 2 * 1.5 + 2 * 1.25


def ratio_bound(means, alternatives, mixture, task=GAUSSIAN):
    means, alternatives, mixture = map(np.array, (means, alternatives, mixture))
    return RatioBound(1.23459, means, means, alternatives, mixture, None, 0, task, "oracle")


def test_a_plain_instance_is_drawn_as_it_is(ax):
    plots.plot_hard_instance(ratio_bound([2, 1], [[1, 3], [0, 9]], [1, 0]), ax=ax)
    assert line(ax, "instance")[1].tolist() == [2, 1]
    assert line(ax, "alternative")[1].tolist() == [1, 3]
    assert (ax.get_ylabel(), ax.get_title()) == ("mean", "lower bound 1.2345")


def test_far_scales_land_on_their_ticks(ax):
    task = jb.Thresholding(jb.Gaussian(), np.array([0.0, 5.0]))
    plots.plot_hard_instance(ratio_bound([1e-200, 4], [[-1e200, 5]], [1], task), ax=ax)
    ticks = {tick.get_text(): tick.get_position()[1] for tick in ax.get_yticklabels()}
    assert line(ax, "instance")[1] == pytest.approx([ticks["$10^{-200}$"], ticks["$-1$"]])
    assert line(ax, "alternative")[1] == pytest.approx([ticks["$-10^{200}$"], ticks["0"]])


def test_far_scales_are_measured_from_the_threshold_of_ones_own_task(ax):
    class FirstAboveFive(jb.Task):
        threshold: float = jb.parameter(default=5.0)

        def answer(self, means, mask):
            return means[0] > self.threshold

        def wrong_regions(self, means, mask):
            side = 1 - 2 * self.answer(means, mask)
            return jb.Regions(side * np.eye(1, len(means))[None], side * self.threshold)

    task = FirstAboveFive(jb.Gaussian())
    plots.plot_hard_instance(ratio_bound([6, 4], [[-1e200, 5]], [1], task), ax=ax)
    first, second = line(ax, "instance")[1]
    assert first == pytest.approx(-second)
    assert ax.get_ylabel().endswith("threshold")


def test_every_stored_certificate_can_be_drawn():
    for name in certificate_names():
        ax = plots.plot_hard_instance(load_certificate(name), ax=Figure().subplots())
        assert all(np.isfinite(line.get_xydata()).all() for line in ax.lines), name


@pytest.mark.parametrize(
    ("draw", "arguments", "options", "message"),
    [
        (plots.plot_allocation, ([np.nan, np.nan],), {}, "tied"),
        (plots.plot_allocation, (np.ones((2, 2)),), {}, "choose one instance"),
        (plots.plot_allocation, ([1, 2],), {"labels": ["a"]}, "1 for 2 arms"),
        (plots.plot_allocation, ({"a": [1], "b": [1, 2]},), {}, "one length"),
        (plots.plot_simplex, (GAUSSIAN, [1, 0]), {}, "three arms"),
        (plots.plot_simplex, (GAUSSIAN, np.ones(3)), {}, "tied"),
        (plots.plot_bracket, (GAUSSIAN, np.eye(3)), {}, "one instance"),
        (plots.plot_error, ([1, 2], [0.05, 0.01]), {}, "logarithms"),
        (plots.plot_error, ([1, 2], [-1]), {}, "one entry a budget"),
        (plots.plot_error, ([1], [-1]), {"difficulty": np.nan}, "positive"),
        (plots.plot_regret, ([1, 2], {"a": [1]}), {}, "one row a horizon"),
        (plots.plot_bounds, (), {"difficulty": "h2"}, "'oracle' or 'h1'"),
        (plots.plot_hard_instance, ([1, 2],), {}, "RatioBound or a certificate"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_drawn(draw, arguments, options, message, ax):
    with pytest.raises((ValueError, TypeError), match=message):
        draw(*arguments, **options, ax=ax)
    assert not ax.has_data()


@pytest.fixture
def figures(tmp_path, monkeypatch):
    """The figures that commands save, run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(style, "_DOTS_PER_INCH", 30)
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (saved.append(a[0]), save(*a, **k)))
    return saved


@pytest.mark.parametrize(
    ("suffix", "start"), [("PNG", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")]
)
def test_oracle_draws_its_weights(suffix, start, figures, tmp_path):
    assert main(["oracle", "1", "0", "0", "--plot", f"a.{suffix}"]) == 0
    assert (tmp_path / f"a.{suffix}").read_bytes().startswith(start)
    assert figures[0].axes[0].patches[0].get_width() == pytest.approx(math.sqrt(2) - 1)


def test_a_tie_leaves_no_figure(figures, tmp_path, capsys):
    assert main(["oracle", "1", "1", "0", "--plot", "a.png"]) == 1
    assert "a.png was not written" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_many_panels_are_cut_short_aloud(figures, tmp_path, capsys):
    save_plot(tmp_path / "a.png", [(AWKWARD[0], lambda ax: None)] * 7)
    assert len(figures[0].axes) == 6
    assert "the first 6 of 7" in capsys.readouterr().err


def test_a_failed_figure_keeps_the_older_file(tmp_path):
    (path := tmp_path / "a.svg").write_text("older")
    with pytest.raises(ValueError, match="nonsense"):
        save_plot(path, [("", lambda ax: ax.set_xlabel(AWKWARD[0]))])
    assert path.read_text() == "older" and list(tmp_path.iterdir()) == [path]


def test_verify_draws_what_it_accepts(figures, tmp_path):
    certificate = load_certificate("gaussian-best-arm-3")
    for name, claim in (("$true$.json", 1.1), ("false.json", 2.0)):
        (tmp_path / name).write_text(json.dumps(certificate | {"bound": claim}))
    assert main(["verify", "$true$.json", "false.json", "--plot", "a.png"]) == 1
    (ax,) = figures[0].axes
    assert ax.get_title() == "\\$true\\$.json\nlower bound 1.2071"


@pytest.mark.full
def test_search_draws_its_certificate(figures, tmp_path):
    assert main(["search", "3", "--rounds", "1", "--plot", "a.png"]) == 0
    bound = json.loads((tmp_path / "certificate.json").read_text())["bound"]
    assert 0 <= bound - float(figures[0].axes[0].get_title().split()[-1]) < 1e-4


def test_plan_draws_the_exact_errors_about_its_target(figures):
    assert main(["plan", "0.1", "0", "--delta", "0.001", "--plot", "a.png"]) == 0
    ax = figures[0].axes[0]
    budgets, heights = line(ax, "uniform")
    np.testing.assert_allclose(10**heights, stats.norm.sf(0.05 * np.sqrt(budgets)), rtol=1e-4)
    assert heights[0] > -3 > heights[-1] and line(ax, "target")[1] == pytest.approx(-3)


@pytest.mark.full
def test_simulate_draws_each_group_that_has_a_result(figures, tmp_path, capsys):
    (tmp_path / "t.csv").write_text("g,mean\ntie,1\ntie,1\nfar,1\nfar,0\nnear,1\nnear,0.5\n")
    options = "--group g --algorithm uniform --budget 12,4 --runs 2000 --method plain --json"
    assert main(["simulate", "t.csv", *options.split(), "--plot", "a.png"]) == 0
    records = json.loads(capsys.readouterr().out)
    assert [ax.get_title() for ax in figures[0].axes] == ["far", "near"]
    for ax, difficulty in zip(figures[0].axes, (8, 32), strict=True):
        errors = [record["error"] for record in records if record["group"] == ax.get_title()]
        np.testing.assert_allclose(line(ax, "uniform"), [[4, 12], np.log10(errors[::-1])])
        assert ax.lines[1].get_ydata()[-1] == pytest.approx(-12 / difficulty / math.log(10))


@pytest.mark.parametrize("name", ["a.jpg", "missing/a.png"])
@pytest.mark.parametrize(
    "command",
    ["oracle 1 0", "search 3", "verify --stored", "plan 1 0", "simulate 1 0 --budget 9"],
)
def test_a_bad_name_is_refused_before_the_work(command, name, figures, tmp_path, capsys):
    assert main([*command.split(), "--plot", name]) == 2
    out, err = capsys.readouterr()
    assert not out and err.startswith(f"error: --plot {name}") and not list(tmp_path.iterdir())


def test_stopping_times_beside_the_lower_bound():
    blank = dict.fromkeys(("correct", "answers", "regret", "illegal", "status"))
    counts = np.array([[10, 10], [20, 20], [30, 30]])
    runs = Runs(counts=counts, capped=np.array([False, False, True]), **blank)
    series = {"$capped": runs, "plain": [10, 30]}
    ax = plots.plot_stopping_times(series, difficulty=8, delta=0.1, ax=Figure().subplots())
    curve, capped, _, plain, bound = ax.lines
    assert curve.get_ydata().max() == 2 / 3 and "over 40" in capped.get_label()
    assert plain.get_xydata().tolist() == [[20, 0.5]]
    assert bound.get_xdata()[0] == pytest.approx(8 * 0.8 * math.log(9))
    with pytest.raises(ValueError, match="go together"):
        plots.plot_stopping_times(series, delta=0.1)
