"""Which path runs, what a user is told of it, and the trial on a GPU."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit._src.kernels import machine_code
from jaxbandit._src.kernels.choice import Compiler
from jaxbandit._src.kernels.kernel import Kernel
from tests.helpers import as_backend

KEY, BEST = jax.random.key(0), jb.BestArm(jb.Gaussian())
SIDES = jb.Thresholding(jb.Gaussian(), 0.5)
on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="it concerns a CPU")


class Unknown(jb.IndexRule):
    def index(self, arm):
        return -jax.scipy.special.i0(arm.count)


def test_an_unknown_operation_runs_on_the_plain_path_and_is_named():
    given, options = (KEY, BEST, [1.0, 0.0], Unknown()), {"budget": 10, "num_runs": 4}
    for _ in range(2):  # The second call traces nothing.
        jb.oracle(SIDES, [1.0, 0.0])
        assert jb.last_path().compiled
        assert (jb.simulate(*given, **options).check().counts == 5).all()
        assert str(jb.last_path()) == "plain: a kernel cannot hold the operation `bessel_i0e`"
    with pytest.raises(ValueError, match=r"fused=True cannot be met.*`bessel_i0e`"):
        jb.simulate(*given, fused=True, **options)


@pytest.mark.parametrize(
    ("shape", "options", "setting", "reason"),
    [
        ((2,), {"fused": False}, "1", "fused=False asks for it"),
        ((2,), {}, "0", "JAXBANDIT_FUSED=0 asks for it"),
        ((33,), {}, "", "too little work: under 512 instances of over 32 arms"),
        ((512, 65), {}, "", "too much state: 65 arms, where a kernel holds 64"),
    ],
)
def test_it_says_why_the_plain_path_ran(monkeypatch, shape, options, setting, reason):
    monkeypatch.setenv("JAXBANDIT_FUSED", setting)
    result = jb.oracle(SIDES, np.ones(shape), **options)
    np.testing.assert_allclose(result.difficulty, 8 * shape[-1])
    assert jb.last_path() == jb.paths.ExecutionPath(False, reason)


def test_a_tpu_takes_the_plain_path():
    with as_backend("tpu"):
        jax.eval_shape(lambda means: jb.oracle(SIDES, means), np.ones(7))
    assert "only for CPUs and NVIDIA's GPUs" in str(jb.last_path())


def test_wrong_settings_are_refused(monkeypatch):
    with pytest.raises(TypeError, match="fused must be None, True or False"):
        jb.oracle(SIDES, [1.0], fused="yes")
    monkeypatch.setenv("JAXBANDIT_FUSED", "yes")
    with pytest.raises(ValueError, match="must be 0, 1 or unset"):
        jb.oracle(SIDES, [1.0])


@on_a_cpu
def test_other_numbers_and_batch_sizes_compile_no_kernel(monkeypatch):
    jb.oracle(SIDES, np.ones((1000, 2)))
    monkeypatch.setattr(machine_code, "remembered", lambda *_: pytest.fail("it compiled"))
    result = jb.oracle(jb.Thresholding(jb.Gaussian(2.0), 1.0), np.full((1234, 2), 3.0))
    np.testing.assert_allclose(result.difficulty, 2)


def test_an_exported_program_needs_no_machine_code():
    exported = jax.export.export(jax.jit(lambda x: jb.oracle(SIDES, x).difficulty))(np.ones(2))
    assert "custom_call" not in exported.mlir_module()
    assert exported.call(np.ones(2)) == pytest.approx(16)


def test_fused_and_separate_products_are_different_kernels():
    def residue(x):
        return x * x - 1

    x = np.float32(1 + 2**-13)
    found = [Compiler(residue, fuse).compiled(x, fused=True)(x) for fuse in (True, False)]
    assert found == [2**-12 + 2**-26, 2**-12]


@on_a_cpu
class TestTheTrial:
    """The host's code at one lane stands in for a GPU's."""

    @pytest.fixture
    def device(self, monkeypatch, as_gpu):
        run, faults = Kernel.run, []

        def on_the_host(self, platform, *given):
            results = run(self, platform and "cpu", *given)
            return [faults[0](x) for x in results] if faults and self.outputs else results

        monkeypatch.setattr(Kernel, "run", on_the_host)
        return faults

    def test_a_kernel_that_agrees_is_trusted_with_its_derivatives(self, device):
        def slope(x):
            return jax.grad(Compiler(lambda y: jnp.exp(2 * y), True).compiled(x))(x)

        assert jax.jit(slope)(0.5) == pytest.approx(2 * np.e)
        assert jb.last_path().compiled

    @pytest.mark.parametrize(
        ("fault", "cause"),
        [(lambda x: 1.1 * x, "300 of its 300 results differ"), (lambda _: 1 / 0, "division by")],
    )
    def test_one_that_differs_or_fails_is_not(self, device, fault, cause):
        device.append(fault)
        compiler = Compiler(lambda x: jnp.exp(x), True)
        with pytest.warns(UserWarning, match=f"failed its trial on this device .{cause}"):
            assert compiler(0.5, num_arms=1) == pytest.approx(np.exp(0.5))
        assert compiler.compiled(0.5) is None and not jb.last_path().compiled
        assert compiler.compiled(0.5, fused=True) is not None

    @pytest.mark.slow
    def test_the_oracles_kernel_passes(self, device):
        means, task = np.float32([0.5, 0.4, 0.3, 0.2, 0.1]), jb.BestArm(jb.Bernoulli())
        jax.eval_shape(lambda: jb.oracle(task, means, min_weight=0.1))
        assert jb.last_path().reason.startswith("a GPU kernel")

    @pytest.mark.slow
    @pytest.mark.parametrize("num_arms", [3, pytest.param(5, marks=pytest.mark.full)])
    def test_runs_pass_although_those_of_few_arms_are_full_of_ties(self, device, num_arms):
        problem = jb.BestArm(jb.Bernoulli()), np.linspace(0.7, 0.2, num_arms, dtype=np.float32)
        jax.eval_shape(lambda: jb.simulate(KEY, *problem, jb.TopTwo(0.1), budget=50, num_runs=9))
        assert jb.last_path().reason.startswith("a GPU kernel")

    @pytest.mark.full
    @pytest.mark.parametrize(("family", "num_arms"), [(jb.Gaussian(), 3), (jb.Bernoulli(), 4)])
    def test_the_searchs_kernels_pass(self, device, family, num_arms):
        options = {"num_starts": 4, "num_rounds": 1, "num_steps": 100}
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "the kernel failed its trial")
            assert jb.find_hard_instance(KEY, jb.BestArm(family), num_arms, **options).bound > 0

    def test_no_kernel_is_lowered_for_a_gpu_that_was_not_there_to_try_it(self):
        def text(fused):
            traced = jax.jit(lambda x: jb.oracle(SIDES, x, fused=fused)).trace(np.ones((3, 2)))
            return traced.lower(lowering_platforms=("cuda",)).as_text()

        assert "gpu.ptx" in text(True) and "gpu.ptx" not in text(None)
