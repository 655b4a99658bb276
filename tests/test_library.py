"""The Python interface: arrays, n-best lists, batches of clips, and one's own code in training."""

import dataclasses
import json

import numpy as np
import optax
import pytest
from helpers import configure, curve, untrained_model

import consign_jax
from consign_jax import UserError
from consign_jax.config import Preprocessing
from consign_jax.files import video
from consign_jax.files.video import Span

QUICK = {"stages.pretrain.epochs": 0, "decoding.beam_widths": 0}


@pytest.fixture(scope="module")
def model(keypoint_run):
    return consign_jax.load(str(keypoint_run))


@pytest.fixture(scope="module")
def clips(small_corpus):
    return consign_jax.open_corpus(str(small_corpus), fps=25).clips


def test_every_public_name_is_listed_and_documented():
    assert {"Inputs", "open_corpus", "score", "train"} <= set(dir(consign_jax))
    assert [name for name in dir(consign_jax) if not getattr(consign_jax, name).__doc__] == []


def test_keypoints_in_memory_give_what_their_file_gives(model, clips, tmp_path):
    array, expected = np.load(clips[0].keypoints), model.transcribe(clips[0].keypoints).glosses
    np.save(tmp_path / "twice.npy", np.concatenate([array[::-1], array]))
    mapped = np.load(tmp_path / "twice.npy", mmap_mode="r")[len(array) :]
    for arguments in ([array], [None, array], [clips[0].video, array], [mapped], [array.tolist()]):
        assert model.transcribe(*arguments).glosses == expected != ()
    assert model.transcribe(array.repeat(2, 0) * [3, 3, 1], fps=50, frame_size=(144, 120)).glosses == expected
    assert [timed.gloss for timed in model.stream(keypoints=iter(array))] == [timed.gloss for timed in expected]
    with pytest.raises(UserError, match="the array has 5 points a frame, where 133 are expected"):
        model.transcribe(array[:, :5])


def test_frames_in_memory_give_what_their_video_gives(clips, tmp_path):
    settings = Preprocessing(fps=10, frame_size=(30, 40), stored_size=(12, 16), keypoint_count=None)
    encoder = {"resnet_width": 0.1, "resnet_layers": 1}
    model = consign_jax.load(
        untrained_model(tmp_path / "m", settings, tokens=("x", "y"), translator="rnn", encoder=encoder)
    )
    frames = np.stack([image[..., ::-1] for _, image in video.timed_frames(clips[0].video, Span(), 25)])
    for given in (frames, list(frames)):
        np.testing.assert_array_equal(model.features(given, fps=25), model.features(clips[0].video))
    with pytest.raises(UserError, match="frames are uint8 RGB"):
        model.features(frames / 255)


def test_a_model_of_two_hands_takes_them_from_a_whole_body(clips, tmp_path):
    settings = Preprocessing(fps=25, frame_size=(48, 40), stored_size=None, keypoint_count=42)
    model, hands = consign_jax.load(untrained_model(tmp_path / "m", settings)), np.load(clips[0].keypoints)[:, 91:]
    holistic = np.concatenate([np.full((len(hands), 501, 3), 9), hands], 1)
    np.testing.assert_array_equal(model.features(holistic), model.features(hands))


def test_alternatives_are_ranked_by_their_likelihood_under_the_log_probabilities(model, clips):
    transcript, log_probs = model.transcribe(clips[1].keypoints, alternatives=4), model.log_probs(clips[1].keypoints)
    assert log_probs.shape == (-(-len(np.load(clips[1].keypoints)) // 4), len(model.glosses) + 1)
    readings, scores = list(map(str, transcript.alternatives)), [x.score for x in transcript.alternatives]
    assert readings[0] == str(transcript) and len(set(readings)) == 4 and scores == sorted(scores, reverse=True)
    labels = np.array([[1 + model.glosses.index(gloss) for gloss in transcript.alternatives[0].glosses]])
    exact = -optax.ctc_loss(log_probs[None], np.zeros((1, len(log_probs))), labels, np.zeros(labels.shape))[0]
    assert (
        scores[0] == pytest.approx(float(exact), abs=0.05)
        and len(json.loads(json.dumps(transcript.to_dict()))["alternatives"]) == 4
    )


def test_a_batch_gives_what_each_clip_gives_alone(model, clips):
    first = np.load(clips[0].keypoints)
    given = [clips[1].keypoints, np.tile(first, (4, 1, 1)), first, first[:1].repeat(9, 0), clips[2].keypoints]
    together, alone = model.transcribe_batch(given), list(map(model.transcribe, given))
    assert list(map(str, together)) == list(map(str, alone)) and str(together[0]) != str(together[2])
    assert [x.notes for x in together] == [x.notes for x in alone] and together[3].notes


def test_score_gives_what_the_command_prints(tmp_path, consign):
    sides = {"ref": ["A B C", "D E"], "hyp": ["A X C", ""]}
    for name, lines in sides.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    for metric in ("wer", "bleu"):
        printed = consign("score", "--ref", tmp_path / "ref", "--hyp", tmp_path / "hyp", "--metric", metric, "--json")
        assert consign_jax.score(*sides.values(), metric) == json.loads(printed.out)
    with pytest.raises(UserError, match="lists with a string for each clip"):
        consign_jax.score("A B", "A C")


def test_batches_hold_every_clip_once_an_epoch_and_only_train_is_augmented(small_corpus):
    data = consign_jax.Dataset(configure(small_corpus))
    batches = list(data.batches(epochs=2))
    assert sorted(index for batch in batches for index in batch.clips.ravel() if index >= 0) == sorted([*range(12)] * 2)
    for batch in batches:
        assert (batch.inputs.slots >= 0).sum() == 4 * batch.steps.sum()
        labels = batch.labels[0, 0, : batch.label_lengths[0, 0]]
        assert tuple(data.glosses[label - 1] for label in labels) == data.clips("train")[batch.clips[0, 0]].glosses
    for split, differs in (("train", True), ("dev", False)):
        one, other = (np.nan_to_num(next(data.batches(split, seed=seed)).inputs.arrays["keypoints"]) for seed in (0, 1))
        assert (one != other).any() == differs


def test_a_callback_an_own_loss_and_an_own_stage(small_corpus, tmp_path):
    def blanks(logits, batch):
        return (logits["keypoints"][..., 0] ** 2).mean()

    def with_warm_up(stages):
        return [dataclasses.replace(stages[0], name="warm_up"), *stages]

    seen, config = [], configure(small_corpus, QUICK)
    own = {"loss": blanks, "edit_stages": with_warm_up}
    results = consign_jax.train(config, tmp_path, callback=lambda *call: seen.append(call), **own)
    assert list(results["stages"]) == ["warm_up", "keypoints"]
    losses = [metrics for stage, _, metrics in seen if stage == "keypoints" and "train/loss" in metrics]
    np.testing.assert_allclose([x["train/loss"] for x in losses], curve(tmp_path, "keypoints", "train/loss"))
    first = losses[0]
    assert first["train/loss"] == pytest.approx(first["train/loss_keypoints"] + first["train/loss_own"])
    assert first["train/loss_own"] > 0 and "dev/wer" in seen[-1][2]
    with pytest.raises(UserError, match="own loss: blanks there, None now"):
        consign_jax.train(workdir=tmp_path)
