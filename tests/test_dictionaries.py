"""Corpora of single signs: a folder for each sign, accuracy and top-5, and chains."""

import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import configure, log_softmax, normal, sequence_probabilities, write_counting_video

import consign_jax
from consign_jax import UserError, open_corpus
from consign_jax.batching.chains import ChainedClips
from consign_jax.config import AugmentConfig
from consign_jax.decoding.isolated import likeliest_glosses
from consign_jax.evaluation.scoring import score_rows
from consign_jax.training.data import open_corpora, prepare_corpora


def tree(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".npy"):
            np.save(folder / name, np.ones((5, 42, 2)))
        else:
            write_counting_video(folder / name, 2)
    return folder


def sign(number, frames, random):
    """Two points, of which the first moves in the sign's own direction."""
    angle = np.pi * number / 3
    path = np.sin(np.linspace(0, 6, frames))[:, None] * [np.cos(angle), np.sin(angle)]
    return 50 + np.stack([30 * path, 0 * path], 1) + random.normal(0, 0.5, (frames, 2, 2))


@pytest.fixture(scope="module")
def dictionary(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("dictionary"), np.random.default_rng(0)
    for number, gloss in enumerate("ABC"):
        for take in range(14):
            file = folder / ("train" if take < 12 else "test") / gloss / f"{take}.npy"
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, sign(number, random.integers(16, 24), random))
    return folder


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["thank you/1.npy", "train/1.npy"], [("thank_you", "train"), ("train", "train")]),
        (["Train/Hi/1.avi", "Train/no/1.avi", "val/HI/1.avi"], [("Hi", "train"), ("no", "train"), ("Hi", "dev")]),
        (["animals/cat/1.npy", "colours/red/1.npy", "colours/red/.1.npy"], [("cat", "train"), ("red", "train")]),
    ],
)
def test_a_folder_for_each_sign_is_a_corpus(tmp_path, names, expected):
    assert [(*clip.glosses, clip.split) for clip in open_corpus(tree(tmp_path, *names)).clips] == expected


def test_keypoints_beside_a_video_belong_to_it(tmp_path):
    clips = open_corpus(tree(tmp_path, "a/1.avi", "a/1.npy", "b/1.avi", "b/1.npy")).clips
    assert [clip.files for clip in clips] == [[tmp_path / x / "1.avi", tmp_path / x / "1.npy"] for x in "ab"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["videos/1.avi", "keypoints/1.npy"], "no folder for each sign"),
        (["train/1.npy", "test/1.npy"], "no folder for each sign"),
        (["a/1.npy", "b/1.npy", "1.npy"], "do not lie equally deep"),
        (["a/1.avi", "b/1.avi", "c/1.npy"], "keypoints with no video.*c/1"),
        (["train/a/1.npy", "more/b/1.npy"], "named after splits, and also more"),
    ],
)
def test_a_folder_that_is_no_clear_dictionary_is_refused(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        open_corpus(tree(tmp_path, *names))


def test_dev_never_takes_the_last_recording_of_a_sign(tmp_path):
    corpus = open_corpus(tree(tmp_path, "a/1.npy", "b/1.npy", "c/1.npy", "c/2.npy"))
    for seed in range(8):
        assert [clip.glosses for clip in corpus.with_dev_split(0.5, seed).split("dev")] == [("c",)]
    with pytest.raises(UserError, match="one recording of each sign"):
        replace(corpus, clips=corpus.clips[:3]).with_dev_split(0.5, 0)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_glosses_are_ranked_as_by_summing_over_all_paths(steps):
    log_probs = log_softmax(2 * normal(steps, 5))
    exact = sequence_probabilities(log_probs)
    assert likeliest_glosses(log_probs, 3) == tuple(sorted(range(1, 5), key=lambda label: -exact[label,])[:3])


def test_accuracy_counts_clips_with_no_error_and_only_where_every_clip_has_one_gloss():
    assert consign_jax.score(["A", "B", "C", "D"], ["A", "B B", "", "A"])["accuracy"] == 25
    assert "accuracy" not in consign_jax.score(["A", "B C"], ["A", "B C"])
    rows = [{"reference": gloss, "gloss": "A", "top5": ["A", "b"]} for gloss in "ABCD"]
    assert [score_rows(rows, protocol)["top5"] for protocol in ("plain", "sclite")] == [25, 50]


def test_each_epoch_chains_every_clip_once_with_no_jump_between_signs(dictionary):
    config = configure(dictionary, data__frame_size="100,100")
    train = prepare_corpora(config, open_corpora(config)).main.split("train")
    chained = ChainedClips(train, AugmentConfig(chain=4), row_frames=90, epochs=2, seed=0)
    for epoch in chained.by_epoch:
        glosses = Counter(gloss for index in epoch for gloss in chained.clips[index].glosses)
        assert glosses == Counter(clip.glosses[0] for clip in train.clips)
    assert {len(clip.glosses) for clip in chained.clips} >= {1, 2} and max(chained.lengths) <= 60 + 2 * 3
    assert [len(chained[index].joints) for index in range(len(chained))] == chained.lengths

    def largest_step(clips):
        return max(np.abs(np.diff(clips[index].joints[..., :2], axis=0)).max() for index in range(len(clips)))

    assert largest_step(chained) < 1.2 * largest_step(train)


def test_sentences_are_joined_whole_with_their_pixels_and_only_within_a_signer(small_corpus):
    config = configure(small_corpus, model__streams="rgb,keypoints")
    train = prepare_corpora(config, open_corpora(config)).main.split("train")
    train = replace(train, clips=tuple(replace(clip, signer=str(n % 2)) for n, clip in enumerate(train.clips)))
    joined = ChainedClips(train, AugmentConfig(join=3), row_frames=999, epochs=1, seed=0)
    assert len(joined) < len(train)
    for index, chain in enumerate(joined.clips):
        record = joined[index]
        starts = {
            record.frames.index(x.frames[5]): n for n in range(len(train)) if (x := train[n]).frames[5] in record.frames
        }
        members = [starts[start] for start in sorted(starts)]
        assert (
            chain.glosses == sum((train.clips[n].glosses for n in members), ()) and len({n % 2 for n in members}) == 1
        )
        assert len(record.frames) == len(record.points) >= sum(train.lengths[n] for n in members)


def test_a_chained_dictionary_gives_a_recogniser_of_sentences(dictionary, tmp_path, consign):
    settings = {"data.frame_size": "100,100", "augment.chain": 4, "stages.pretrain.epochs": 0, "decoding.lm_order": 2}
    settings |= {"stages.keypoints.epochs": 80, "stages.keypoints.validate_every": 80, "logging.every_steps": 100}
    results = consign_jax.train(configure(dictionary, settings), tmp_path)
    assert (results["test"]["accuracy"], results["test"]["top5"]) == (100, 100) and "without_lm" not in results["test"]
    assert "accuracy 100.00 %, top-5 100.00 %" in consign("evaluate", tmp_path, dictionary).out
    assert json.loads((tmp_path / "hypotheses/test.jsonl").read_text().splitlines()[0])["top5"][0] == "A"
    random = np.random.default_rng(1)
    sentence = np.concatenate([sign(number, 20, random) for number in (2, 0, 1, 2)])
    assert str(consign_jax.load(tmp_path).transcribe(keypoints=sentence)) == "C A B C"
