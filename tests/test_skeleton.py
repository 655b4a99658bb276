"""The skeleton's parts, mirror images, a tracker's faults, and the losses that compare predictions."""

import jax
import numpy as np
import optax
import pytest
from helpers import as_planes, assert_trees_close, curve, normal

import consign_jax
from consign_jax.config import AugmentConfig, Decoding, ModelConfig, Preprocessing
from consign_jax.config_file import resolve_config
from consign_jax.evaluation.scoring import best_decoding
from consign_jax.models.inputs import model_inputs
from consign_jax.ops import body_parts
from consign_jax.ops.agreement import divergence_from_mean
from consign_jax.ops.keypoint_faults import bridge_gaps, disturb_parts
from consign_jax.ops.skeleton import skeleton_parts
from consign_jax.recordings import layouts
from consign_jax.training.data import corpus_path
from consign_jax.types import HOLISTIC, TWO_HANDS, WHOLEBODY, Batch

ONE_CLIP = np.zeros((1, 8), int)
ONLY_MIRRORED = AugmentConfig(crop_area=(1, 1), crop_aspect=(1, 1), colour_probability=0, mirror=1)
parts_of = jax.jit(skeleton_parts, static_argnums=2)
# The pairs of left and right points, from each layout's own documentation.
PAIRS = {
    TWO_HANDS: [(i, i + 21) for i in range(21)],
    HOLISTIC: [(1, 4), (2, 5), (3, 6), *((i, i + 1) for i in range(7, 33, 2)), *((501 + i, 522 + i) for i in range(21))]
    + [(33 + a, 33 + b) for a, b in ((61, 291), (37, 267), (84, 314), (78, 308), (33, 263), (133, 362))],
    WHOLEBODY: [*((i, i + 1) for i in range(1, 17, 2)), *((91 + i, 112 + i) for i in range(21))]
    + [(23 + a, 23 + b) for a, b in ((36, 45), (39, 42), (48, 54), (50, 52), (56, 58), (60, 64))],
}


def inputs_of(points, augment=None, pixels=None):
    settings = Preprocessing(fps=25, frame_size=(16, 16), stored_size=(16, 16), keypoint_count=points.shape[1])
    arrays = {"points": layouts.heatmap_points(points)[None], "joints": layouts.skeleton_of(points)[None]}
    arrays |= {} if pixels is None else {"frames": as_planes(pixels)}
    kinds = ["skeleton", "keypoints", *["rgb"] * (pixels is not None)]
    augmentation = augment and (jax.random.key(0), augment)
    view = jax.jit(lambda x: model_inputs(x, ModelConfig(image_size=16), settings, np.float32, augmentation, kinds))
    return jax.tree.map(np.nan_to_num, view(Batch(ONE_CLIP[:, :1], ONE_CLIP[:, :1] + 8, arrays)).arrays)


@pytest.mark.parametrize("layout", PAIRS)
def test_a_mirrored_clip_is_what_a_left_handed_signer_would_give(layout):
    points, pixels = normal(8, layout, 3) / 3, np.random.default_rng(0).integers(0, 256, (1, 8, 16, 16, 3), np.uint8)
    left_handed, (first, second) = points * np.float32([-1, 1, 1]), np.transpose(PAIRS[layout])
    left_handed[:, [*first, *second]] = left_handed[:, [*second, *first]]
    mirrored, expected = inputs_of(points, ONLY_MIRRORED, pixels), inputs_of(left_handed, None, pixels[:, :, :, ::-1])
    # The points of the face are not all in exact pairs.
    for arrays in (mirrored, expected):
        arrays["skeleton"].pop("face", None)
    assert_trees_close(mirrored, expected, 1e-3)


def test_a_tie_on_a_small_dev_split_goes_to_the_language_model_only_with_a_margin():
    errors = {
        Decoding(rule=rule, lm_weight=x): n for rule, x, n in (("a", 0, 4), ("a", 1, 6), ("b", 1, 4), ("b", 2, 9))
    }
    swept = {decoding: {"wer": 100 * count / 30, "reference_words": 30} for decoding, count in errors.items()}
    assert [best_decoding(swept, margin) for margin in (None, 0, 2, 5)] == [list(errors)[i] for i in (0, 2, 1, 3)]


def test_a_plain_set_of_points_is_never_mirrored():
    assert_trees_close(inputs_of(normal(8, 3, 3), ONLY_MIRRORED), inputs_of(normal(8, 3, 3)), 1e-4)


@pytest.mark.parametrize(
    ("layout", "count", "names"), [(42, 42, {"hands"}), (543, 79, {"hands", "body", "lips", "face"})]
)
def test_where_the_signer_stands_and_how_large_they_are_changes_nothing(layout, count, names):
    points = normal(1, 8, count, 2)
    parts = parts_of(points, ONE_CLIP, layout)
    moved = parts_of(0.4 * points + np.float32([0.3, -0.2]), ONE_CLIP, layout)
    assert set(parts) == names and np.isfinite(np.concatenate(jax.tree.leaves(parts), None)).mean() > 0.9
    assert_trees_close(*jax.tree.map(np.nan_to_num, (moved, parts)), 1e-3)


def test_a_missing_point_hides_only_what_needs_it():
    points = normal(1, 8, 42, 2)
    points[:, :, 21 + 7] = points[:, 3, :21] = np.nan
    shape, _, directions = parts_of(points, ONE_CLIP, 42)["hands"].by_point
    assert np.isnan(shape[0, :, 0]).all(-1).tolist() == [frame == 3 for frame in range(8)]
    assert np.flatnonzero(np.isnan(shape[0, 0, 1, ::2])).tolist() == [7]
    assert np.flatnonzero(np.isnan(directions[0, 0, 1, ::2])).tolist() == [7, 8]


def test_short_gaps_are_bridged_within_a_clip_and_others_stay():
    nan, slots = np.nan, np.array([[0] * 10 + [1] * 3])
    track = np.float32([nan, 1, nan, nan, 7, nan, nan, nan, 9, nan, nan, 4, nan]).reshape(1, -1, 1, 1)
    expected = [nan, 1, 3, 5, 7, nan, nan, nan, 9, nan, nan, 4, nan]
    np.testing.assert_allclose(bridge_gaps(track, slots, 2).ravel(), expected)
    between_padding = bridge_gaps(np.float32([0, nan, 0]).reshape(1, 3, 1, 1), np.array([[-1, 0, -1]]), 2)
    assert np.isnan(between_padding[0, 1]).all()


def test_each_fault_of_a_tracker_happens_about_as_often_as_it_is_set_to():
    points, slots = np.tile(normal(1, 1, 42, 2), (4, 2000, 1, 1)), np.zeros((4, 2000), int)

    def disturbed(**settings):
        order = body_parts.order_of_points(42)
        return np.asarray(
            disturb_parts(jax.random.key(0), jax.device_put(points), slots, order, AugmentConfig(**settings))
        )

    swapped = disturbed(hand_swap=0.2)
    assert (swapped == points[:, :, np.roll(range(42), 21)]).all((2, 3)).mean() == pytest.approx(0.2, abs=0.04)
    lost = np.isnan(disturbed(part_dropout=0.2)[..., 0]).mean((0, 1))
    assert lost[[0, 5, 8]] == pytest.approx([0.2, 0.2, 0.36], abs=0.04)
    distorted = disturbed(hand_distortion=0.2)
    assert (distorted == distorted[:, :1]).all() and not np.allclose(distorted[0], distorted[1], atol=0.01)


def test_the_divergence_and_its_gradient_are_those_of_optax_with_a_fixed_mean():
    logits, in_clip = normal(3, 2, 5, 4), normal(2, 5) > 0
    target = jax.nn.softmax(logits).mean(0)
    expected = jax.value_and_grad(lambda x: (optax.kl_divergence(jax.nn.log_softmax(x), target) * in_clip).sum())(
        logits
    )
    found = jax.value_and_grad(divergence_from_mean)(np.where(in_clip[..., None], logits, np.nan), in_clip)
    assert_trees_close(found, expected, 1e-5)


@pytest.mark.long
def test_the_recipe_learns_and_reads_a_left_handed_signer(tmp_path):
    changes = {"data.synthetic.clips": "90,6,6", "data.synthetic.frame_size": "48,40"}
    changes |= {"model.width": "32", "model.options.skeleton.part_width": "32", "stages.skeleton.epochs": "16"}
    config = resolve_config("skeleton", changes | {"batch.row_frames": "192", "model.layers": "1"})
    assert consign_jax.train(config, tmp_path)["test"]["wer"] < 20
    assert max(curve(tmp_path, "skeleton", "train/loss_consistency")) > 0

    assert "skeleton_front" in (tmp_path / "report.html").read_text()
    model = consign_jax.load(tmp_path)
    assert model.card.architecture.options_of("skeleton") == {"part_width": 32, "graph": ()}
    clips = consign_jax.open_corpus(corpus_path(config)).split("test")
    found = []
    for clip in clips:
        points = np.load(clip.keypoints).astype(np.float32)
        first, second = np.transpose(PAIRS[points.shape[1]])
        points[..., 0] = 48 - points[..., 0]
        points[:, [*first, *second]] = points[:, [*second, *first]]
        found.append(str(model.transcribe(keypoints=points)))
    assert consign_jax.score([" ".join(clip.glosses) for clip in clips], found)["wer"] < 20
