"""Sweeps in one process: their results, their folder, and resuming."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jaxbandit as jb
from jaxbandit._src.sweeps import jobs
from jaxbandit._src.sweeps.settings import program_digest
from jaxbandit.algorithms import Static, SuccessiveRejects, Uniform
from jaxbandit.bounds import find_hard_instance, ratio_lower_bound, verify_certificate
from jaxbandit.simulation import simulate
from jaxbandit.sweeps import (
    BoundJob,
    OracleJob,
    RandomMeans,
    SearchJob,
    SimulationJob,
    SweepError,
    UniformMeans,
    load_sweep,
    sweep,
)

VERSION_1 = Path(__file__).parents[1] / "release" / "0.1.0" / "sweep-labelled"
KEY = jax.random.key(0)
MEANS = np.random.default_rng(0).normal(size=(100, 3))
TASK = jb.Thresholding(jb.Gaussian(), 0.25)
JOB = OracleJob(TASK)
BEST_ARM = jb.BestArm(jb.Gaussian())


def closed_form(means, variance=1.0, threshold=0.25, mask=True):
    return np.sum(2 * variance / (means - threshold) ** 2, axis=-1, where=mask)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same_rows(found, expected):
    assert found.fields == expected.fields
    for name in expected.fields:
        np.testing.assert_array_equal(found[name], expected[name], strict=True)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return sweep(JOB, MEANS, tmp_path_factory.mktemp("unbroken"), chunk_size=30)


@pytest.fixture
def copy(unbroken, tmp_path):
    return Path(shutil.copytree(unbroken.folder, tmp_path / "copy"))


def test_rows_are_the_oracle_s_and_numpy_alone_reads_them(unbroken):
    parts = []
    for path in sorted(unbroken.folder.glob("chunk-*.npz")):
        with np.load(path) as chunk:
            parts.append(chunk["difficulty"])
    assert list(map(len, parts)) == [30, 30, 30, 10]
    np.testing.assert_allclose(np.concatenate(parts), closed_form(MEANS), rtol=1e-13)
    loaded = load_sweep(unbroken.folder)
    np.testing.assert_array_equal(loaded["means"], MEANS)
    np.testing.assert_array_equal(loaded["difficulty"], np.concatenate(parts))
    frame = loaded.to_pandas("weights", "status")
    assert list(frame) == ["weights_0", "weights_1", "weights_2", "status"]
    assert set(frame["status"]) == {"converged"}
    np.testing.assert_array_equal(frame["weights_2"], loaded["weights"][:, 2])
    with pytest.raises(KeyError, match="no column 'bound'"):
        loaded["bound"]


@pytest.mark.parametrize("chunk_size", [None, 1, 7, 1000])
def test_the_chunk_size_changes_no_bit(unbroken, tmp_path, chunk_size):
    assert_same_rows(sweep(JOB, MEANS, tmp_path, chunk_size=chunk_size), unbroken)


@pytest.mark.parametrize("stored", [MEANS, np.asfortranarray(MEANS), MEANS.astype(">f8")])
def test_a_file_is_the_same_input_as_its_array(unbroken, tmp_path, stored):
    np.save(tmp_path / "means.npy", stored)
    sweep(JOB, tmp_path / "means.npy", tmp_path / "a", chunk_size=30)
    sweep(JOB, np.load(tmp_path / "means.npy", mmap_mode="r"), tmp_path / "b", chunk_size=30)
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(unbroken.folder)


def test_a_file_that_changes_stops_the_sweep(tmp_path):
    np.save(path := tmp_path / "means.npy", MEANS)

    def change(done, _total):
        if done == 30:
            np.save(path, MEANS + 1)
            os.utime(path, (0, 0))

    with pytest.raises(ValueError, match="changed during the sweep"):
        sweep(JOB, path, tmp_path / "out", chunk_size=30, progress=change)
    np.testing.assert_array_equal(load_sweep(tmp_path / "out", partial=True)["means"], MEANS[:30])


def test_generated_instances_depend_on_their_index_alone(tmp_path):
    def draw(key, scale=2.0):
        return scale * jax.random.normal(key, (3,))

    results = sweep(JOB, RandomMeans(KEY, 100, draw), tmp_path, chunk_size=7)
    for row in (0, 41, 99):
        np.testing.assert_allclose(results["means"][row], draw(jax.random.fold_in(KEY, row)))
    np.testing.assert_allclose(results["difficulty"], closed_form(results["means"]), rtol=1e-13)
    sweep(JOB, RandomMeans(KEY, 100, lambda key: draw(key)), tmp_path)
    with pytest.raises(SweepError, match='means is "function'):
        sweep(JOB, RandomMeans(KEY, 100, lambda key: draw(key, 3.0)), tmp_path)


def test_uniform_means_fill_their_range_but_for_its_ends():
    means = UniformMeans(KEY, 10**9, 4, mean_range=(2, 5)).take(np.arange(10**9 - 2000, 10**9))
    assert stats.kstest(means.ravel(), stats.uniform(2, 3).cdf).pvalue > 0.01
    narrow = UniformMeans(KEY, 100, 4, mean_range=(1, 1 + 2**-21), dtype="float32")
    assert set((narrow.take(range(100)).ravel() - 1) * 2**23) == {1, 2, 3}


def test_each_row_has_its_own_mask_parameters_and_status(tmp_path, x64_off):
    rng = np.random.default_rng(1)
    variance, threshold = rng.uniform(1, 2, (100, 3)), rng.uniform(4, 5, (100, 1))
    mask = np.arange(3) < rng.integers(1, 4, (100, 1))
    means = np.where(mask, MEANS, np.nan).astype(np.float32)
    means[5, 0], means[6, 0] = np.inf, threshold[6, 0]
    job, labels = OracleJob(jb.Thresholding(jb.Gaussian(variance), threshold)), ["=é"] * 100
    results = sweep(job, means, tmp_path, mask=mask, labels=labels, fields=["difficulty"])
    assert results.fields == ("difficulty", "mask", "status", "label")
    assert results["difficulty"].dtype == np.float32 and results["label"].tolist() == labels
    assert results["status"].tolist() == [0] * 5 + [1, 2] + [0] * 93
    expected = closed_form(means, variance, threshold, mask)
    expected[5:7] = np.nan, np.inf
    np.testing.assert_allclose(results["difficulty"], expected, rtol=1e-5)


def test_a_full_disk_loses_no_finished_chunk(unbroken, tmp_path, monkeypatch):
    def fill_up(file, real=np.savez, **columns):
        if (tmp_path / "chunk-000001.npz").exists():
            file.write(b"PK half a chunk")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(file, **columns)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="again to resume") as error:
        patch.setattr(np, "savez", fill_up)
        sweep(JOB, MEANS, tmp_path, chunk_size=30)
    assert error.value.errno == errno.ENOSPC
    assert contents(tmp_path).items() < contents(unbroken.folder).items()
    with pytest.raises(SweepError, match="only 60 of its 100 rows"):
        load_sweep(tmp_path)
    reports = []
    sweep(JOB, MEANS, tmp_path, progress=lambda *report: reports.append(report))
    assert (reports[0], reports[-1]) == ((60, 100), (100, 100))
    assert contents(tmp_path) == contents(unbroken.folder)


def test_only_missing_and_cut_chunks_are_written_again(unbroken, copy):
    (copy / "chunk-000000.npz").unlink()
    os.truncate(copy / "chunk-000002.npz", 500)
    (copy / ".jaxbandit-left").mkdir()
    (copy / ".jaxbandit-left" / "chunk-000000.npz").write_bytes(b"half")
    partial = load_sweep(copy, partial=True)
    assert partial["index"].tolist() == [*range(30, 60), *range(90, 100)]
    np.testing.assert_array_equal(partial["means"], MEANS[partial["index"]])
    kept = (copy / "chunk-000001.npz").stat().st_ino
    sweep(JOB, MEANS, copy)
    assert contents(copy) == contents(unbroken.folder)
    assert (copy / "chunk-000001.npz").stat().st_ino == kept


def flip(marker, offset=0):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[data.index(marker) + offset] ^= 1
        path.write_bytes(data)

    return damage


def rewrite(change):
    def damage(path):
        with np.load(path) as archive:
            columns, stamp = dict(archive), archive.zip.comment
        np.savez(path, **change(columns.pop("means")), **columns)
        with zipfile.ZipFile(path, "a") as archive:
            archive.comment = stamp

    return damage


def from_another_sweep(path):
    other = sweep(
        OracleJob(TASK.replace(threshold=0.5)), MEANS, path.parents[1] / "b", chunk_size=30
    )
    shutil.copy(other.folder / path.name, path)


DAMAGE = {
    "another index": lambda path: shutil.copy(path.with_name("chunk-000000.npz"), path),
    "another sweep": from_another_sweep,
    "a number": flip(MEANS[31].tobytes()),
    "the array's header": flip(b"'descr'"),
    "the flag for encryption": flip(b"PK\x01\x02", 8),
    "the compression method": flip(b"PK\x01\x02", 10),
    "no column": rewrite(lambda means: {}),
    "fewer rows": rewrite(lambda means: {"means": means[1:]}),
    "fewer arms": rewrite(lambda means: {"means": means[:, 1:]}),
    "another type": rewrite(lambda means: {"means": means.astype(np.float32)}),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_chunk_is_reported_when_read_and_computed_again(unbroken, copy, kind):
    DAMAGE[kind](copy / "chunk-000001.npz")
    results = load_sweep(copy)
    with pytest.raises(SweepError, match=r"chunk-000001\.npz is damaged"):
        results["means"]
    reports = []
    sweep(JOB, MEANS, copy, progress=lambda *report: reports.append(report))
    assert reports[0] == (70, 100)
    assert contents(copy) == contents(unbroken.folder)


def test_a_manifest_with_a_wrong_layout_does_not_resume(copy):
    path = copy / "manifest.json"
    path.write_text(path.read_text().replace('"dtype": "int32"', '"dtype": "int16"'))
    with pytest.raises(SweepError, match=r"gives other columns.*int16"):
        sweep(JOB, MEANS, copy)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_function_s_digest_is_the_same_on_every_back_end(monkeypatch, platform):
    def draw(key):
        return jax.random.normal(key, (3,))

    def text():
        return jax.jit(draw).trace(KEY).lower().as_text()

    before = text(), program_digest(draw, KEY)
    lower = jax.stages.Traced.lower

    def lower_elsewhere(traced, *, lowering_platforms=None, **options):
        return lower(traced, lowering_platforms=lowering_platforms or (platform,), **options)

    monkeypatch.setattr(jax.stages.Traced, "lower", lower_elsewhere)
    assert text() != before[0] and program_digest(draw, KEY) == before[1]


ONE_BIT_OFF = MEANS.copy()
ONE_BIT_OFF[77, 1] = np.nextafter(MEANS[77, 1], 9)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"job": OracleJob(TASK.replace(threshold=0.5))}, "threshold is 0.25 there and 0.5 here"),
        ({"job": OracleJob(TASK.replace(family=jb.Gaussian(2)))}, "variance is 1.0 there and 2.0"),
        ({"job": OracleJob(TASK, setting="fixed_confidence")}, 'setting is "fixed_budget" there'),
        ({"instances": ONE_BIT_OFF}, r"another sweep: means is [^;]*\. Repeat"),
        ({"instances": MEANS[:50]}, "size is 100 there and 50 here"),
        ({"chunk_size": 31}, "chunk_size is 30 there and 31 here"),
        ({"fields": ["lower"]}, "fields is"),
        ({"labels": ["a"] * 100}, "labels is null there"),
    ],
)
def test_other_settings_are_refused_by_name(unbroken, copy, change, named):
    with pytest.raises(SweepError, match=named):
        sweep(**{"job": JOB, "instances": MEANS, "folder": copy} | change)
    assert contents(copy) == contents(unbroken.folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "jaxbandit-sweep/3"}, "'jaxbandit-sweep/3'.*upgrade"),
        ({"format": None}, "not a sweep's manifest"),
        ({"chunk_size": 0}, "damaged: 'chunk_size'"),
    ],
)
def test_an_unknown_manifest_is_refused(copy, change, message):
    path = copy / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    before = contents(copy)
    for call in (lambda: load_sweep(copy), lambda: sweep(JOB, MEANS, copy)):
        with pytest.raises(SweepError, match=message):
            call()
    assert contents(copy) == before


def test_somebody_else_s_folder_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(SweepError, match=r"not empty.*thesis\.tex"):
        sweep(JOB, MEANS, tmp_path)
    with pytest.raises(SweepError, match="is not a folder"):
        sweep(JOB, MEANS, tmp_path / "thesis.tex")
    assert contents(tmp_path) == {"thesis.tex": b"mine"}


SIMULATION = {"key": KEY, "budget": 30, "num_runs": 10}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"job": TASK}, "job must be"),
        ({"instances": MEANS[0]}, r"shape \(N, K\)"),
        ({"instances": MEANS[:0]}, r"shape \(N, K\)"),
        ({"instances": MEANS.astype(str)}, "must be numbers"),
        ({"instances": __file__}, "not a whole .npy file"),
        ({"mask": np.ones((5, 3), bool)}, "mask must have shape"),
        ({"mask": np.ones(3)}, "mask must be boolean"),
        ({"labels": ["a"]}, "labels must have shape"),
        ({"fields": ["bound"]}, "no column 'bound'"),
        ({"chunk_size": 0}, "chunk_size must be between"),
        ({"devices": []}, "devices must be"),
        ({"instances": UniformMeans(KEY, 10**9, 3), "chunk_size": 10}, "over 1,000,000 files"),
        ({"instances": UniformMeans(KEY, 10**9, 3), "chunk_size": 10**9}, "the limit is 4"),
        ({"job": OracleJob(TASK, min_weight=0.9)}, "min_weight must lie"),
        ({"job": OracleJob(TASK.replace(family=jb.Gaussian(np.ones((7, 3)))))}, "variance has"),
        ({"job": SimulationJob(TASK, Static(np.ones((2, 3)) / 3), **SIMULATION)}, "batch axes"),
        ({"job": SearchJob(BEST_ARM, 1, key=KEY), "instances": 2}, "at least 2 arms"),
    ],
)
def test_wrong_arguments_raise_and_claim_no_folder(tmp_path, change, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sweep(**{"job": JOB, "instances": MEANS, "folder": tmp_path} | change)
    assert not (tmp_path / "manifest.json").exists()


def test_version_1_folders_stay_readable():
    results = load_sweep(VERSION_1)
    assert (len(results), results.settings["task"]) == (5, "BestArm")
    assert results["label"].tolist() == ["a", "b", "c", "tied", "e"]
    assert results["means"].tolist() == [[1, 0], [2, 0], [0, 4], [1, 1], [0.5, 0]]
    np.testing.assert_allclose(results["difficulty"], [8, 2, 0.5, np.inf, 32], rtol=1e-12)
    assert results["status"].tolist() == [0, 0, 0, 2, 0]


@pytest.mark.full
def test_simulated_rows_are_simulate_s_in_parts_or_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(jobs, "_ENTRIES_AT_ONCE", 3 * 40)
    job = SimulationJob(BEST_ARM, Uniform(), key=KEY, budget=30, num_runs=101)
    means = np.vstack([MEANS[:39] / 4, [1, 1, 0]])
    fields = ["errors", "mean_counts", "mean_regret", "correct", "answers"]
    results = sweep(job, means, tmp_path, fields=fields)
    for row in (0, 17, 38):
        key = jax.random.fold_in(KEY, row)
        runs = simulate(key, BEST_ARM, means[row], Uniform(), budget=30, num_runs=101)
        np.testing.assert_array_equal(results["answers"][row], runs.answers)
        assert 0 < results["errors"][row] == np.sum(~np.asarray(runs.correct))
        assert results["mean_regret"][row] == pytest.approx(np.mean(np.asarray(runs.regret)))
    assert (results["mean_counts"] == 10).all()
    assert (results["status"][39], results["errors"][39]) == (jb.Status.TIED, -1)


@pytest.mark.slow
def test_simulating_each_instance_s_own_oracle_weights(tmp_path):
    variance, means = np.array([[1.0, 9, 1], [4, 1, 1]]), np.array([[0.0, -0.5, 7], [0, -0.5, 7]])
    job = SimulationJob(
        jb.BestArm(jb.Gaussian(variance)), "oracle", key=KEY, budget=60, num_runs=40_000
    )
    results = sweep(job, means, tmp_path, mask=[True, True, False])
    np.testing.assert_array_equal(results["mean_counts"], [[15, 45, 0], [40, 20, 0]])
    exact = stats.norm.sf(0.5 * np.sqrt(60) / np.array([4, 3]))
    np.testing.assert_allclose(results["errors"] / 40_000, exact, atol=0.006)


@pytest.mark.full
def test_a_masked_simulation_equals_the_unpadded_one(tmp_path):
    task, means = jb.BestArm(jb.Bernoulli()), np.array([[0.5, 0.4, 0.3], [0.5, 0.4, np.nan]])
    job = SimulationJob(task, SuccessiveRejects(), key=KEY, budget=60, num_runs=200)
    results = sweep(job, means, tmp_path, mask=np.isfinite(means), fields=["correct"])
    key = jax.random.fold_in(KEY, 1)
    runs = simulate(key, task, means[1, :2], SuccessiveRejects(), budget=60, num_runs=200)
    np.testing.assert_array_equal(results["correct"][1], runs.correct)


@pytest.mark.full
def test_bounds(tmp_path):
    results = sweep(BoundJob(BEST_ARM), MEANS[:3], tmp_path)
    alone = [ratio_lower_bound(BEST_ARM, MEANS[row : row + 1]).bound[0] for row in range(3)]
    np.testing.assert_allclose(results["bound"], alone, rtol=1e-6)
    assert np.isfinite(alone).all() and results["alternatives"].shape == (3, 7, 3)


@pytest.mark.full
def test_searches_keep_their_certificates(tmp_path):
    options = {"num_starts": 2, "num_rounds": 1, "num_steps": 100}
    results = sweep(SearchJob(BEST_ARM, 3, key=KEY, **options), 3, tmp_path, chunk_size=2)
    alone = find_hard_instance(jax.random.fold_in(KEY, 2), BEST_ARM, 3, **options)
    assert results["bound"][2] == alone.bound and len(set(results["bound"])) == 3
    for bound, certificate in zip(results["bound"], results["certificate"], strict=True):
        assert verify_certificate(json.loads(certificate)) == pytest.approx(bound, rel=1e-12)
