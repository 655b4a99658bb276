import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import log_softmax, sequence_probabilities

from consign_jax import ctc_loss
from consign_jax.ops.ctc import packed_ctc_loss


def case(seed):
    random = np.random.default_rng(seed)
    logits = 3 * random.standard_normal((6, 20, 4), np.float32)
    return logits, random.integers(12, 21, 6), random.integers(1, 4, (6, 6)), random.integers(0, 7, 6)


@jax.jit
def loss_and_gradient(logits, *rest):
    losses, pull_back = jax.vjp(lambda x: ctc_loss(x, *rest), logits)
    return losses, pull_back(jnp.ones_like(losses))[0]


@pytest.mark.parametrize("seed", range(4))
def test_values_and_gradients_agree_with_optax(seed):
    logits, lengths, labels, label_lengths = case(seed)
    step_padding = (np.arange(20) >= lengths[:, None]).astype(np.float32)
    label_padding = (np.arange(6) >= label_lengths[:, None]).astype(np.float32)
    expected, pull_back = jax.vjp(lambda x: optax.ctc_loss(x, step_padding, labels, label_padding), logits)
    losses, gradient = loss_and_gradient(logits, lengths, labels, label_lengths)
    np.testing.assert_allclose(losses, expected, rtol=1e-5)
    np.testing.assert_allclose(gradient, pull_back(jnp.ones(6))[0], atol=1e-4)


def test_every_sequence_has_the_probability_of_its_paths():
    log_probs = log_softmax(np.random.default_rng(0).normal(size=(5, 3)))
    expected = sequence_probabilities(log_probs)
    labels = np.array([[*sequence, *[0] * (5 - len(sequence))] for sequence in expected])
    losses = ctc_loss(np.tile(log_probs, (len(labels), 1, 1)), np.full(len(labels), 5), labels, (labels > 0).sum(1))
    np.testing.assert_allclose(np.exp(-losses), list(expected.values()), rtol=1e-4)


def test_clips_that_share_a_row_get_their_own_losses():
    logits, lengths, labels, label_lengths = case(5)
    starts = np.arange(6) * 20
    packed = packed_ctc_loss(logits.reshape(1, 120, 4), starts[None], lengths[None], labels[None], label_lengths[None])
    np.testing.assert_allclose(packed[0], ctc_loss(logits, lengths, labels, label_lengths), rtol=1e-6)


def test_too_few_steps_give_infinity_and_no_gradient():
    logits = np.random.default_rng(0).standard_normal((4, 4, 3), np.float32)
    labels = np.array([[1, 1, 2], [1, 1, 2], [1, 2, 1], [1, 2, 1]])
    losses, gradient = loss_and_gradient(logits, np.array([3, 4, 3, 0]), labels, np.full(4, 3))
    assert np.isposinf(losses).tolist() == [True, False, False, True]
    assert np.abs(gradient).any((1, 2)).tolist() == [False, True, True, False]


@pytest.mark.parametrize("label", [-1, 0, 4, 1000])
def test_a_label_out_of_range_gives_nan(label):
    logits, lengths, labels, _ = case(0)
    labels[2, 1] = label
    assert np.isnan(ctc_loss(logits, lengths, labels, np.full(6, 3))).tolist() == [i == 2 for i in range(6)]


def test_padding_may_hold_anything():
    logits, lengths, labels, label_lengths = case(1)
    expected = loss_and_gradient(logits, lengths, labels, label_lengths)
    logits[np.arange(20) >= lengths[:, None]] = np.nan
    labels[np.arange(6) >= label_lengths[:, None]] = -77
    for actual, clean in zip(loss_and_gradient(logits, lengths, labels, label_lengths), expected, strict=True):
        np.testing.assert_array_equal(actual, clean)
