"""Which path runs, and how often a kernel is tried and warned of."""

import jax
import numpy as np
import pytest

from jaxbandit._src.execution.self_check import check_fused, kernel_or_plain

pytestmark = pytest.mark.usefixtures("on_a_gpu")
KERNEL, PLAIN = 1, 2


def path(trial, fused=None, kind=0):
    paths = (lambda: np.int32(KERNEL)), (lambda: np.int32(PLAIN))
    return int(kernel_or_plain(*paths, fused, name="a test", kind=kind, trial=trial))


def fails():
    raise RuntimeError("no such instruction\nand a long report")


def test_a_kernel_is_tried_once_for_each_kind_and_outside_any_trace():
    tried = []

    def trial():
        tried.append(int(jax.numpy.ones(()) + 1))

    jax.jit(lambda: kernel_or_plain(float, float, None, name="a test", kind=0, trial=trial))()
    assert [path(trial), path(trial), path(trial, kind=1)] == [KERNEL] * 3
    assert tried == [2, 2]


def test_a_failure_gives_the_plain_path_and_one_warning():
    with pytest.warns(UserWarning, match=r"plain path runs \(no such instruction\)") as caught:
        assert [path(fails), path(fails), path(fails, kind=1)] == [PLAIN] * 3
    assert len(caught) == 1


def test_either_can_be_forced_without_a_trial(monkeypatch):
    assert [path(fails, True), path(fails, False)] == [KERNEL, PLAIN]
    for setting, expected in (("1", KERNEL), ("0", PLAIN)):
        monkeypatch.setenv("JAXBANDIT_FUSED", setting)
        assert [path(fails), path(fails, True), path(fails, False)] == [expected, KERNEL, PLAIN]
    monkeypatch.setenv("JAXBANDIT_FUSED", "no")
    with pytest.raises(ValueError, match="must be 0, 1 or unset"):
        path(fails)
    with pytest.raises(TypeError, match="None, True or False"):
        check_fused("auto")


def test_other_back_ends_try_nothing(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert path(fails) == PLAIN


def test_a_trial_may_need_another():
    assert path(lambda: path(lambda: None, kind=1)) == KERNEL
