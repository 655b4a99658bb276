"""The translators' modules: their equations, their switches, and what packing must not change."""

import math

import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict
from helpers import as_planes, assert_trees_close, log_softmax, plain_card, random_variables

from consign_jax.config import AugmentConfig, ModelConfig, Preprocessing, TranslationConfig
from consign_jax.models.attention_2d import Attention2D, FeedForward2D, positions_2d
from consign_jax.models.build import DECODER, build_decoder
from consign_jax.ops.convolution import depthwise_spatial_conv, spatial_conv
from consign_jax.training.tasks.translation import Translation
from consign_jax.types import FEATURES, Batch

PREPROCESSING = Preprocessing(fps=25, frame_size=(16, 16), stored_size=(16, 16), keypoint_count=None)
STILL = AugmentConfig(crop_area=(1, 1), crop_aspect=(1, 1), colour_probability=0)
KINDS = ("spatio_temporal", "transformer", "rnn")
# Frames, glosses and tokens. The second clip has no glosses.
CLIPS = [(5, (1, 2), (3, 1, 2)), (1, (), (2,)), (4, (2,), (1, 1))]
PACKED, APART = [(0, 0, 0), (0, 1, 5), (0, 2, 6)], [(0, 0, 0), (1, 0, 0), (2, 0, 0)]


def architecture(translator="spatio_temporal", glosses=True, **encoder):
    encoder = {"resnet_width": 0.125, "resnet_layers": 2, **encoder}
    sizes = {"image_size": 16, "width": 8, "layers": 1, "heads": 2, "expansion": 1, "dropout": 0}
    return ModelConfig(translator=translator, glosses=glosses, encoder=encoder, decoder={"layers": 2}, **sizes)


def make_task(config, **settings):
    card = plain_card(config, PREPROCESSING, glosses=tuple("AB" * config.glosses), tokens=tuple("xyz"))
    return Translation(card, STILL, np.float32, TranslationConfig(**settings), list)


def make_batch(places, garbage=False, kind="frames"):
    noise = np.random.default_rng(9)
    images = noise.integers(0, 256, (3, 12, 16, 16, 3 if kind == "frames" else 2), np.uint8) * np.uint8(garbage)
    starts, lengths, label_lengths, token_lengths = np.zeros((4, 3, 3), np.int32)
    labels, tokens = np.full((2, 3, 3, 3), 2 * garbage, np.int32)
    for clip, ((row, slot, start), (length, glosses, text)) in enumerate(zip(places, CLIPS, strict=True)):
        images[row, start : start + length] = np.random.default_rng(clip).integers(0, 256, (length, *images.shape[2:]))
        starts[row, slot], lengths[row, slot] = start, length
        labels[row, slot, : len(glosses)], label_lengths[row, slot] = glosses, len(glosses)
        tokens[row, slot, : len(text)], token_lengths[row, slot] = text, len(text)
    targets = {"labels": labels, "label_lengths": label_lengths, "tokens": tokens, "token_lengths": token_lengths}
    return Batch(starts, lengths, {kind: as_planes(images) if kind == "frames" else images}, **targets)


def shapes(config):
    batch = make_batch(PACKED, kind=next(iter(config.inputs)))
    variables = jax.eval_shape(lambda key: make_task(config).initialize(key, batch), jax.random.key(0))
    return {"/".join(path): x.shape for path, x in flatten_dict(variables["params"]).items()}


def text_loss(config):
    """As a function of a batch, in evaluation mode, with the same weights for the same shapes."""
    task = make_task(config)
    variables = random_variables(lambda key: task.initialize(key, make_batch(PACKED)))

    @jax.jit
    def loss(batch):
        inputs = task.view(batch)
        encoded = task.encoder.apply(variables, inputs, train=False, outputs=[FEATURES])[FEATURES]
        arguments = task._decoder_inputs(encoded, inputs, batch)
        logits = task.decoder.apply({"params": variables["params"][DECODER]}, *arguments, train=False)
        return task._cross_entropy(logits, batch)

    return loss


def test_2d_positions_follow_the_papers_equations():
    table, depth = positions_2d(3, 5, 16), 16
    for y, x, i in np.ndindex(3, 5, depth // 4):
        rate = 10000 ** (4 * i / depth)
        places = [2 * i, 2 * i + 1, 2 * i + depth // 2, 2 * i + 1 + depth // 2]
        expected = [math.sin(x / rate), math.cos(x / rate), math.sin(y / rate), math.cos(y / rate)]
        np.testing.assert_allclose(table[y, x, places], expected, atol=1e-6)


@pytest.mark.parametrize(("heads", "concatenate"), [(1, False), (2, False), (1, True)])
def test_2d_attention_follows_the_papers_equations(heads, concatenate):
    x, module = np.random.default_rng(0).standard_normal((1, 2, 2, 3, 32), np.float32), Attention2D(heads, concatenate)
    fresh = module.init(jax.random.key(0), x)
    np.testing.assert_array_equal(module.apply(fresh, x), x)
    weights = {**random_variables(lambda key: module.init(key, x))["params"], "gamma": np.float32(0.7)}
    assert weights["query"]["kernel"].shape == (32, 32 // 8)
    for frame, actual in zip(x[0], module.apply({"params": weights}, x)[0], strict=True):
        pixels = frame.reshape(6, 32)
        by_head = zip(
            *(np.split(pixels @ weights[n]["kernel"], heads, 1) for n in ("query", "key", "value")), strict=True
        )
        output = np.hstack([np.exp(log_softmax(q @ k.T / k.shape[1] ** 0.5)) @ v for q, k, v in by_head])
        if concatenate:
            output = np.hstack([output, pixels]) @ weights["merge"]["kernel"] + weights["merge"]["bias"]
        np.testing.assert_allclose(actual.reshape(6, 32), pixels + 0.7 * output, atol=1e-5)


def test_the_feed_forward_is_two_normed_convolutions_and_a_skip():
    x, mask = np.random.default_rng(0).standard_normal((1, 2, 4, 4, 6), np.float32), np.ones((1, 2), bool)
    variables = random_variables(lambda key: FeedForward2D().init(key, x, mask, train=False))

    def unit(y, name):
        weights = variables["params"][name]
        y = np.asarray(spatial_conv(y, weights["kernel"]))
        standard = (y - y.mean((0, 1, 2, 3))) / np.sqrt(y.var((0, 1, 2, 3)) + 1e-5)
        return standard * weights["norm"]["scale"] + weights["norm"]["bias"]

    actual, _ = FeedForward2D().apply(variables, x, mask, train=True, mutable="batch_stats")
    np.testing.assert_allclose(actual, x + unit(np.maximum(unit(x, "first"), 0), "second"), atol=1e-4)
    kernel = variables["params"]["first"]["kernel"][:, :, 0]
    diagonal = kernel[..., None] * np.eye(6, dtype=np.float32)
    np.testing.assert_allclose(depthwise_spatial_conv(x, kernel), spatial_conv(x, diagonal), atol=1e-5)


@pytest.mark.parametrize(
    ("switch", "removed", "added"),
    [
        ({"attention_2d": False}, {"attention_2d"}, set()),
        ({"feed_forward_2d": False}, {"feed_forward_2d"}, set()),
        ({"attention_2d": False, "feed_forward_2d": False}, {"attention_2d", "feed_forward_2d"}, set()),
        ({"glosses": False}, {"frames_classifier"}, set()),
        ({"depthwise": True}, {"feed_forward_2d"}, {"feed_forward_2d"}),
        ({"concatenate": True}, set(), {"attention_2d"}),
        ({"input": "flow"}, set(), set()),
        ({"translator": "transformer"}, {"attention_2d", "feed_forward_2d", "project"}, {"project", "layer0", "norm"}),
        (
            {"translator": "rnn"},
            {"attention_2d", "feed_forward_2d", "project", DECODER},
            {"project", "layer0", DECODER},
        ),
    ],
)
def test_a_switch_removes_and_adds_the_weights_that_it_says(switch, removed, added):
    full, switched = (set(shapes(config).items()) for config in (architecture(), architecture(**switch)))
    assert {name.split("/")[0] for name, _ in full - switched} == removed
    assert {name.split("/")[0] for name, _ in switched - full} == added


def test_the_paper_size_flattens_7_by_7_by_512_and_a_depthwise_feed_forward_is_smaller():
    paper = shapes(ModelConfig(translator="spatio_temporal"))
    assert paper["project/kernel"] == (7 * 7 * 512, 512) and paper["attention_2d/key/kernel"] == (512, 64)
    light = shapes(ModelConfig(translator="spatio_temporal", encoder={"depthwise": True}))
    sizes = [sum(math.prod(s) for name, s in x.items() if name.startswith("feed_forward_2d")) for x in (paper, light)]
    assert sizes[1] < sizes[0] / 8


def test_switches_without_weights_change_the_output():
    batch = make_batch(PACKED)
    losses = [float(text_loss(architecture(**s))(batch)) for s in ({}, {"positions_2d": False}, {"heads_2d": 2})]
    assert min(abs(losses[0] - other) for other in losses[1:]) > 1e-4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("temporal_positions", [True, False])
def test_only_temporal_positions_or_recurrence_show_the_order_of_frames(kind, temporal_positions):
    loss, batch = text_loss(architecture(kind, temporal_positions=temporal_positions)), make_batch(PACKED)
    shuffled = batch._replace(arrays=jax.tree.map(lambda x: x[:, [4, 2, 0, 3, 1, *range(5, 12)]], batch.arrays))
    assert (abs(loss(batch) - loss(shuffled)) > 1e-4) == (temporal_positions or kind == "rnn")


@pytest.mark.parametrize("kind", KINDS)
def test_a_packed_step_equals_the_same_clips_apart_and_reaches_every_weight(kind):
    task = make_task(architecture(kind), gloss_weight=0.5)
    variables = random_variables(lambda key: task.initialize(key, make_batch(PACKED)))

    @jax.jit
    def differentiate(batch):
        loss = jax.value_and_grad(
            lambda p: task.loss({**variables, "params": p}, batch, jax.random.key(0)), has_aux=True
        )
        return loss(variables["params"])

    (loss, (_, parts)), gradients = apart = differentiate(make_batch(APART))
    assert_trees_close(differentiate(make_batch(PACKED, garbage=True)), apart, 2e-3)
    np.testing.assert_allclose(loss, parts["loss_text"] + 0.5 * parts["loss_frames"], rtol=1e-6)
    assert [jax.tree_util.keystr(path) for path, x in jax.tree.leaves_with_path(gradients) if not x.any()] == []


def test_the_losses_equal_optaxs_and_pass_over_a_clip_without_glosses():
    task, batch = make_task(architecture(), label_smoothing=0.2), make_batch(APART, garbage=True)
    random = np.random.default_rng(0)
    logits, gloss_logits = random.standard_normal((3, 3, 4, 4)), random.standard_normal((3, 12, 3))
    texts, glosses = [], []
    for row, (frames, labels, text) in enumerate(CLIPS):
        targets = optax.smooth_labels(np.eye(4)[[*text, 0]], 0.2)
        texts.append(optax.softmax_cross_entropy(logits[row, 0, : len(targets)], targets).sum())
        if labels:
            padding = np.zeros((1, frames)), np.zeros((1, len(labels)))
            glosses.append(optax.ctc_loss(gloss_logits[None, row, :frames], padding[0], np.array([labels]), padding[1]))
    np.testing.assert_allclose(task._cross_entropy(logits, batch), np.mean(texts), rtol=1e-5)
    np.testing.assert_allclose(task.gloss_losses({"a": gloss_logits}, batch)["loss_a"], np.mean(glosses), rtol=1e-5)


@pytest.mark.parametrize("kind", ["spatio_temporal", "rnn"])
def test_cached_decoding_equals_the_full_forward_pass(kind):
    decoder, random = build_decoder(architecture(kind), 3, np.float32), np.random.default_rng(0)
    previous, encoded = random.integers(0, 4, (2, 3, 5)), random.standard_normal((2, 7, 8), np.float32)
    memory = (encoded, np.arange(7), np.arange(7) < random.integers(1, 8, (2, 3, 1)))
    variables = random_variables(lambda key: decoder.init(key, previous, *memory, train=False))
    expected = jax.jit(lambda: decoder.apply(variables, previous, *memory, train=False))()
    context, state = (
        decoder.apply(variables, *memory, method="context"),
        decoder.apply(variables, 2, 3, 9, method="empty_state"),
    )
    advance = jax.jit(lambda *arguments: decoder.apply(variables, *arguments, context, method="advance"))
    for place in range(5):
        logits, state = advance(previous[..., place, None], place, state)
        np.testing.assert_allclose(logits[:, :, 0], expected[:, :, place], atol=1e-5)
