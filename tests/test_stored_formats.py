"""What earlier releases stored still opens. Each archive was written by its release, from invented data."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_trees_close

import consign_jax
from consign_jax.storage.checkpoints import load_variables


@pytest.fixture(params=[1, 2], ids="format {}".format)
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("data") / f"format_{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    monkeypatch.chdir(tmp_path)
    record = json.loads(Path("workdir/config.json").read_text())
    assert record["format_version"] == request.param
    return record["config"], json.loads(Path("workdir/results.json").read_text())


def test_a_video_model_gives_the_features_that_it_gave(stored):
    """Format 1 has a two-stream recogniser, and format 2 a translator."""
    model = consign_jax.load("video_model")
    features = model.features("clip", None if model.card.architecture.translator else "clip.npy")
    # Those releases rounded each pixel's colour to a whole level, which moves the translator's larger features most.
    tolerance = 2e-2 if model.card.architecture.translator else 5e-3
    np.testing.assert_allclose(features, np.load("clip_features.npy"), atol=tolerance)


def test_a_finished_workdir_keeps_its_results_and_its_model_repeats_them(stored, consign):
    config, results = stored
    assert consign_jax.train(config, "workdir") == results
    assert json.loads(consign("evaluate", "workdir", "corpus", "--json").out) == {**results["test"], "split": "test"}


def test_a_stopped_workdir_resumes_from_its_checkpoint(stored, logged):
    config, results = stored
    weights = load_variables(Path("workdir/model/weights"))
    Path("workdir/results.json").unlink()
    for name in ("model", "stages/keypoints/best", "stages/keypoints/checkpoints/40"):
        shutil.rmtree(Path("workdir", name))
    assert consign_jax.train(config, "workdir")["test"] == results["test"]
    assert "resuming stage keypoints at step 39 of 40" in logged
    assert_trees_close(load_variables(Path("workdir/model/weights")), weights, 1e-2)
