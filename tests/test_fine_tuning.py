"""Runs that start from another run's weights or features."""

import jax
import numpy as np
import pytest
from helpers import TINY_CONFIG, assert_trees_close, configure, normal, plain_card, random_variables, untrained_model

import consign_jax
from consign_jax import UserError
from consign_jax.config import AugmentConfig, DataConfig, ModelConfig, Preprocessing, TranslationConfig
from consign_jax.config_file import resolve_config
from consign_jax.corpora.source import open_corpus
from consign_jax.corpora.synthetic.corpus import Sentence, write_corpus
from consign_jax.inference.features import write_features
from consign_jax.models.inputs import Inputs
from consign_jax.storage.checkpoints import load_variables
from consign_jax.storage.model_folder import load_model
from consign_jax.training.start import starting_point
from consign_jax.training.tasks.translation import Translation

# With no learning to speak of, a run ends with the weights that it started from.
STILL = {"stages.keypoints.learning_rate": "1e-12", "stages.keypoints.epochs": "1", "decoding.beam_widths": "0"}


def train(corpus, workdir, settings):
    config = resolve_config(TINY_CONFIG, {key: str(value) for key, value in {"data.root": corpus, **settings}.items()})
    return consign_jax.train(config, workdir)


@pytest.fixture(scope="module")
def source(small_corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("source")
    train(small_corpus, workdir, {"stages.pretrain.epochs": 0, "decoding.beam_widths": 0})
    return workdir / "model"


@pytest.fixture
def other_corpus(tmp_path):
    return write_corpus(tmp_path / "corpus", [Sentence(["HAIL", "SUN"][: 1 + i % 2]) for i in range(6)], (48, 40))


def test_fine_tuning_keeps_the_weights_and_sizes_and_adds_to_the_vocabulary(source, other_corpus, tmp_path):
    results = train(other_corpus, tmp_path / "run", {**STILL, "weights.start_from": source, "model.width": 64})
    (old_card, old, _), (card, new, _) = load_model(source), load_model(tmp_path / "run")
    assert card.glosses == tuple(sorted(["HAIL", *old_card.glosses])) and len(old_card.glosses) > 5
    assert (card.architecture, list(results["stages"])) == (old_card.architecture, ["keypoints"])
    before, after = (variables["params"].pop("keypoints_classifier")["kernel"] for variables in (old, new))
    assert_trees_close(new["params"], old["params"], 1e-6)
    hail = 1 + card.glosses.index("HAIL")
    assert_trees_close(np.delete(after, hail, 1), before, 1e-6)
    assert np.abs(after[:, hail]).max() < 1e-6
    with pytest.raises(UserError, match="starting weights"):
        train(other_corpus, tmp_path / "run", {**STILL, "stages.pretrain.epochs": 0})


def test_another_keypoint_layout_restarts_only_the_first_layer(source, other_corpus, tmp_path, logged):
    for file in (other_corpus.parent / "keypoints").iterdir():
        np.save(file, np.load(file)[:, [0, 9, 10], :2])
    train(other_corpus, tmp_path / "run", {**STILL, "weights.start_from": source})
    old, new = (load_model(folder).variables["params"] for folder in (source, tmp_path / "run"))
    assert_trees_close(new["keypoints_front_end"]["conv0"], old["keypoints_front_end"]["conv0"], 1e-6)
    assert any("starts afresh" in line for line in logged)


def test_a_stream_that_the_model_lacks_is_refused(source, other_corpus, tmp_path):
    with pytest.raises(UserError, match=r"--config\.model\.streams=keypoints"):
        train(other_corpus, tmp_path / "run", {"weights.start_from": source, "model.streams": "rgb"})


def test_a_run_that_only_pretrained_gives_its_conformer(small_corpus, other_corpus, tmp_path):
    assert list(train(small_corpus, tmp_path / "pre", {"stages.keypoints.epochs": 0})) == ["synthetic", "stages"]
    train(other_corpus, tmp_path / "run", {**STILL, "weights.start_from": tmp_path / "pre"})
    expected = load_variables(tmp_path / "pre/stages/pretrain/best/weights")["params"]["conformer"]
    assert_trees_close(load_model(tmp_path / "run").variables["params"]["keypoints_conformer"], expected, 1e-6)


def test_our_own_features_are_a_corpus_with_the_same_steps(source, small_corpus, tmp_path):
    manifest = write_features(source, small_corpus, tmp_path / "features", DataConfig())
    clip, written = open_corpus(small_corpus).clips[0], open_corpus(manifest).clips[0]
    features = consign_jax.load(source).features(clip.keypoints)
    assert features.shape == (-(-len(np.load(clip.keypoints)) // 4), 16) and written.glosses == clip.glosses
    np.testing.assert_allclose(np.load(written.features), features, atol=1e-4)

    results = train(manifest.parent, tmp_path / "run", {"model.streams": "features", "stages.pretrain.epochs": 0})
    assert results["stages"]["features"]["too_short"] == {}
    assert len(consign_jax.load(tmp_path / "run").features(written.features)) == len(features)


def test_a_model_without_cmra_stays_without(tmp_path):
    settings = Preprocessing(fps=25, frame_size=(8, 8), stored_size=None, keypoint_count=133)
    folder = untrained_model(tmp_path / "model", settings, streams=("heatmap", "keypoints"), cmra=False)
    config = configure(None, model__streams="heatmap,keypoints", weights__start_from=folder)
    assert config.model.cmra and not starting_point(config)[0].model.cmra


@pytest.mark.parametrize(
    ("rate", "momentum", "moving"), [(0, 0.9, {"feed_forward_2d"}), (1, 0.5, {"feed_forward_2d", "resnet"})]
)
def test_resnets_statistics_follow_its_rate_and_the_momentum(rate, momentum, moving):
    def changes(momentum):
        model = ModelConfig(
            translator="spatio_temporal",
            encoder={"resnet_width": 0.1, "resnet_layers": 1},
            image_size=16,
            width=8,
            norm_momentum=momentum,
        )
        card = plain_card(
            model,
            Preprocessing(fps=25, frame_size=(8, 8), stored_size=(8, 8), keypoint_count=None),
            glosses=("A",),
            tokens=("a",),
        )
        task = Translation(card, AugmentConfig(), np.float32, TranslationConfig(backbone_rate=rate), list)
        inputs = Inputs(np.zeros((1, 2), int), {"rgb": normal(1, 2, 16, 16, 3)})
        variables = random_variables(lambda key: task.encoder.init(key, inputs, train=False))
        apply = jax.jit(
            lambda x: task.encoder.apply(x, inputs, train=True, rngs=jax.random.key(0), mutable="batch_stats")
        )
        moves = jax.tree.map(np.subtract, apply(variables)[1]["batch_stats"], variables["batch_stats"])
        return {name: np.concatenate(jax.tree.leaves(x)) for name, x in moves.items()}

    found, whole = changes(momentum), changes(0)
    assert {name for name, x in found.items() if x.any()} == moving
    assert_trees_close(found, {name: (1 - momentum) * x for name, x in whole.items()}, 1e-4)
