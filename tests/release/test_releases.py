"""Every release keeps working. Each folder beside this file was written by one, with record.py."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxbandit as jb
from jaxbandit import sweeps
from scripts import run_examples
from tests.release import surface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/names.json"))
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def pinned(release, part):
    text = (release / f"{part}.json").read_text(encoding="utf-8")
    # Track-and-Stop's default was the heuristic function, with which it erred too often.
    text = text.replace(
        "threshold POSITIONAL_OR_KEYWORD given", "threshold POSITIONAL_OR_KEYWORD 'proved'"
    )
    # None takes the kernel where it makes the same runs, so a call that leaves it out keeps them.
    return json.loads(text.replace("fused KEYWORD_ONLY False", "fused KEYWORD_ONLY None"))


def breaks(old, new, path):
    """How a description from `surface.describe` fails to offer what an older one did."""
    for name, was in old.items():
        if name not in new:
            yield f"{path}.{name} is gone"
        elif isinstance(was, dict):
            yield from breaks(was, new[name], f"{path}.{name}")
        elif not (accepts_the_calls_of(was, new[name]) if name == "()" else was == new[name]):
            yield f"{path}: {was} became {new[name]}"


def accepts_the_calls_of(old, new):
    in_order = [each for each in old if "KEYWORD_ONLY" not in each]
    added = set(new) - set(old)
    kept = new[: len(in_order)] == in_order and set(old) <= set(new)
    return kept and not any(each.endswith(" required") for each in added)


@pytest.mark.parametrize(
    "changed",
    [
        lambda b, a=1, *, c=2: 0,
        lambda a, b=2, *, c=2: 0,
        lambda a, b=1: 0,
        lambda a, *, b=1, c=2: 0,
        lambda a, b=1, *, c=2, d: 0,
    ],
)
def test_a_changed_signature_is_seen(changed):
    old = surface.describe(lambda a, b=1, *, c=2: 0)
    assert list(breaks(old, surface.describe(changed), "f"))
    assert not list(breaks(old, surface.describe(lambda a, b=1, *, d=3, c=2: 0), "f"))


@each_release
def test_names_and_signatures(release):
    names = pinned(release, "names")
    assert len(names) > 100
    now = {path: surface.describe(surface.resolve(path)) for path in names}
    assert list(breaks(names, now, "")) == []


def test_subpackages_that_need_no_import_of_their_own():
    names = "algorithms allocation bounds families maxmin rates results sampling simulation tasks"
    program = "import jaxbandit as jb\n" + "\n".join(f"jb.{name}" for name in names.split())
    subprocess.run([sys.executable, "-c", program + "\njb.status, jb.pieces.Pieces"], check=True)


@each_release
def test_flags(release, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for command, flags in pinned(release, "flags").items():
        assert set(flags) <= set(surface.flags(command))


@pytest.mark.slow
@each_release
@pytest.mark.parametrize("call", surface.CALLS)
def test_output_keys(release, call, tmp_path):
    now = surface.keys(surface.output(call, release, tmp_path))
    # A sweep's summary names the format of its folder, whose version has risen.
    then = {key.replace("sweep/1", "sweep/2") for key in pinned(release, "outputs")[call]}
    assert then <= now


@each_release
def test_a_stored_certificate_proves_its_bound(release):
    claimed = pinned(release, "certificate")["bound"]
    assert claimed <= jb.verify_certificate(release / "certificate.json") < claimed * (1 + 1e-9)


@each_release
@pytest.mark.parametrize("name", surface.SWEEPS)
def test_a_stored_sweep_opens_and_resumes(release, name, tmp_path):
    stored = sweeps.load_sweep(release / f"sweep-{name}")
    folder = shutil.copytree(stored.folder, tmp_path / "copy")
    (folder / "chunk-000001.npz").unlink()
    assert len(stored) == 4
    whole = {field: stored[field] for field in stored.fields}
    resumed = sweeps.sweep(*surface.sweep_arguments(name), folder)
    for field, values in whole.items():
        np.testing.assert_allclose(resumed[field], values, rtol=1e-9)


@pytest.mark.parametrize(
    ("seed", "advice"), [(0, "Resume it with JAX 0.0.1"), (1, "Repeat its settings")]
)
def test_a_refusal_blames_jax_only_if_functions_alone_differ(seed, advice, tmp_path):
    folder = shutil.copytree(RELEASES[0] / "sweep-random", tmp_path / "copy")
    manifest = pinned(folder, "manifest")
    manifest["versions"]["jax"] = "0.0.1"
    (folder / "manifest.json").write_text(json.dumps(manifest))
    job, _ = surface.sweep_arguments("random")
    means = sweeps.RandomMeans(jax.random.key(seed), 4, lambda key: jax.random.uniform(key, (2,)))
    with pytest.raises(sweeps.SweepError, match=advice):
        sweeps.sweep(job, means, folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        # These two hold a user's own family, task and algorithm.
        pytest.param(
            page, marks=[] if page.stem in ("extending", "simulation") else pytest.mark.full
        )
        for release in RELEASES
        for page in sorted(release.glob("examples/*.md"))
    ],
    ids=lambda page: f"{page.parent.parent.name}-{page.stem}",
)
def test_documented_examples(page):
    assert run_examples.run(page, compare=False)  # A release pins its code, not what that prints.
