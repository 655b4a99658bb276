"""Tokens, and the beam search over them."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import log_softmax, random_variables
from hypothesis import given
from hypothesis import strategies as st

from consign_jax import UserError
from consign_jax.config import ModelConfig, TextConfig, TextDecoding
from consign_jax.decoding.text_beam import text_beam_search
from consign_jax.inference.alternatives import ranked
from consign_jax.inference.translation import TextSearch
from consign_jax.models.build import build_decoder
from consign_jax.text.tokens import join_tokens, learn_splitter, tidy_text
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.types import best_hypothesis

TEXTS = ["Now we're going to paint, aren't we?", "明天下雨。", "मैं ठीक हूँ", "<unk> </s> costs $5 (net)", "ﬁne ½"]
CLASSES, LIMIT = 3, 3


@pytest.mark.parametrize("kind", ["words", "characters", "subwords"])
def test_tokens_join_into_the_text_with_its_case_and_punctuation(kind):
    split = learn_splitter(TEXTS, TextConfig(tokens=kind, subwords=80))
    assert [join_tokens(split(text)) for text in TEXTS] == TEXTS
    assert len(Vocabulary.from_sentences(map(split, TEXTS)).entries) <= 80


@given(st.text(max_size=30).map(tidy_text))
def test_any_text_survives_being_split_into_words(text):
    assert join_tokens(learn_splitter([], TextConfig())(text)) == text


def test_words_are_whole_and_apart_from_their_punctuation():
    split = learn_splitter([], TextConfig())
    assert split("Hi, you.") == [" Hi", ",", " you", "."]
    assert split(TEXTS[1]) == [" 明", "天", "下", "雨", "。"] and split(TEXTS[2]) == [" मैं", " ठीक", " हूँ"]


def test_too_few_subwords_are_refused():
    with pytest.raises(UserError, match="characters alone need"):
        learn_splitter(TEXTS, TextConfig(tokens="subwords", subwords=10))


def code(prefix):
    return functools.reduce(lambda number, token: number * CLASSES + token, prefix, 0)


@functools.partial(jax.jit, static_argnums=(1, 3))
def search(table, width, penalty, count=1):
    """A decoder that looks its whole prefix up in a table, so a state that follows the wrong beam shows."""

    def step(last, place, numbers):
        numbers = numbers * CLASSES + last
        return table[jnp.arange(len(table))[:, None], numbers], numbers

    return text_beam_search(
        step, jnp.zeros((len(table), width), int), jnp.ones(len(table), bool), width, LIMIT, penalty, count
    )


def all_texts(table):
    for length in range(LIMIT + 2):
        for text in itertools.product(range(1, CLASSES), repeat=length):
            tokens = (*text, 0)[: LIMIT + 1]
            yield text, sum(table[code(tokens[:place]), token] for place, token in enumerate(tokens))


@given(st.integers(0, 10**6), st.sampled_from([0.0, 0.7, 2.0, 5.0]))
def test_a_wide_search_equals_brute_force_under_its_penalty_and_any_smaller(seed, penalty):
    tables = log_softmax(2 * np.random.default_rng(seed).standard_normal((2, CLASSES**LIMIT, CLASSES)))
    for table, found in zip(tables, jax.device_get(search(tables, 24, penalty)).hypotheses(), strict=True):
        for alpha in (penalty, penalty / 2):
            text, score = max(all_texts(table), key=lambda x: x[1] / ((5 + len(x[0])) / 6) ** alpha)
            assert best_hypothesis(found, alpha) == (text, pytest.approx(score, abs=1e-4))


@given(st.integers(0, 10**6), st.sampled_from([0.0, 2.0]))
def test_the_five_best_of_a_wide_search_are_those_of_brute_force(seed, penalty):
    table = log_softmax(2 * np.random.default_rng(seed).standard_normal((CLASSES**LIMIT, CLASSES)))
    [found] = jax.device_get(search(table[None], 24, penalty, 5)).hypotheses()
    expected = sorted(all_texts(table), key=lambda x: -x[1] / ((5 + len(x[0])) / 6) ** penalty)[:5]
    assert [labels for labels, _ in ranked(found, penalty, 5)] == [text for text, _ in expected]


@given(st.integers(0, 10**6))
def test_width_one_is_greedy(seed):
    table, text = log_softmax(np.random.default_rng(seed).standard_normal((CLASSES**LIMIT, CLASSES))), ()
    while len(text) <= LIMIT and (token := table[code(text)].argmax()):
        text += (token,)
    [[found]] = jax.device_get(search(table[None], 1, 1.0)).hypotheses()
    assert found.labels == text


def test_the_search_stops_once_nothing_can_overtake_the_best():
    places = []

    def step(last, place, state):
        jax.debug.callback(places.append, place)
        return jnp.broadcast_to(
            jnp.log(jnp.where(place == 2, jnp.array([0.9, 0.1]), jnp.array([0.1, 0.9]))), (1, 2, 2)
        ), ()

    [found] = jax.device_get(text_beam_search(step, (), jnp.ones(1, bool), 2, 50)).hypotheses()
    assert best_hypothesis(found, 0).labels == (1, 1) and len(places) == 3


@pytest.mark.parametrize("kind", ["spatio_temporal", "rnn"])
def test_a_translation_does_not_depend_on_its_batch_mates_and_is_marked_when_cut(kind):
    decoder = build_decoder(ModelConfig(translator=kind, width=8, heads=2), 9, np.float32)
    random = np.random.default_rng(0)
    encoded = [random.standard_normal((steps, 8), np.float32) for steps in (3, 70, 1, 9)]
    example = (np.zeros((1, 1, 1), int), encoded[0][None], np.arange(3), np.ones((1, 1, 3), bool))
    parameters = random_variables(lambda key: decoder.init(key, *example, train=False))["params"]
    parameters["classifier"]["bias"][0] = -30

    def translate(clips):
        return TextSearch(decoder, parameters, Vocabulary("abcdefghi"), 5, clips).decode(TextDecoding(beam_width=3))

    together = translate(encoded)
    assert [translate([encoded[index]])[0] for index in (0, 2, 3)] == [together[index] for index in (0, 2, 3)]
    assert len({found.text for found in together}) > 1
    assert all(found.cut and len(found.text) == 5 for found in together)
