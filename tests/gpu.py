"""A GPU for the tests of the kernels: the real one, or else Pallas's interpreter."""

import functools

import jax


def interpret_without_a_gpu(monkeypatch):
    if jax.default_backend() != "gpu":
        # It has no public name in jax 0.10.
        from jax._src.pallas.mosaic_gpu.interpret.params import InterpretGPUParams
        from jax.experimental.pallas import mosaic_gpu

        kernel = functools.partial(mosaic_gpu.kernel, interpret=InterpretGPUParams())
        monkeypatch.setattr(mosaic_gpu, "kernel", kernel)
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        chosen_by_platform = jax.lax.platform_dependent

        def as_on_a_gpu(*operands, **paths):
            return (
                paths["cuda"](*operands)
                if "cuda" in paths
                else chosen_by_platform(*operands, **paths)
            )

        monkeypatch.setattr(jax.lax, "platform_dependent", as_on_a_gpu)
