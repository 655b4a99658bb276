"""Packing changes nothing, and the switches and sizes are what they say."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import as_planes, assert_trees_close, plain_card, random_variables

from consign_jax import S3D
from consign_jax.config import AugmentConfig, LossConfig, ModelConfig, Preprocessing
from consign_jax.config_file import resolve_config
from consign_jax.models.inputs import model_inputs
from consign_jax.models.norm import MaskedBatchNorm, Standardize
from consign_jax.training.tasks.recognition import Recognition
from consign_jax.types import Batch

SMALL = {
    "image_size": 32,
    "heatmap_size": 32,
    "s3d_width": 0.06,
    "s3d_depth": (1, 1),
    "width": 8,
    "layers": 1,
    "heads": 2,
}
PREPROCESSING = Preprocessing(fps=25, frame_size=(20, 20), stored_size=(20, 20), keypoint_count=42)
NO_AUGMENTATION = AugmentConfig(crop_area=(1, 1), crop_aspect=(1, 1), colour_probability=0)
LENGTHS, LABELS = (12, 4, 16), ((1, 1), (2,), (3, 1, 2))
# Each clip's row, slot and first frame.
PACKED, ONE_TO_A_ROW = [(0, 0, 0), (0, 1, 16), (0, 2, 24)], [(0, 0, 0), (1, 0, 0), (2, 0, 0)]


def make_batch(places, config, garbage=False):
    """Three rows of 40 frames. `places` has None for a clip that is left out."""
    noise = np.random.default_rng(99)
    fields = {
        "frames": noise.integers(0, 256, (3, 40, 20, 20, 3), np.uint8) * np.uint8(garbage),
        "points": noise.choice([np.nan, np.inf, 0.1], (3, 40, 42, 2)).astype(np.float32),
        "joints": noise.choice([np.nan, 1e30, 0.1], (3, 40, 64, 3)).astype(np.float32),
    }
    fields = {name: x if garbage else np.zeros_like(x) for name, x in fields.items()}
    starts, lengths, label_lengths = np.zeros((3, 3, 3), np.int32)
    labels = np.full((3, 3, 3), 77 * garbage, np.int32)
    for clip, place in enumerate(places):
        if place is not None:
            (row, slot, start), length, random = place, LENGTHS[clip], np.random.default_rng(clip)
            starts[row, slot], lengths[row, slot], label_lengths[row, slot] = start, length, len(LABELS[clip])
            labels[row, slot, : len(LABELS[clip])] = LABELS[clip]
            for name, x in fields.items():
                bounds = (0, 256) if name == "frames" else (-1, 1)
                x[row, start : start + length] = random.uniform(*bounds, (length, *x.shape[2:]))
            fields["points"][row, start, :21] = fields["joints"][row, start, 22:43] = np.nan
    fields["frames"] = as_planes(fields["frames"])
    return Batch(starts, lengths, {name: fields[name] for name in config.inputs}, labels, label_lengths)


def make_task(**changes):
    config = ModelConfig(**{**SMALL, "dropout": 0, **changes})
    task = Recognition(plain_card(config, PREPROCESSING, glosses=tuple("ABC")), NO_AUGMENTATION, np.float32)
    return task, random_variables(lambda key: task.initialize(key, make_batch(PACKED, config)))


def forward(task):
    model = task.encoder
    return jax.jit(
        lambda v, batch: model.apply(v, model_inputs(batch, model.config, PREPROCESSING, model.dtype), train=False)
    )


MODELS = {
    "paper": {},
    "lateral": {"lateral": True, "apn": False},
    "keypoints": {"streams": ("keypoints",)},
    "skeleton": {
        "streams": ("skeleton",),
        "cosine_classifier": True,
        "longest_gap": 0.2,
        "options": {"skeleton": {"part_width": 8, "graph": (4, 4)}},
    },
}


@pytest.fixture(scope="module", params=MODELS)
def setup(request):
    task, variables = make_task(**MODELS[request.param])

    @jax.jit
    def differentiate(variables, batch):
        def loss(params):
            return task.loss({**variables, "params": params}, batch, jax.random.key(0))

        return jax.value_and_grad(loss, has_aux=True)(variables["params"])

    return task, variables, lambda batch, variables=variables: differentiate(variables, batch)


def test_a_clip_gives_the_same_output_alone_packed_or_beside_garbage(setup):
    task, variables, _ = setup
    run, config = forward(task), task.encoder.config
    packed, dirty = (run(variables, make_batch(PACKED, config, garbage)) for garbage in (False, True))
    for clip, (_, _, start) in enumerate(PACKED):
        alone = make_batch([(0, 0, 0) if other == clip else None for other in range(3)], config)
        if clip == 0:
            # Truly alone: a row with no padding at all.
            alone = jax.tree.map(lambda x: x[:1, :12], alone)
        steps, first = LENGTHS[clip] // 4, start // 4
        expected = {head: x[0, :steps] for head, x in run(variables, alone).items()}
        for outputs in (packed, dirty):
            assert_trees_close({head: x[0, first : first + steps] for head, x in outputs.items()}, expected, 1e-4)


def test_a_packed_step_equals_the_same_clips_one_to_a_row(setup):
    task, variables, differentiate = setup
    rows, packed = (make_batch(places, task.encoder.config, places is PACKED) for places in (ONE_TO_A_ROW, PACKED))
    # Rounding can tip a ReLU the other way, which moves gradients by percents. That is rare, and a leak is not.
    failures = []
    for weights in (random_variables(lambda _: variables, seed) for seed in range(4)):
        try:
            assert_trees_close(differentiate(packed, weights), differentiate(rows, weights), 2e-3)
        except AssertionError as failure:
            failures.append(failure)
    assert len(failures) <= 1, failures


def test_the_loss_sums_every_head_and_reaches_every_weight(setup):
    task, _, differentiate = setup
    (loss, (_, parts)), gradients = differentiate(make_batch(PACKED, task.encoder.config))
    config = task.encoder.config
    heads = (
        config.streams
        if len(config.streams) == 1
        else ["rgb", "heatmap", "fusion", *["rgb_apn", "heatmap_apn"] * config.apn]
    )
    assert set(parts) == {f"loss_{head}" for head in heads}
    np.testing.assert_allclose(loss, sum(parts.values()), rtol=1e-6)
    assert [jax.tree_util.keystr(path) for path, x in jax.tree.leaves_with_path(gradients) if not x.any()] == []


def test_clips_with_too_few_steps_give_no_gradient(setup):
    task, _, differentiate = setup
    batch = make_batch([(0, 0, 0), None, None], task.encoder.config)
    batch.labels[0, 0], batch.label_lengths[0, 0] = (1, 1, 2), 3
    (loss, _), gradients = differentiate(batch)
    assert loss == 0
    assert not any(x.any() for x in jax.tree.leaves(gradients))


def test_a_batch_with_no_clips_leaves_the_statistics_alone(setup):
    task, variables, differentiate = setup
    (_, (statistics, _)), _ = differentiate(make_batch([], task.encoder.config, garbage=True))
    assert_trees_close(statistics, variables["batch_stats"], 1e-6)


@pytest.mark.parametrize("cmra", [True, False])
def test_one_stream_hears_the_other_only_through_cmra(cmra):
    task, variables = make_task(streams=("heatmap", "keypoints"), cmra=cmra, apn=False)
    batch, run = make_batch(PACKED, task.encoder.config), forward(task)
    before, after = (
        run(variables, batch),
        run(variables, batch._replace(arrays=batch.arrays | {"joints": -batch.arrays["joints"]})),
    )
    assert set(before) == {"heatmap", "keypoints", "fusion"}
    assert np.array_equal(before["heatmap"], after["heatmap"]) != cmra
    assert not np.allclose(before["fusion"], after["fusion"])


def test_lateral_connections_start_with_no_effect_and_then_let_each_stream_hear_the_other():
    (plain, alone), (connected, learnt) = (make_task(cmra=False, apn=False, lateral=x) for x in (False, True))
    batch, run = make_batch(PACKED, plain.encoder.config), forward(connected)
    added = {name: x for name, x in learnt["params"].items() if name not in alone["params"]}
    assert set(added) == {
        f"{a}_to_{b}{block}" for a, b in (("rgb", "heatmap"), ("heatmap", "rgb")) for block in (1, 2, 3)
    }
    fresh = jax.jit(lambda: {name: connected.initialize(jax.random.key(0), batch)["params"][name] for name in added})()
    assert_trees_close(run(alone | {"params": alone["params"] | fresh}, batch), forward(plain)(alone, batch), 1e-5)
    other_points = batch._replace(arrays=batch.arrays | {"points": -batch.arrays["points"]})
    assert not np.allclose(run(learnt, batch)["rgb"], run(learnt, other_points)["rgb"], atol=1e-4)


def test_self_distillation_adds_each_heads_divergence_from_the_ensemble():
    task, variables = make_task(streams=("keypoints", "skeleton"))
    task, batch = replace(task, weights=LossConfig(self_distillation=2)), make_batch(PACKED, task.encoder.config)
    (loss, (_, parts)), (_, logits, _) = jax.jit(
        lambda x, key: (task.loss(x, batch, key), task.apply_in_training(task.encoder, x, batch, key))
    )(variables, jax.random.key(0))
    probabilities = jax.nn.softmax(np.array(list(logits.values()))[:, 0, [0, 1, 2, 4, 6, 7, 8, 9]])
    target = probabilities.mean(0)
    np.testing.assert_allclose(
        parts["loss_self_distillation"], 2 * (target * np.log(target / probabilities)).sum() / 3, 1e-4
    )
    np.testing.assert_allclose(loss, sum(parts.values()), 1e-6)


def test_s3d_has_the_published_shapes():
    video = jax.ShapeDtypeStruct((1, 16, 224, 224, 3), np.float32)
    maps, _ = jax.eval_shape(lambda x: S3D().init_with_output(jax.random.key(0), x, train=False), video)
    assert [x.shape[1:] for x in maps] == [(8, 56, 56, 192), (8, 28, 28, 480), (4, 14, 14, 832)]


@pytest.mark.parametrize(("pixels", "garbage"), [((4,), 1e9), ((), np.nan)])
def test_batch_norm_counts_real_frames_only(pixels, garbage):
    x = np.random.default_rng(0).normal(3, 2, (2, 5, *pixels, 3)).astype(np.float32)
    mask = np.arange(5) < np.array([[2], [5]])
    module, real = MaskedBatchNorm(3, momentum=0.75), x[mask].reshape(-1, 3)
    x[~mask] = garbage
    y, updated = module.apply(module.init(jax.random.key(0), x, mask, train=False), x, mask, train=True, mutable=True)
    y = y.computed()
    np.testing.assert_allclose(y[mask], (x[mask] - real.mean(0)) / np.sqrt(real.var(0) + 1e-3), atol=1e-5)
    np.testing.assert_allclose(updated["batch_stats"]["var"], 0.75 + 0.25 * real.var(0, ddof=1), rtol=1e-5)
    assert not y[~mask].any()


def test_standardize_learns_the_statistics_of_all_it_has_seen():
    random = np.random.default_rng(0)
    batches = random.normal(np.arange(4)[:, None, None, None], 2, (4, 2, 6, 3)).astype(np.float32)
    batches[random.random(batches.shape) < 0.3] = np.nan
    variables = Standardize().init(jax.random.key(0), batches[0], np.isfinite(batches[0]), train=False)
    for x in batches:
        y, variables = Standardize().apply(variables, x, np.isfinite(x), train=True, mutable=True)
    expected = (x - np.nanmean(batches, (0, 1, 2))) / np.nanstd(batches, (0, 1, 2))
    np.testing.assert_allclose(y, np.nan_to_num(expected), atol=1e-5)


def test_a_front_end_head_skips_the_conformer_and_adds_no_weights():
    (_, plain), (task, variables) = (make_task(streams=("keypoints",), front_end_ctc=on) for on in (False, True))
    assert jax.tree.structure(variables) == jax.tree.structure(plain)
    batch, run = make_batch(PACKED, task.encoder.config), forward(task)
    before = run(variables, batch)
    variables["params"]["keypoints_conformer"] = jax.tree.map(np.negative, variables["params"]["keypoints_conformer"])
    assert {head: np.array_equal(x, before[head]) for head, x in run(variables, batch).items()} == {
        "keypoints": False,
        "keypoints_front": True,
    }


def rgb_step(**changes):
    task, variables = make_task(streams=("rgb",), apn=False, image_size=16, **changes)

    def loss(params):
        return task.loss({**variables, "params": params}, make_batch(PACKED, task), jax.random.key(0))

    return task, variables, jax.grad(loss, has_aux=True)


def test_remat_recomputes_and_changes_nothing():
    (_, variables, plain), (_, _, recomputing) = rgb_step(), rgb_step(remat=True)
    traced = [jax.jit(step).trace(variables["params"]) for step in (plain, recomputing)]
    without, recomputed = (str(x.jaxpr).count("differentiated=True") for x in traced)
    assert recomputed > without
    assert_trees_close(*(x.lower().compile()(variables["params"]) for x in traced), 1e-3)


def test_a_frozen_stem_keeps_its_weights_and_statistics():
    task, variables, _ = rgb_step(frozen_stem=True)
    _, (statistics, _) = jax.jit(task.loss)(variables, make_batch(PACKED, task), jax.random.key(0))
    before, after = (x["rgb_front_end"]["s3d"] for x in (variables["batch_stats"], statistics))
    changed = {name for name in before if not jax.tree.all(jax.tree.map(np.array_equal, before[name], after[name]))}
    assert changed == set(before) - {"block1"}
    assert [task.rate(("rgb_front_end", "s3d", name, "space")) for name in ("block1", "block2")] == [0, 1]


@pytest.mark.parametrize(("name", "millions"), [("phoenix14t_extended", 34.2), ("phoenix14t_skeleton", 0)])
def test_the_full_size_additions_have_their_losses_and_twostreams_number_of_lateral_weights(name, millions):
    config = resolve_config(name)
    settings = PREPROCESSING.model_copy(update={"keypoint_count": 133})
    card = plain_card(config.model, settings, glosses=tuple(map(str, range(1085))))
    task, batch = (
        Recognition(card, config.augment, jax.numpy.bfloat16, weights=config.loss),
        make_batch(PACKED, config.model),
    )
    batch = batch._replace(arrays=batch.arrays | {"points": np.zeros((3, 40, 79, 2), np.float32)})
    variables = jax.eval_shape(task.initialize, jax.random.key(0), batch)
    lateral = [x["kernel"].size for module, x in variables["params"].items() if "_to_" in module]
    assert sum(lateral) / 1e6 == pytest.approx(millions, abs=0.1)
    _, (_, parts) = jax.eval_shape(task.loss, variables, batch, jax.random.key(0))
    assert len({"loss_consistency", "loss_self_distillation"} & set(parts)) == 1
