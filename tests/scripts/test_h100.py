"""The work of the main programs, compiled for an H100. `scripts/check_h100` runs this."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from scripts.benchmarks.compiled import Work, loop_instructions, work_of

RULES = ["apt-bernoulli", "least-sum-bernoulli", "ucb-gaussian", "own-gaussian"]
needs_the_plugin = pytest.mark.skipif(
    not find_spec("jax_plugins"), reason="needs JAX's CUDA plugin"
)


@pytest.fixture(scope="module")
def counts():
    names = [f"{rule}-fused" for rule in RULES] + ["apt-bernoulli-plain", "oracle-fused"]
    command = [sys.executable, "-m", "scripts.benchmarks.h100", "--json", *names]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {k: v for line in done.stdout.splitlines() for k, v in json.loads(line).items()}


@needs_the_plugin
@pytest.mark.parametrize("rule", RULES)
def test_a_fused_pull_stays_in_registers(counts, rule):
    found = counts[f"{rule}-fused"]
    assert found["fused"]
    assert (found["bytes"], found["kernels"], found["host reads"], found["spills"]) == (0, 0, 0, 0)
    assert found["loop instructions"] > 100


@needs_the_plugin
def test_the_fused_apt_works_out_one_index_a_pull(counts):
    assert counts["apt-bernoulli-fused"]["loop instructions"] < 450


@needs_the_plugin
def test_a_plain_pull(counts):
    found = counts["apt-bernoulli-plain"]
    assert not found["fused"]
    assert 80 <= found["bytes"] <= 160
    assert found["kernels"] <= 4
    assert found["host reads"] <= 1 / 50


@needs_the_plugin
def test_the_fused_oracle_moves_only_its_input_and_output(counts):
    found = counts["oracle-fused"]
    assert found["bytes"] == pytest.approx(4 * (10 + 10 + 5), abs=1)
    assert (found["fused"], found["host reads"], found["spills"]) == (True, 0, 0)


def test_counting_a_small_program():
    text = """
%step (p: (f32[8], s8[2,4])) -> (f32[8], s8[2,4]) {
  %p = (f32[8]{0}, s8[2,4]{1,0}) parameter(0)
  %x = f32[8]{0} get-tuple-element(%p), index=0
  %y = (f32[8]{0}, s8[2,4]{1,0}) fusion(%x, %x), kind=kLoop, calls=%inner
  ROOT %t = (f32[8]{0}, s8[2,4]{1,0}) tuple(%y)
}

%test (p: (f32[8], s8[2,4])) -> pred[] {
  %x = f32[8]{0} parameter(0)
  ROOT %more = pred[] fusion(%x), kind=kInput, calls=%inner
}

ENTRY %main (a: f32[8]) -> f32[8] {
  %a = f32[8]{0} parameter(0)
  %known = f32[8]{0} while(%a), condition=%test, body=%step, c={"known_trip_count":{"n":"5"}}
  ROOT %open = f32[8]{0} while(%known), condition=%test, body=%step
}
"""
    assert work_of(text, 2) == Work(5 + 2 * 2, 5 * 72 + 2 * (72 + 33), 2)
    ptx = "ld.a;\n$L_1:\n\t.loc 1\n\tst.b;\n\t@%p1 bra \t$L_2;\n\t@!%p2 bra \t$L_1;\n$L_2:\nst.c;"
    assert [line.split()[0] for line in loop_instructions(ptx)] == ["st.b;", "bra", "bra"]
