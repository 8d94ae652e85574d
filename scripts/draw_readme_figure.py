"""Draw docs/images/bounds.png from the stored certificates."""

from pathlib import Path

from jaxbandit.plots import plot_bounds

ax = plot_bounds()
ax.set_title("Lower bounds for every algorithm: Gaussian best arm", fontsize="medium")
ax.figure.savefig(Path(__file__).resolve().parents[1] / "docs/images/bounds.png", dpi=130)
