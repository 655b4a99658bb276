"""Optical flow measures real motion, and goes on doing so under augmentation."""

import cv2
import jax
import numpy as np
import pytest

from consign_jax.batching.loader import Collator
from consign_jax.batching.plan import BatchShape, Piece
from consign_jax.config import AugmentConfig, ModelConfig, Preprocessing
from consign_jax.models.inputs import model_inputs
from consign_jax.ops.augment import random_view, view_flow, view_points
from consign_jax.recordings.flow import decode_flow, encoded_flow
from consign_jax.recordings.records import Record

WIDTH, HEIGHT, STEP = 96, 64, (3, -2)
# In half frames.
MOTION = np.array([2 * STEP[0] / WIDTH, 2 * STEP[1] / HEIGHT])
TEXTURE = cv2.resize(np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8), (WIDTH, HEIGHT))


def stored(numbers, method="dis_medium"):
    frames = [(n, np.roll(TEXTURE, (n * STEP[1], n * STEP[0]), (0, 1))) for n in numbers]
    return list(encoded_flow(frames, method))


def middle(flow):
    """The typical value in each frame."""
    return np.median(np.asarray(flow)[0, :, 4:12, 4:12], axis=(1, 2))


def velocities(data, view=None):
    return middle(
        view_flow(np.stack(list(map(decode_flow, data)))[None], view, 16, np.ones((1, len(data))), np.float32)
    )


@pytest.mark.parametrize("method", ["dis_medium", "dis_fast", "farneback"])
def test_flow_is_the_shift_and_the_last_frame_repeats_it(method):
    np.testing.assert_allclose(velocities(stored([0, 1, 2], method)), [[*MOTION, np.hypot(*MOTION)]] * 3, atol=0.006)


def test_a_frame_that_a_higher_rate_repeats_shares_out_its_motion():
    np.testing.assert_allclose(velocities(stored([0, 0, 1, 1]))[:, :2], [MOTION / 2] * 4, atol=0.004)


@pytest.mark.parametrize("size", [(64, 96), (2, 300), (1, 1)])
def test_one_frame_or_a_still_scene_has_exactly_no_flow_at_any_size(size):
    frame = cv2.resize(TEXTURE, size)
    for count in (1, 3):
        data = list(encoded_flow(enumerate([frame] * count), "dis_medium"))
        assert len(data) == count and not velocities(data).any()


def test_flow_in_a_cropped_and_turned_view_is_how_points_move_in_it():
    settings = AugmentConfig(crop_area=(0.3, 0.5), crop_aspect=(0.6, 0.7), rotation=60)
    view = random_view(jax.random.key(1), np.zeros((1, 2), int), 1, WIDTH / HEIGHT, settings)
    before, after = (np.asarray(view_points(np.full((1, 2, 1, 2), 0.1) + x, view))[0, :, 0] for x in (0, MOTION))
    assert np.abs(after - before - MOTION).max() > 0.03
    np.testing.assert_allclose(velocities(stored([0, 1]), view)[:, :2], after - before, atol=0.012)


def test_a_clip_stretched_to_twice_its_length_moves_half_as_fast():
    config = ModelConfig(translator="spatio_temporal", encoder={"input": "flow"}, image_size=16)
    settings = Preprocessing(fps=10, frame_size=(WIDTH, HEIGHT), stored_size=(WIDTH, HEIGHT), keypoint_count=None)
    collator = Collator([Record(2, stored([0, 1]))], BatchShape(1, 6, 2, stride=1), ["flow"])
    flow = model_inputs(collator([[Piece(0, 0, 2, 2), Piece(0, 0, 2, 4)]]), config, settings, np.float32).arrays["flow"]
    np.testing.assert_allclose(middle(flow)[:, :2], [10 * MOTION] * 2 + [5 * MOTION] * 4, atol=0.05)
