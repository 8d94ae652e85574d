"""The figure of how an algorithm is fooled."""

from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from jaxbandit.plots import plot_error_path
from jaxbandit.rates import RewardPath


def found(lengths, **more):
    path = RewardPath(np.array(lengths), np.array([[-1.0, 0.0], [1.0, 0.5]]))
    return SimpleNamespace(path=path, means=np.array([1.0, 0.0]), **more)


def test_lines_follow_the_empirical_means_to_the_last_pull():
    ax = plot_error_path(found([[3, 100], [1, 300]]), labels=["$a$", "b"], ax=Figure().subplots())
    first, second = (line.get_xydata() for line in ax.lines if line.get_gid() == "arm")
    assert np.allclose([first[0, 1], *first[-1], *second[-1]], [-1, 4, -0.5, 400, 0.375])
    assert ax.get_xscale() == "log"
    assert [text.get_text() for text in ax.get_legend().texts] == [r"\$a\$", "b", "true mean"]


def test_what_has_no_witness_is_refused():
    for result in (SimpleNamespace(path=None), found([[1, 1], [1, 1]], cost=np.inf)):
        with pytest.raises(ValueError, match="no path to draw"):
            plot_error_path(result)
