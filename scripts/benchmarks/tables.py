"""Reading a log of visitors, against a plain `pandas.read_csv` and `groupby`."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from jaxbandit._src.experiments.data.options import Source
from jaxbandit._src.experiments.data.question import Question
from jaxbandit._src.experiments.data.reading import read_experiments
from scripts.benchmarks.measure import best_seconds, peak_bytes

OUTCOMES = {
    "converted": "TRUE or FALSE",
    "revenue": "amounts in cents, mostly 0",
    "seconds": "amounts that nearly all differ",
}


def write_log(path, size):
    rng = np.random.default_rng(0)
    converted = rng.random(size) < 0.05
    days = np.datetime64("2025-03-01") + np.arange(28)
    columns = {
        "visitor": 10**8 + rng.permutation(size),
        "day": pd.Categorical.from_codes(np.sort(rng.integers(28, size=size)), days.astype(str)),
        "variant": pd.Categorical.from_codes(rng.integers(3, size=size), ["control", "B", "C"]),
        "converted": pd.Categorical.from_codes(converted.astype(int), ["FALSE", "TRUE"]),
        "revenue": converted * rng.lognormal(3, 1, size).round(2),
        "seconds": rng.exponential(60, size).round(6),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def ours(path, outcome):
    source = Source([str(path)], arm="variant", batch="day", outcome=outcome)
    (experiment,) = read_experiments(source, Question(), audited=True)
    return dict(zip(experiment.arms, experiment.cells.sums.sum(axis=0), strict=True))


def plain(path, outcome):
    """It checks nothing, and keeps every column."""
    cells = pd.read_csv(path).groupby(["variant", "day"])[outcome].agg(["size", "sum", "var"])
    return cells["sum"].groupby("variant").sum().to_dict()


def main(size=5_000_000):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        write_log(path, size)
        print(f"{size:,} visitors, 6 columns, {path.stat().st_size / 1e6:.0f} MB, by arm and day")
        for outcome, kind in OUTCOMES.items():
            sides = {
                side.__name__: functools.partial(side, path, outcome) for side in (ours, plain)
            }
            found, expected = (pd.Series(side()).sort_index() for side in sides.values())
            np.testing.assert_allclose(found, expected, rtol=1e-9)
            seconds = best_seconds(sides, 2)
            program = "from scripts.benchmarks import tables\ntables.{}({!r}, {!r})"
            peaks = {name: peak_bytes(program.format(name, str(path), outcome)) for name in sides}
            print(
                f"{kind}: {seconds['ours']:.1f} s against {seconds['plain']:.1f} s, a ratio of "
                f"{seconds['ours'] / seconds['plain']:.2f}; peak {peaks['ours'] / 1e9:.2f} GB "
                f"against {peaks['plain'] / 1e9:.2f} GB"
            )
