"""Shared set-up: float64, a cache of compiled programs, and the slower tiers of tests."""

import ctypes
import gc
import itertools
import os
from pathlib import Path
from types import SimpleNamespace

# Compiling is three quarters of the tests' time. Subprocesses inherit these too.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Under pytest the stack is deep, and lowering would write it down beside every operation.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")

import jax
import pytest

from jaxbandit._src.kernels.choice import with_setting
from tests.helpers import as_backend

jax.config.update("jax_enable_x64", True)
# Tracing makes many objects and few cycles, and Python's default collects after every 700.
gc.set_threshold(50_000)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked `slow`")
    parser.addoption("--full", action="store_true", help="run all tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: run by CI, and with --slow or --full")
    config.addinivalue_line("markers", "full: too slow even for CI; needs --full")
    # XLA reads its flags at its first use.
    os.environ.setdefault("XLA_FLAGS", quick_compiling(optimised=config.getoption("--full")))


def quick_compiling(*, optimised):
    """Flags for XLA. Most programs here take longer to optimise than to run."""
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if jax.__version__.startswith("0.10."):  # Later releases lack the older, quicker emitters.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    if not optimised:
        flags += ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
    return " ".join(flags)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """Neighbouring tests share traced programs, so each worker takes a long stretch of them."""
    from xdist.scheduler import WorkStealingScheduling

    return WorkStealingScheduling(config, log) if config.getoption("dist") == "load" else None


def pytest_collection_modifyitems(config, items):
    left_out = ["full"] if config.getoption("--slow") else ["full", "slow"]
    for item, tier in itertools.product(items, [] if config.getoption("--full") else left_out):
        if item.get_closest_marker(tier):
            item.add_marker(pytest.mark.skip(reason=f"needs --{tier}"))


@pytest.fixture
def x64_off():
    """JAX's default configuration, as on a TPU."""
    with jax.enable_x64(False):
        yield


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture(scope="session")
def memory():
    return SimpleNamespace(after_release=0)


@pytest.fixture(autouse=True)
def release_compiled_programs(memory):
    """Compiled programs hold much memory, and maps of it, of which Linux allows 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if maps.exists() and (
        maps.read_bytes().count(b"\n") > 25_000 or resident_bytes() > memory.after_release + 5e9
    ):
        jax.clear_caches()
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # glibc would keep all that was freed.
        memory.after_release = resident_bytes()


@pytest.fixture
def plain_path():
    """No kernel is made."""
    with with_setting("0"):
        yield


@pytest.fixture
def as_gpu():
    with as_backend("gpu"):
        yield


@pytest.fixture(params=["default", pytest.param("plain", marks=pytest.mark.full)])
def either_path(request):
    """The test runs as a user's call would, and under --full also without kernels."""
    if request.param == "plain":
        request.getfixturevalue("plain_path")
