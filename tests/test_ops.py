"""Views, heatmaps and keypoint features. test_forms.py has the heavy operations."""

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import normal

from consign_jax.config import AugmentConfig
from consign_jax.ops.augment import random_view, view_flow, view_frames, view_joints, view_points
from consign_jax.ops.heatmaps import gaussian_heatmaps
from consign_jax.ops.keypoint_faults import disturb_keypoints
from consign_jax.ops.pose_features import skeleton_features, track_features
from consign_jax.ops.resampling import planes_of
from consign_jax.recordings.jpeg import decode_frame, decode_planes, encode_frame
from consign_jax.types import Planes


def viewed(rgb, view, size):
    return np.asarray(view_frames(planes_of(rgb), view, size, np.float32))


def test_a_heatmap_is_a_gaussian_at_its_point_and_blank_if_that_is_missing():
    points = np.array([[0.5, -0.25], [np.nan, 0.0]], np.float32)
    maps = gaussian_heatmaps(points[None, None], 16, 0.125, jnp.float32).draw()[0, 0]
    y, x = np.mgrid[:16, :16] + 0.5
    np.testing.assert_allclose(maps[..., 0], np.exp(-((x - 12) ** 2 + (y - 6) ** 2) / (2 * 2**2)), atol=1e-6)
    assert not maps[..., 1].any()


def test_frames_with_no_view_are_resized_as_opencv_does():
    frame = np.random.default_rng(0).integers(0, 256, (26, 21, 3), np.uint8)
    expected = cv2.resize(frame.astype(np.float32) / 255, (24, 24), interpolation=cv2.INTER_LINEAR)
    np.testing.assert_allclose(viewed(frame[None, None], None, 24)[0, 0], expected, atol=1e-4)


@pytest.mark.parametrize(("dtype", "levels"), [(np.float32, 2.5), (jnp.float16, 2.5), (jnp.bfloat16, 4)])
@pytest.mark.parametrize("size", [(42, 52), (21, 27)])
def test_a_jpegs_planes_give_the_colours_that_opencv_decodes(size, dtype, levels):
    data = encode_frame(cv2.resize(np.random.default_rng(0).integers(40, 216, (9, 7, 3), np.uint8), size))
    [(luma, *chroma)] = decode_planes([data])
    assert luma.shape == size[::-1] and chroma[0].shape == tuple(-(-side // 2) for side in size[::-1])
    seen = view_frames(Planes(luma[None, None], np.stack(chroma)[None, None]), None, 32, dtype)[0, 0]
    error = np.abs(255 * seen - cv2.resize(decode_frame(data).astype(np.float32), (32, 32)))
    assert error.max() < levels and error.mean() < 0.5


def test_a_view_that_does_not_turn_needs_no_gather_and_equals_the_gathered_one():
    view = random_view(jax.random.key(0), np.array([[0, 1, 2]]), 3, 1.0, AugmentConfig(crop_area=(0.4, 1.6), shift=0.2))
    pixels = np.random.default_rng(0).integers(0, 255, (1, 3, 19, 14, 3), np.uint8)

    def seen(turns, pixels):
        chosen = view._replace(geometry=view.geometry._replace(turns=turns))
        flow = view_flow(pixels[..., :2], chosen, 16, np.ones((1, 3)), np.float32)
        return jnp.concatenate([view_frames(planes_of(pixels), chosen, 16, np.float32), flow], -1)

    np.testing.assert_allclose(seen(False, pixels), seen(True, pixels), atol=1e-4)
    programs = [jax.jit(seen, static_argnums=0).lower(turns, pixels).as_text() for turns in (False, True)]
    assert ["stablehlo.gather" in text for text in programs] == [False, True]


@pytest.mark.parametrize("rotation", [0, 30])
def test_pixels_and_keypoints_move_together_and_each_clip_has_one_view(rotation):
    config = AugmentConfig(crop_area=(0.5, 1.2), shift=0.05, rotation=rotation, colour_probability=0)
    slots = np.repeat(np.arange(6), 2)[None]
    view = random_view(jax.random.key(0), slots, 6, 60 / 40, config)
    frames = np.zeros((1, 12, 40, 60, 3), np.uint8)
    frames[:, :, 15:19, 34:38] = 255
    point = np.broadcast_to(np.float32([36 / 30 - 1, 17 / 20 - 1]), (1, 12, 1, 2))

    brightness = viewed(frames, view, 64)[0, ..., 0]
    axis = (2 * np.arange(64) + 1) / 64 - 1
    centroids = np.stack([brightness.sum(1) @ axis, brightness.sum(2) @ axis], -1) / brightness.sum((1, 2))[:, None]
    moved = np.asarray(view_points(point, view))[0, :, 0]
    np.testing.assert_allclose(moved, centroids, atol=0.01)
    assert (moved[::2] == moved[1::2]).all() and len(np.unique(moved[:, 0])) == 6

    joint = np.concatenate([point * [1.5, 1], np.zeros((1, 12, 1, 1))], -1)
    np.testing.assert_allclose(view_joints(joint, view, 1.5)[0, :, 0, :2], moved * [1.5, 1], atol=1e-5)


def test_rotation_keeps_lengths_in_a_frame_that_is_not_square():
    config = AugmentConfig(crop_area=(1, 1), crop_aspect=(1, 1), rotation=90)
    joints = normal(1, 4, 5, 3)
    turned = view_joints(joints, random_view(jax.random.key(1), np.arange(4)[None], 4, 16 / 9, config), 16 / 9)
    np.testing.assert_allclose(np.linalg.norm(turned, axis=-1), np.linalg.norm(joints, axis=-1), rtol=1e-4)
    assert np.abs(turned - joints).max() > 0.1


@pytest.mark.parametrize("probability", [0, 1])
def test_colour_changes_only_when_it_is_drawn(probability):
    config = AugmentConfig(crop_area=(1, 1), crop_aspect=(1, 1), colour_probability=probability)
    frames = np.random.default_rng(0).integers(0, 256, (1, 2, 16, 16, 3), np.uint8)
    seen = viewed(frames, random_view(jax.random.key(0), np.array([[0, 1]]), 2, 1.0, config), 16)
    assert np.allclose(seen, frames / 255, atol=1e-4) == (probability == 0)


def test_the_443_features_by_part():
    joints = normal(1, 1, 64, 3)
    features = np.asarray(skeleton_features(joints))[0, 0]
    pose, left = np.concatenate([np.zeros((1, 3)), joints[0, 0, :22]]), joints[0, 0, 22:43]
    palms = pose[[15, 17, 19]].mean(0), pose[[16, 18, 20]].mean(0)
    spans = [palms[0] - palms[1], pose[13] - pose[14], pose[15] - pose[16], palms[0] - pose[11], palms[1] - pose[12]]
    assert features.shape == (443,)
    np.testing.assert_array_equal(features[:66], pose[1:].ravel())
    assert features[66 + 9] == pytest.approx(np.linalg.norm(pose[13] - pose[11]))
    np.testing.assert_allclose(features[142:147], np.linalg.norm(spans, axis=-1), rtol=1e-5)
    np.testing.assert_allclose(features[147 + 83 + 3 * 8 :][:6], [*(left[9] - left[0]), *(left[10] - left[9])])
    np.testing.assert_allclose(features[290:295], np.linalg.norm(left[4::4] - left[0], axis=-1), rtol=1e-5)

    joints[:, :, 22:43] = np.nan
    assert np.flatnonzero(np.isnan(skeleton_features(joints))).tolist() == list(range(147, 295))


def test_velocities_do_not_cross_clips():
    joints = np.arange(5, dtype=np.float32).reshape(1, 5, 1, 1) ** 2 * np.ones(3, np.float32)
    velocities = track_features(joints, np.array([[0, 0, 1, 1, 1]]))[0, :, 3]
    np.testing.assert_allclose(0.012 * np.sinh(velocities), [np.nan, 1, np.nan, 5, 7], rtol=1e-5)


def test_keypoint_noise_and_dropout_have_their_stated_size():
    config = AugmentConfig(keypoint_noise=0.01, keypoint_dropout=0.25)
    points = np.asarray(disturb_keypoints(jax.random.key(0), np.zeros((2, 400, 20, 3), np.float32), config))
    lost = np.isnan(points).reshape(2, 100, 4, 20, 3)
    assert (lost.all((2, 4)) == lost.any((2, 4))).all() and lost.mean() == pytest.approx(0.25, abs=0.03)
    assert np.nanstd(points) / 2 == pytest.approx(0.01, rel=0.05), "the frame spans 2"
