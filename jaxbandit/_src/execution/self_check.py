"""Whether a kernel or the plain path runs. A kernel has to earn its place on the device at hand."""

import os
import warnings
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
from jax import lax

R = TypeVar("R")

_VARIABLE = "JAXBANDIT_FUSED"
_verdicts: dict[Hashable, bool] = {}
_reported: set[str] = set()


def check_fused(fused: Any) -> None:
    """Raise unless this is a value of the option `fused`."""
    if fused not in (None, True, False):
        raise TypeError(f"fused must be None, True or False, got {fused!r}")


def require_for_kernel(*needs: tuple[Any, str]) -> None:
    """Raise on the first need that does not hold, the back end included."""
    backend = jax.default_backend()
    for holds, need in (
        *needs,
        (backend == "gpu", f"an NVIDIA GPU, but JAX's backend is {backend}"),
    ):
        if not holds:
            raise ValueError(f"fused=True needs {need}; leave it out to take the plain path")


def may_fuse(inputs: Any) -> bool:
    """Whether the work is for one GPU. XLA cannot split a kernel; under `shard_map` it need not."""
    if jax.default_backend() != "gpu":
        return False
    mesh, arrays = jax.sharding.get_abstract_mesh(), jax.tree.leaves(inputs)
    placed = (x for x in arrays if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer))
    return (mesh.size <= 1 or mesh.are_all_axes_manual) and all(
        len(x.devices()) == 1 for x in placed
    )


def kernel_or_plain(
    kernel: Callable[[], R],
    plain: Callable[[], R],
    fused: bool | None,
    *,
    name: str,
    kind: Hashable,
    trial: Callable[[], None],
) -> R:
    """The result of the path that `fused` forces, or else of the kernel if it passes its trial.

    Args:
        kernel: gives the result by the kernel.
        plain: gives the same without it.
        fused: the user's choice, if any.
        name: what to call the kernel in a warning, of which there is one for each name.
        kind: kernels of one name and kind share one trial a process.
        trial: runs both paths on a small batch of its own, and raises unless they agree.
    """
    if fused is not None:
        return kernel() if fused else plain()
    setting = os.environ.get(_VARIABLE, "")
    if setting not in ("", "0", "1"):
        raise ValueError(f"{_VARIABLE} must be 0, 1 or unset, got {setting!r}")
    if setting == "0" or not may_fuse(()) or not (setting or _passes(name, kind, trial)):
        return plain()
    # The arrays may be on the host all the same, or the program be exported for another device.
    return lax.platform_dependent(cuda=kernel, default=plain)


def _passes(name: str, kind: Hashable, trial: Callable[[], None]) -> bool:
    x64 = jax.config.values["jax_enable_x64"]
    if (key := (name, kind, x64)) not in _verdicts:
        # A thread of its own is outside every trace that the caller is in.
        with ThreadPoolExecutor(1) as pool:
            failure = pool.submit(_try, trial, x64).exception()
        _verdicts[key] = failure is None
        if failure is not None and name not in _reported:
            _reported.add(name)
            cause = str(failure).strip().partition("\n")[0] or type(failure).__name__
            warnings.warn(
                f"the fused kernel of {name} failed its check on this device, so the slower "
                f"plain path runs ({cause}). Pass fused=False, or set {_VARIABLE}=0, to take "
                "that path without the check",
                stacklevel=1,
            )
    return _verdicts[key]


def _try(trial: Callable[[], None], x64: bool) -> None:
    with jax.enable_x64(x64), jax.default_device(jax.local_devices()[0]):
        trial()
