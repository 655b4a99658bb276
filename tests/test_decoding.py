import itertools
from collections import defaultdict

import numpy as np
import pytest
from helpers import collapse, log_softmax, sequence_probabilities

from consign_jax import beam_search
from consign_jax.config import Decoding
from consign_jax.decoding.alignment import label_steps
from consign_jax.decoding.ensemble import Decoder
from consign_jax.decoding.greedy import greedy_decode
from consign_jax.inference.transcript import find_spikes
from consign_jax.metrics.wer import word_error_rate


def found(beams, clip):
    rows = zip(*(np.asarray(field[clip]) for field in beams), strict=True)
    pairs = [(tuple(labels[:length].tolist()), np.exp(score)) for labels, length, score in rows if score > -np.inf]
    assert len(dict(pairs)) == len(pairs), "a prefix is held twice"
    return dict(pairs)


def spikes(path, classes=4, height=6.0):
    return log_softmax(height * np.eye(classes)[path])


def textbook_search(log_probs, width):
    beams = {(): (1.0, 0.0)}
    for probs in np.exp(log_probs.astype(np.float64)):
        grown = defaultdict(lambda: [0.0, 0.0])
        for prefix, (in_blank, in_label) in beams.items():
            grown[prefix][0] += (in_blank + in_label) * probs[0]
            for label in range(1, len(probs)):
                repeats = prefix[-1:] == (label,)
                grown[prefix][1] += repeats * in_label * probs[label]
                grown[(*prefix, label)][1] += (in_blank + (not repeats) * in_label) * probs[label]
        beams = dict(sorted(grown.items(), key=lambda item: -sum(item[1]))[:width])
    return {prefix: sum(parts) for prefix, parts in beams.items()}


def test_a_wide_beam_finds_every_sequence_with_its_exact_probability():
    log_probs = log_softmax(2 * np.random.default_rng(0).normal(size=(12, 5, 3)))
    lengths = np.arange(12) % 6
    padded = np.where(np.arange(5)[:, None] < lengths[:, None, None], log_probs, np.nan)
    beams = beam_search(padded, lengths, 32)
    for clip, length in enumerate(lengths):
        assert found(beams, clip) == pytest.approx(sequence_probabilities(log_probs[clip, :length]), rel=1e-4)
        assert list(found(beams, clip).values()) == sorted(found(beams, clip).values(), reverse=True)


@pytest.mark.parametrize(("width", "classes"), [(1, 5), (3, 3), (4, 12)])
def test_a_narrow_beam_agrees_with_the_textbook_search(width, classes):
    log_probs = log_softmax(1.5 * np.random.default_rng(width).normal(size=(40, 14, classes)))
    beams = beam_search(log_probs, np.full(40, 14), width)
    for clip in range(40):
        assert found(beams, clip) == pytest.approx(textbook_search(log_probs[clip], width), rel=1e-3, abs=0)


@pytest.mark.parametrize("width", [0, 3])
def test_real_repeats_are_kept(width):
    decoder = Decoder({"rgb": [spikes([1, 1, 0, 1, 2, 2, 0]), spikes([0, 0])]}, ["rgb"])
    assert decoder.decode(Decoding(rule="rgb", beam_width=width)) == [(1, 1, 2), ()]


def test_the_beam_sums_paths_where_greedy_takes_one():
    log_probs = np.log(np.array([[0.6, 0.4]] * 2, np.float32))
    assert greedy_decode(log_probs) == ()
    assert found(beam_search(log_probs[None], np.array([2]), 2), 0) == pytest.approx({(1,): 0.64, (): 0.36})


def test_the_length_penalty_favours_longer_output():
    decoder = Decoder({"rgb": [np.log(np.array([[0.52, 0.48]], np.float32))]}, ["rgb"])
    assert decoder.decode(Decoding(rule="rgb", beam_width=2)) == [()]
    assert decoder.decode(Decoding(rule="rgb", beam_width=2, length_penalty=1)) == [(1,)]


def test_rescoring_survives_heads_that_spike_at_different_steps():
    outputs = {"a": [spikes([1, 0, 0, 2])], "b": [spikes([0, 1, 0, 2])], "c": [spikes([0, 0, 1, 2])]}
    decoder = Decoder(outputs, list(outputs))
    assert decoder.decode(Decoding(rule="mean")) == [(2,)]
    assert decoder.decode(Decoding(rule="rescore")) == [(1, 2)]
    np.testing.assert_allclose(np.exp(decoder.log_probs("mean")), np.exp(list(outputs.values())).mean(0), rtol=1e-5)


def test_rescoring_uses_exact_likelihoods():
    random = np.random.default_rng(3)
    outputs = {head: [log_softmax(random.normal(size=(steps, 3))) for steps in (5, 2, 4)] for head in "ab"}
    for clip, hypotheses in enumerate(Decoder(outputs, ["a", "b"]).candidates("rescore", 3)):
        exact = [sequence_probabilities(outputs[head][clip]) for head in "ab"]
        assert len(hypotheses) >= 3
        for labels, score in hypotheses:
            assert score == pytest.approx(np.log([table[labels] for table in exact]).mean(), rel=1e-4)


@pytest.mark.parametrize("labels", [(), (1,), (1, 1), (2, 1, 2)])
def test_alignment_follows_the_best_path(labels):
    log_probs = log_softmax(np.random.default_rng(len(labels)).normal(size=(6, 3)))
    paths = [path for path in itertools.product(range(3), repeat=6) if collapse(path) == labels]
    best = max(paths, key=lambda path: log_probs[np.arange(6), list(path)].sum())
    path = np.zeros(6, int)
    for label, steps in zip(labels, label_steps(log_probs, labels), strict=True):
        path[steps] = label
    assert tuple(path) == best


def test_a_spike_has_its_steps_and_its_highest_probability():
    sure = pytest.approx(np.exp(6) / (np.exp(6) + 3), abs=1e-4)
    assert find_spikes((1, 2), spikes([0, 1, 1, 0, 2])) == [(1, 1, 3, sure), (2, 4, 5, sure)]


def test_wer_counts_over_the_whole_corpus():
    references = [("A", "B", "C"), ("D",), ("loc-E", "F")]
    score = word_error_rate(references, [("A", "X", "C", "Y"), (), ("loc-E", "F")])
    assert [score[key] for key in ("substitutions", "deletions", "insertions", "reference_words")] == [1, 1, 1, 6]
    assert score["wer"] == 50


@pytest.mark.parametrize("rule", ["rgb", "rescore"])
def test_clips_that_fill_many_batches_keep_their_own_results(rule):
    random = np.random.default_rng(0)
    paths = [random.integers(0, 4, length) for length in random.integers(1, 100, 150)]
    outputs = [spikes(path, height=20.0) for path in paths]
    decoder = Decoder({"rgb": outputs, "heatmap": outputs}, ["rgb", "heatmap"])
    assert decoder.decode(Decoding(rule=rule, beam_width=2)) == [collapse(path) for path in paths]
