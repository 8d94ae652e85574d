"""A GPU for the tests of the kernels: the real one, or else Pallas's interpreter."""

import functools

import jax
import pytest

from jaxbandit._src.execution import self_check


def interpret_without_a_gpu(monkeypatch):
    if jax.default_backend() != "gpu":
        # It has no public name in jax 0.10.
        from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
        from jax.experimental.pallas import mosaic_gpu

        kernel = functools.partial(mosaic_gpu.kernel, interpret=InterpretGPUParams())
        monkeypatch.setattr(mosaic_gpu, "kernel", kernel)
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")


@pytest.fixture
def fresh_process(monkeypatch):
    """No kernel has been tried, and nothing that is traced here is used later."""
    monkeypatch.setattr(self_check, "_verdicts", {})
    monkeypatch.setattr(self_check, "_reported", set())
    monkeypatch.delenv("JAXBANDIT_FUSED", raising=False)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.fixture
def gpu(monkeypatch, fresh_process):
    interpret_without_a_gpu(monkeypatch)
