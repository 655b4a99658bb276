"""Precision and rematerialisation follow the device."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_trees_close, configure, curve

import consign_jax
from consign_jax.devices import precision
from consign_jax.devices.precision import inference_dtype, training_dtype
from consign_jax.storage.checkpoints import load_variables
from consign_jax.training import fitting, loop

DEVICES = {
    "CPU": (SimpleNamespace(platform="cpu"), "float32", ["float32"]),
    "V100": (SimpleNamespace(platform="gpu", compute_capability="7.0"), "float16", ["float32", "float16"]),
    "T4": (SimpleNamespace(platform="gpu", compute_capability="7.5"), "float16", ["float32", "float16"]),
    "A100": (SimpleNamespace(platform="gpu", compute_capability="8.0"), "bfloat16", ["float32", "bfloat16", "float16"]),
    "B200": (
        SimpleNamespace(platform="gpu", compute_capability="10.0"),
        "bfloat16",
        ["float32", "bfloat16", "float16"],
    ),
    "TPU": (SimpleNamespace(platform="tpu"), "bfloat16", ["float32", "bfloat16"]),
}
SETTINGS = {"stages.pretrain.epochs": 0, "decoding.beam_widths": 0}


@pytest.mark.parametrize("name", DEVICES)
def test_a_device_trains_in_its_best_precision_and_infers_in_the_scored_one_if_it_has_it(name):
    device, best, native = DEVICES[name]
    assert (training_dtype("auto", device), training_dtype("float32", device)) == (best, "float32")
    for scored_in in ("float32", "bfloat16", "float16"):
        assert inference_dtype(scored_in, device) == (scored_in if scored_in in native else "float32")


def test_float16_learns_as_float32_does_and_its_model_remembers_it(keypoint_run, tmp_path, monkeypatch, logged):
    config = json.loads((keypoint_run / "config.json").read_text())["config"] | {"precision": "float16"}
    # So high that the first steps overflow.
    monkeypatch.setattr(precision, "_FIRST_LOSS_SCALE", 2.0**17)
    half, full = consign_jax.train(config, tmp_path), json.loads((keypoint_run / "results.json").read_text())
    assert 0 < half["stages"]["keypoints"]["non_finite_steps"] < 12 and not any("not finite" in line for line in logged)
    assert half["test"]["wer"] <= full["test"]["wer"] + 5
    first, *_, last = curve(keypoint_run, "keypoints", "train/loss")
    assert curve(tmp_path, "keypoints", "train/loss")[-1] < last + 0.01 * first

    assert consign_jax.load(tmp_path).network.encoder.dtype == np.float32
    monkeypatch.setattr(precision, "native_precisions", lambda device: ("bfloat16", "float16", "float32"))
    assert [consign_jax.load(run).network.encoder.dtype for run in (tmp_path, keypoint_run)] == [np.float16, np.float32]


def test_a_run_resumes_with_its_loss_scale_or_on_a_device_that_needs_none(small_corpus, tmp_path, monkeypatch, logged):
    config = configure(small_corpus, SETTINGS, logging__checkpoint_seconds=0)

    def resumed_from_the_last_step_but_one():
        (tmp_path / "results.json").unlink()
        last = max(tmp_path.glob("stages/keypoints/checkpoints/*"), key=lambda path: int(path.name))
        for folder in (tmp_path / "model", tmp_path / "stages/keypoints/best", last):
            shutil.rmtree(folder)
        consign_jax.train(config, tmp_path)
        assert f"resuming stage keypoints at step {int(last.name) - 1} of {last.name}" in logged
        logged.clear()
        return load_variables(tmp_path / "model/weights")

    with monkeypatch.context() as on_a_t4:
        on_a_t4.setattr(precision, "native_precisions", lambda device: ("float16", "float32"))
        consign_jax.train(config, tmp_path)
        unbroken = load_variables(tmp_path / "model/weights")
        assert_trees_close(resumed_from_the_last_step_but_one(), unbroken, 0)
    assert_trees_close(resumed_from_the_last_step_but_one(), unbroken, 0.02)


def test_activations_are_recomputed_only_where_the_step_would_not_fit(small_corpus, tmp_path, monkeypatch):
    class Chosen(Exception):
        pass

    def choose(task, *arguments):
        plain = fitting.fitted_step(task, *arguments, 2**40)
        needed = fitting.planned_bytes(plain.run)
        tight = fitting.fitted_step(task, *arguments, needed)
        assert (plain.remat, tight.remat) == (False, True)
        assert not fitting.fitted_step(task.with_remat(False), *arguments, 1).remat, "a setting is obeyed"
        raise Chosen

    monkeypatch.setattr(loop, "fitted_step", lambda *arguments: choose(*arguments[:-1]))
    with pytest.raises(Chosen):
        consign_jax.train(configure(small_corpus, SETTINGS), tmp_path)
    assert fitting.memory_limit() > 2**30
