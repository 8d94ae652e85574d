"""Draw docs/images/bounds.png from the stored certificates."""

from pathlib import Path

import jaxbandit as jb
from jaxbandit.bounds import load_upper_bound, upper_bound_names
from jaxbandit.plots import plot_bounds
from jaxbandit.rates import gaussian_worst_ratio

certificates = map(load_upper_bound, upper_bound_names())
recall = {len(each["splits"]): each["bound"] for each in certificates}
upper = {
    "upper: Successive Rejects": {
        k: gaussian_worst_ratio(jb.SuccessiveRejects(), k) for k in recall
    },
    "upper: with recall, certified": recall,
}
ax = plot_bounds(label="lower, certified", upper=upper)
ax.set_ylim(0, 6)
ax.set_title("The least worst-case ratio: Gaussian best arm", fontsize="medium")
ax.figure.savefig(Path(__file__).resolve().parents[1] / "docs/images/bounds.png", dpi=130)
