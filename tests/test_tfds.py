import json
import shutil
import sys

import cv2
import numpy as np
import pytest
from helpers import TINY_CONFIG, need_module

from consign_jax.config_file import resolve_config
from consign_jax.corpora.source import open_corpus
from consign_jax.main import main
from consign_jax.recordings.jpeg import decode_frame
from consign_jax.training.data import open_corpora, prepare_corpora

SETTINGS = {"model.streams": "rgb,heatmap", "model.image_size": "32"}


@pytest.fixture(scope="module")
def tfds():
    return need_module("tensorflow_datasets")


@pytest.fixture(scope="module")
def published(tfds, small_corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tfds") / "weather"
    flags = [f"--config.{key}={value}" for key, value in {**SETTINGS, "data.root": small_corpus}.items()]
    assert main(["prepare", "--config", str(TINY_CONFIG), *flags, "--tfds", str(folder)]) == 0
    return folder


def prepared(root):
    config = resolve_config(TINY_CONFIG, {**SETTINGS, "data.root": str(root)})
    clips = prepare_corpora(config, open_corpora(config)).main
    return {clip.id: (clip, clips[index]) for index, clip in enumerate(clips.clips)}


def test_tfds_itself_reads_a_published_corpus_without_tensorflow(tfds, published, small_corpus):
    source = tfds.builder_from_directory(published).as_data_source(split="validation")
    clips = {clip.id: clip for clip in open_corpus(small_corpus).split("dev")}
    assert len(source) == 3 and "tensorflow" not in sys.modules
    for example in source:
        clip = clips[example["id"].decode()]
        assert example["gloss"].decode() == " ".join(clip.glosses)
        assert len(example["video"]) == len(example["keypoints"]) == len(np.load(clip.keypoints))


def test_a_published_corpus_gives_the_same_training_data(published, small_corpus):
    original, again = prepared(small_corpus), prepared(published.parent)
    assert set(original) == set(again)
    for name, (clip, record) in original.items():
        other, copy = again[name]
        assert (other.glosses, other.text, other.signer, other.split) == (
            clip.glosses,
            clip.text,
            clip.signer,
            clip.split,
        )
        np.testing.assert_allclose(copy.points, record.points, atol=0.03)
        assert cv2.PSNR(decode_frame(copy.frames[-1]), decode_frame(record.frames[-1])) > 35


def test_a_class_that_a_dataset_names_is_never_imported(published, tmp_path, monkeypatch, logged):
    folder = shutil.copytree(published, tmp_path / "dataset")
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    features = json.loads((folder / "features.json").read_text())
    features["featuresDict"]["features"]["keypoints"]["pythonClassName"] = "planted.Pose"
    (folder / "features.json").write_text(json.dumps(features))
    corpus = open_corpus(folder)
    assert corpus.has("video") and not corpus.has("keypoints")
    assert any("passing over the feature 'keypoints'" in line for line in logged)
