"""Runs that are stopped, run twice, or run on other devices, each in a process of its own."""

import json
import shutil
import signal

import numpy as np
import pytest
from helpers import TINY_CONFIG, assert_trees_close, curve, run, start

import consign_jax
from consign_jax import UserError
from consign_jax.config_file import resolve_config
from consign_jax.storage.checkpoints import load_variables
from consign_jax.storage.workdir import Workdir

SETTINGS = {"stages.pretrain.epochs": "8", "stages.keypoints.epochs": "16", "decoding.beam_widths": "2"}


def command(corpus, workdir, *more):
    flags = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    return ["--config", TINY_CONFIG, f"--config.data.root={corpus}", "--workdir", workdir, *flags, *more]


def configure(corpus, **overrides):
    return resolve_config(TINY_CONFIG, {**SETTINGS, "data.root": str(corpus), **overrides})


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture(scope="module")
def unbroken(small_corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unbroken")
    run(*command(small_corpus, workdir))
    return workdir


def test_a_run_that_is_stopped_again_and_again_ends_like_an_unbroken_one(small_corpus, unbroken, tmp_path):
    def stop(signal_number, after, *more):
        process, lines = start(*command(small_corpus, tmp_path, *more)), []
        for line in process.stderr:
            lines.append(line)
            if after(line):
                process.send_signal(signal_number)
                break
        log = "".join(lines) + process.communicate()[1]
        assert "Traceback" not in log, log
        return process.returncode, log

    def saved_step(log, stage):
        return log.split(f"saving stage {stage} at step ")[1].split(";")[0]

    status, first = stop(signal.SIGTERM, lambda line: "pretrain step" in line)
    assert status == 128 + signal.SIGTERM
    status, second = stop(signal.SIGINT, lambda line: "keypoints step" in line, "--config.data.workers=1")
    assert status == 128 + signal.SIGINT
    assert f"resuming stage pretrain at step {saved_step(first, 'pretrain')} " in second

    # With a checkpoint at every step, this kill lands in the middle of writing one.
    status, third = stop(signal.SIGKILL, lambda line: "keypoints step" in line, "--config.logging.checkpoint_seconds=0")
    assert status == -signal.SIGKILL
    assert f"resuming stage keypoints at step {saved_step(second, 'keypoints')} " in third
    status, _ = stop(signal.SIGKILL, lambda line: "as chosen on dev" in line)
    assert status == -signal.SIGKILL and not (tmp_path / "results.json").exists()

    moved = shutil.copytree(small_corpus.parent, tmp_path / "moved")
    run(*command(moved, tmp_path))
    assert_trees_close(load_variables(tmp_path / "model/weights"), load_variables(unbroken / "model/weights"), 0)
    for name in ("results.json", "model/model.json", "hypotheses/test.jsonl"):
        assert (tmp_path / name).read_text() == (unbroken / name).read_text()


def test_a_finished_run_returns_its_results_and_changes_nothing(small_corpus, unbroken):
    before = contents(unbroken)
    assert consign_jax.train(configure(small_corpus), unbroken) == json.loads((unbroken / "results.json").read_text())
    assert contents(unbroken) == before


def test_another_experiment_is_refused_by_name_and_nothing_is_overwritten(small_corpus, unbroken, tmp_path):
    before = contents(unbroken)
    with pytest.raises(UserError, match=r"model\.width: 16 there, 32 now"):
        consign_jax.train(configure(small_corpus, **{"model.width": "32"}), unbroken)
    manifest = shutil.copytree(small_corpus.parent, tmp_path / "corpus") / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("RAIN", "HAIL", 1))
    with pytest.raises(UserError, match=r"corpus\.glosses"):
        consign_jax.train(configure(manifest), unbroken)
    assert contents(unbroken) == before


@pytest.mark.parametrize("name", ["results.json", "config.json"])
def test_a_folder_with_someone_elses_files_is_refused(small_corpus, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(UserError, match=name):
        consign_jax.train(configure(small_corpus), tmp_path)
    assert contents(tmp_path) == {tmp_path / name: b"{}"}


def test_a_busy_workdir_is_refused(small_corpus, tmp_path):
    with Workdir(tmp_path).locked():
        assert "is busy" in run(*command(small_corpus, tmp_path), status=2).stderr


@pytest.mark.long
def test_the_default_batch_and_its_losses_are_the_same_on_one_and_eight_devices(small_corpus, tmp_path):
    more = ["--config.model.streams=rgb,heatmap", "--config.stages.joint.epochs=1", "--config.decoding.beam_widths=0"]
    more += [f"--config.stages.{stage}.epochs=0" for stage in ("pretrain", "rgb", "heatmap")]
    # A small rate, because Adam turns rounding noise in a tiny gradient into a full step.
    more += ["--config.stages.joint.learning_rate=1e-4", "--config.augment.rotation=0"]
    for devices in (1, 8):
        log = run(*command(small_corpus, tmp_path / str(devices), *more), devices=devices).stderr
        assert f"2 rows of 96 frames on {devices} x cpu" in log
    for tag, steps in (("train/loss", 4), ("train/gradient_norm", 1)):
        one, eight = (curve(tmp_path / name, "joint", tag)[:steps] for name in "18")
        assert len(one) == steps
        np.testing.assert_allclose(eight, one, rtol=2e-3)
    scores = json.loads(run("evaluate", tmp_path / "8", small_corpus, "--json").stdout)
    assert scores["wer"] == json.loads((tmp_path / "8/results.json").read_text())["test"]["wer"]


def test_a_stored_run_keeps_its_rows_on_devices_that_divide_neither_them_nor_their_frames(small_corpus, tmp_path):
    settings = {"stages.pretrain.epochs": "0", "stages.keypoints.epochs": "2", "batch.row_frames": "100"}
    results = consign_jax.train(configure(small_corpus, **settings, **{"batch.rows": "4"}), tmp_path)
    (tmp_path / "results.json").unlink()
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert "4 rows of 100 frames on 3 x cpu" in run(*command(small_corpus, tmp_path, *flags), devices=3).stderr
    assert json.loads((tmp_path / "results.json").read_text())["test"] == results["test"]
