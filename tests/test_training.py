"""The recipe, through the Python API."""

import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import assert_trees_close, configure, curve

import consign_jax
from consign_jax import UserError
from consign_jax.config import OptimizerConfig
from consign_jax.corpora.synthetic.corpus import Sentence, write_corpus
from consign_jax.devices.mesh import mesh_for
from consign_jax.storage.checkpoints import load_variables
from consign_jax.training.data import open_corpora, prepare_corpora
from consign_jax.training.stages import list_stages
from consign_jax.training.state import flattened, initial_state, make_optimizer, make_step, random_key, unflattened
from consign_jax.training.tasks.recognition import Recognition
from consign_jax.types import Batch


def stages_of(config):
    return {stage.name: stage for stage in list_stages(config, prepare_corpora(config, open_corpora(config)))}


def edited(manifest, folder, edit):
    """A copy of a corpus whose manifest rows have been through `edit`."""
    copy = shutil.copytree(manifest.parent, folder) / manifest.name
    rows = [line.split(",") for line in manifest.read_text().splitlines()]
    copy.write_text("\n".join(map(",".join, edit(rows))))
    return copy


def without(*columns):
    return lambda rows: [[cell for cell, name in zip(row, rows[0], strict=True) if name not in columns] for row in rows]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"model__streams": "rgb,heatmap"}, ["pretrain", "rgb", "heatmap", "joint"]),
        (
            {"model__streams": "rgb,heatmap", "stages__pretrain__epochs": 0, "stages__rgb__epochs": 0},
            ["heatmap", "joint"],
        ),
        ({"model__streams": "rgb"}, ["pretrain", "rgb"]),
        ({"model__translator": "consignformer"}, ["pretrain", "keypoints", "translation"]),
        ({"model__translator": "rnn"}, ["translation"]),
    ],
)
def test_switches_decide_the_stages(small_corpus, overrides, expected):
    config = configure(small_corpus, **overrides)
    stages = stages_of(config)
    assert list(stages) == expected
    assert stages[expected[-1]].task.card.architecture == config.model


def test_each_stage_starts_from_the_best_weights_of_those_before(small_corpus, tmp_path):
    # With no learning to speak of, a stage ends with the weights that it was handed.
    config = configure(
        small_corpus,
        model__streams="heatmap,keypoints",
        model__apn=False,
        decoding__beam_widths=0,
        stages__keypoints__learning_rate=1e-12,
        stages__joint__learning_rate=1e-12,
    )
    results = consign_jax.train(config, tmp_path)
    best = {
        name: load_variables(tmp_path / "stages" / name / "best" / "weights")["params"] for name in results["stages"]
    }
    for module in ("front_end", "conformer", "classifier"):
        for stream in ("heatmap", "keypoints"):
            assert_trees_close(best["joint"][f"{stream}_{module}"], best[stream][f"{stream}_{module}"], 1e-6)
    assert_trees_close(best["joint"]["fusion_conformer"], best["pretrain"]["conformer"], 1e-6)
    assert_trees_close(best["keypoints"]["keypoints_conformer"], best["pretrain"]["conformer"], 1e-6)
    assert_trees_close(load_variables(tmp_path / "model" / "weights")["params"], best["joint"], 0)
    with pytest.raises(AssertionError):
        assert_trees_close(best["heatmap"]["heatmap_conformer"], best["pretrain"]["conformer"], 1e-3)


def test_the_best_checkpoint_is_handed_on_not_the_last(small_corpus, tmp_path, monkeypatch):
    seen = []

    def scripted(self, variables, *rest):
        seen.append(jax.tree.map(np.array, variables))
        return {"wer": [50, 20, 20, 70][len(seen) - 1]}

    monkeypatch.setattr(Recognition, "validate", scripted)
    results = consign_jax.train(
        configure(small_corpus, stages__pretrain__epochs=0, stages__keypoints__epochs=4), tmp_path
    )
    assert results["stages"]["keypoints"]["wer"] == 20
    assert_trees_close(load_variables(tmp_path / "model" / "weights"), seen[2], 0)


def test_pretraining_on_another_unlabelled_corpus_beats_returning_the_input(small_corpus, tmp_path):
    sentences = [Sentence(["A", "B", "C"][: 1 + index % 3], signer=str(index % 5)) for index in range(40)]
    other = edited(write_corpus(tmp_path / "drawn", sentences), tmp_path / "other", without("gloss", "video", "split"))
    config = configure(
        small_corpus,
        data__pretrain_root=other,
        stages__pretrain__epochs=30,
        model__width=32,
        optimizer__weight_decay=OptimizerConfig().weight_decay,
    )
    assert len(stages_of(config)["pretrain"].clips) == 40
    scores = consign_jax.train(config, tmp_path / "run")["stages"]["pretrain"]
    assert scores["input_mse"] == pytest.approx(0.2**2, rel=0.05)
    assert scores["mse"] < 0.98 * scores["input_mse"]


def test_pretraining_for_the_pose_must_carry_it_through_the_conformer(small_corpus, tmp_path):
    settings = {"stages.pretrain.target": "pose", "stages.pretrain.epochs": 30, "stages.keypoints.epochs": 0}
    scores = consign_jax.train(configure(small_corpus, settings), tmp_path)["stages"]["pretrain"]
    assert curve(tmp_path, "pretrain", "train/loss")[0] > 0.5 > 2 * scores["input_mse"]
    assert scores["mse"] < 0.8 * curve(tmp_path, "pretrain", "dev/mse")[0]


def test_a_model_learns_and_short_clips_and_unseen_glosses_are_accounted_for(small_corpus, tmp_path, logged):
    def edit(rows):
        rows[1][3] = "SUN " * 10
        rows[-1][3] += " UNSEEN"
        return without("video")(rows)

    manifest = edited(small_corpus, tmp_path / "corpus", edit)
    config = configure(
        manifest, stages__pretrain__epochs=0, stages__keypoints__epochs=60, stages__keypoints__validate_every=60
    )
    results = consign_jax.train(config, tmp_path / "run")
    assert results["stages"]["keypoints"]["too_short"] == {"synthetic_00000": 60}
    assert any("1 clips are too short" in line and "row 2 (synthetic_00000)" in line for line in logged)

    recognizer = consign_jax.load(tmp_path / "run")
    assert "UNSEEN" not in recognizer.card.glosses
    references = [
        json.loads(line)["reference"] for line in (tmp_path / "run/hypotheses/test.jsonl").read_text().splitlines()
    ]
    assert references[-1].endswith("UNSEEN") and results["test"]["reference_words"] == len(" ".join(references).split())
    rows = [line.split(",") for line in manifest.read_text().splitlines()[2:13]]
    assert sum(str(recognizer.transcribe(manifest.parent / row[1])) == row[2] for row in rows) >= 9


@pytest.mark.parametrize(
    ("missing", "overrides", "message"),
    [
        ("video", {"model__streams": "rgb,heatmap"}, "has no video, which the rgb stream needs"),
        ("text", {"model__streams": "features"}, "has no features, which the features stream needs"),
        ("gloss", {}, "has no glosses"),
    ],
)
def test_a_corpus_that_lacks_an_input_is_refused_before_anything_is_made(
    small_corpus, tmp_path, missing, overrides, message
):
    manifest = edited(small_corpus, tmp_path / "corpus", without(missing))
    with pytest.raises(UserError, match=message):
        consign_jax.train(configure(manifest, **overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_corpus_of_video_alone_serves_the_rgb_stream(small_corpus, tmp_path):
    manifest = edited(small_corpus, tmp_path / "corpus", without("keypoints"))
    [stage] = stages_of(configure(manifest, model__streams="rgb", stages__pretrain__epochs=0)).values()
    assert len(stage.clips[0].frames) == stage.clips.lengths[0] and stage.clips[0].joints is None


@pytest.mark.parametrize("poisoned", ["loss", "gradient", "statistics"])
def test_a_non_finite_step_changes_neither_weights_nor_optimizer(poisoned):
    def loss(variables, batch, key):
        weight, x = variables["params"]["weight"], batch.lengths[0]
        value = {"loss": weight + 1 / x, "gradient": jnp.sqrt(weight * x), "statistics": weight}[poisoned]
        return value, ({"mean": 1 / x if poisoned == "statistics" else x}, {})

    optimizer, mesh = make_optimizer(OptimizerConfig()), mesh_for(1)
    step = make_step(loss, optimizer, mesh)
    state = initial_state({"params": {"weight": np.float32(2)}, "batch_stats": {"mean": np.float32(0)}}, optimizer)
    state = flattened(jax.device_get(state), lambda path: 1.0, mesh)
    state, _ = step(state, Batch(None, np.ones(1, np.float32), {}), random_key(0), 0.1, None)
    before = unflattened(state)
    after = unflattened(step(state, Batch(None, np.zeros(1, np.float32), {}), random_key(0), 0.1, None)[0])
    assert before.variables["params"]["weight"] < 2
    assert_trees_close((after.variables, after.optimizer), (before.variables, before.optimizer), 0)
    assert (after.step, after.skipped, before.skipped) == (2, 1, 0)


def test_a_run_that_diverges_stops_and_exports_nothing(small_corpus, tmp_path):
    config = configure(
        small_corpus, stages__pretrain__epochs=0, stages__keypoints__learning_rate=1e30, stages__keypoints__epochs=9
    )
    with pytest.raises(UserError, match="diverged"):
        consign_jax.train(config, tmp_path)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(("rate", "stalls"), [(1e-7, True), (1e-2, False)])
def test_a_stage_that_learns_nothing_is_reported_once_and_early(tmp_path, logged, rate, stalls):
    settings = {"data.synthetic.clips": "60,6,6", "data.synthetic.frame_size": "48,40", "stages.pretrain.epochs": 0}
    settings |= {"stages.keypoints.epochs": 16, "stages.keypoints.validate_every": 8, "logging.every_steps": 50}
    settings |= {"model.width": 32, "model.front_end_ctc": True, "stages.keypoints.learning_rate": rate}
    consign_jax.train(configure(None, settings), tmp_path)
    warnings = [message for message in logged if "stalled" in message]
    assert len(warnings) == stalls and all("after 5 of 16 epochs" in message for message in warnings)
    assert len(curve(tmp_path, "keypoints", "dev/wer")) == 2, "the early look chooses no checkpoint"


def test_decoupled_decay_is_adamw():
    params, gradients = {"w": jnp.array([1.0, -2.0])}, {"w": jnp.array([0.3, 0.1])}
    ours = make_optimizer(OptimizerConfig(decoupled_decay=True, weight_decay=0.1))
    updates = [
        o.update(gradients, o.init(params), params)[0] for o in (ours, optax.adamw(1.0, 0.9, 0.998, weight_decay=0.1))
    ]
    assert_trees_close(*updates, 1e-6)


def test_the_synthetic_signer_takes_any_sentences(tmp_path):
    sentences = [Sentence(["你好", "A", "A"], 'Hello, "you"', "test", "x", frames=33), Sentence(["B"], signer="y")]
    manifest = write_corpus(tmp_path / "corpus", sentences * 2, (42, 52))
    clips = stages_of(configure(manifest, model__streams="rgb"))["rgb"].clips
    assert dataclasses.astuple(clips.clips[0])[3:7] == (("你好", "A", "A"), 'Hello, "you"', "x", "test")
    assert (clips.lengths[0], clips.preprocessing.frame_size) == (33, (42, 52))
