import jax
import numpy as np
import pytest
from helpers import log_softmax, sequence_probabilities

from consign_jax import beam_search, build_language_model
from consign_jax.config import Decoding
from consign_jax.decoding.ensemble import Decoder
from consign_jax.decoding.language_model import sentence_log_probs

# Label 3 never occurs.
SENTENCES, CLASSES = [(1, 2), (1, 2, 2), (2, 1, 2, 1), (1,), (1, 2)], 4


def witten_bell(label, history):
    """Counted afresh from the sentences at each call."""
    padded = [("begin", *sentence, 0) for sentence in SENTENCES]
    n = len(history)
    followers = [s[i] for s in padded for i in range(max(n, 1), len(s)) if s[i - n : i] == history]
    shorter = witten_bell(label, history[1:]) if history else 1 / CLASSES
    kinds = len(set(followers))
    return (followers.count(label) + kinds * shorter) / (len(followers) + kinds) if followers else shorter


def sentence_probability(labels, order):
    padded = ("begin", *labels, 0)
    return np.prod([witten_bell(padded[i], padded[max(0, i - order + 1) : i]) for i in range(1, len(padded))])


@pytest.mark.parametrize("order", [1, 2, 3, 5])
def test_the_automaton_gives_witten_bell_probabilities_that_sum_to_one(order):
    model = jax.device_put(build_language_model(SENTENCES, CLASSES, order))
    random = np.random.default_rng(order)
    labels = random.integers(1, CLASSES, (60, 5)) * (np.arange(5) < random.integers(0, 6, (60, 1)))
    expected = [sentence_probability(tuple(row[row > 0]), order) for row in labels]
    np.testing.assert_allclose(np.exp(sentence_log_probs(model, labels, CLASSES)), expected, rtol=1e-4)
    log_probs, _ = model.advance(np.arange(len(model.fallbacks))[:, None], np.arange(CLASSES), CLASSES)
    np.testing.assert_allclose(np.exp(log_probs).sum(1), 1, rtol=1e-5)


def test_fusion_agrees_with_brute_force():
    log_probs = log_softmax(np.random.default_rng(0).normal(size=(3, 4, CLASSES)))
    model = build_language_model(SENTENCES, CLASSES, 3)
    beams = jax.device_get(beam_search(log_probs, np.full(3, 4), 64, model, 0.7))
    decoder = Decoder({"a": list(log_probs), "b": list(log_probs)}, ["a", "b"], model)
    for clip, rescored in enumerate(decoder.candidates("rescore", 64, 0.7)):
        exact = sequence_probabilities(log_probs[clip])
        expected = {labels: np.log(p * sentence_probability(labels, 3) ** 0.7) for labels, p in exact.items()}
        rows = zip(beams.labels[clip], beams.lengths[clip], beams.log_probs[clip], strict=True)
        found = {tuple(labels[:length]): score for labels, length, score in rows if score > -np.inf}
        assert found == pytest.approx(expected, rel=1e-4) and dict(rescored) == pytest.approx(expected, rel=1e-4)
        assert next(iter(found)) == max(expected, key=expected.get)


def test_the_language_model_steers_a_narrow_beam_only_when_it_has_weight():
    unsure = np.log(np.float32([[0.02, 0.9, 0.04, 0.04], [0.02, 0.02, 0.4, 0.56]]))
    decoder = Decoder({"a": [unsure]}, ["a"], build_language_model(SENTENCES, CLASSES, 2))
    assert decoder.decode(Decoding(rule="a", beam_width=1)) == [(1, 3)]
    assert decoder.decode(Decoding(rule="a", beam_width=1, lm_weight=0.5)) == [(1, 2)]


def test_with_restarts_sentences_in_a_row_are_as_likely_as_each_alone():
    sentences = [[1, 2, 3], [4, 2, 5]] * 20
    plain, restarting = (jax.device_put(build_language_model(sentences, 6, 4, restarts)) for restarts in (False, True))
    texts = np.array([[1, 2, 3, 0, 0, 0], [4, 2, 5, 0, 0, 0], [1, 2, 3, 4, 2, 5]])
    first, second, both = sentence_log_probs(plain, texts, 6)
    np.testing.assert_allclose(sentence_log_probs(restarting, texts, 6), [first, second, first + second], rtol=1e-5)
    assert both < first + second - 5
