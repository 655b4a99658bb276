"""Nothing is read where nobody signs, and all is read where somebody does."""

import itertools

import cv2
import numpy as np
import pytest
from helpers import untrained_model
from hypothesis import given
from hypothesis import strategies as st

import consign_jax
from consign_jax.config import Preprocessing
from consign_jax.files import video
from consign_jax.files.video import Span
from consign_jax.recordings.frames import Frame
from consign_jax.recordings.motion import HANDS_LOST, NO_HANDS, Activity, MotionMeter, Stillness

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def signing(small_corpus):
    images = [x for _, x in video.timed_frames(small_corpus.parent / "videos/synthetic_00000.mp4", Span(), 25)]
    return np.array(images), np.load(small_corpus.parent / "keypoints/synthetic_00000.npy")


def frozen(keypoints, seconds):
    """With a tracker's jitter, of half a percent of the frame."""
    return keypoints + RANDOM.normal(0, 0.2, (round(25 * seconds), 133, 3)) * [1, 1, 0]


@pytest.fixture(scope="module")
def eager(tmp_path_factory):
    """A keypoints model that gives a gloss for whatever it is shown."""
    settings = Preprocessing(fps=25, frame_size=(48, 40), stored_size=None, keypoint_count=133)
    return consign_jax.load(untrained_model(tmp_path_factory.mktemp("eager") / "model", settings))


def both_ways(model, keypoints, folder):
    np.save(folder / "a.npy", keypoints)
    camera = itertools.repeat(np.zeros((40, 48, 3), np.uint8), len(keypoints))
    return model.transcribe(folder / "a.npy"), list(model.stream(camera, 25, keypoints))


@pytest.mark.parametrize("seconds", [1, 12])
def test_a_motionless_signer_or_one_with_no_hands_gives_a_note_and_no_glosses(eager, signing, tmp_path, seconds):
    handless = np.resize(signing[1], (25 * seconds, 133, 3))
    handless[:, 91:] = np.nan
    for keypoints, cause in ((frozen(signing[1][9], seconds), "nothing moves"), (handless, "no hands are found")):
        transcript, streamed = both_ways(eager, keypoints, tmp_path)
        assert transcript.to_dict()["notes"] == [f"{cause}, so no signing was read"]
        assert not transcript.glosses and not streamed


def test_a_rest_has_no_glosses_and_the_signing_around_it_keeps_its_own(keypoint_run, signing, tmp_path):
    model, keypoints = consign_jax.load(keypoint_run), signing[1]
    alone, seconds = str(both_ways(model, keypoints, tmp_path)[0]).split(), len(keypoints) / 25
    resting = np.concatenate([keypoints, frozen(keypoints[-1], 10), keypoints])
    transcript, streamed = both_ways(model, resting, tmp_path)
    assert "in which nothing moves were passed over" in transcript.notes[0] and len(alone) > 1
    for glosses in (transcript.glosses, streamed):
        assert [timed.gloss for timed in glosses] == 2 * alone, glosses
        assert not [timed for timed in glosses if timed.end > seconds + 1 and timed.start < seconds + 9]


def test_a_hold_is_read_as_it_is(eager, signing, tmp_path):
    held = np.concatenate([signing[1][:9], frozen(signing[1][9], 2.5), signing[1][9:]])
    transcript, _ = both_ways(eager, held, tmp_path)
    assert not transcript.notes and any(timed.start < 2 < timed.end for timed in transcript.glosses)


def test_noise_and_changing_light_are_no_motion_and_signing_is(signing):
    def peak(images, skeletons=None):
        return max(MotionMeter(25, None)([np.clip(x, 0, 255).astype(np.uint8) for x in images], skeletons))

    room = cv2.resize(signing[0][0], (96, 80)) * 0.6 + 40
    assert peak(room + RANDOM.normal(0, 6, (200, *room.shape)) + RANDOM.normal(0, 8, (200, 1, 1, 1))) < 1
    assert peak(np.zeros((9, 40, 48, 3))) == 0 and peak(signing[0]) > 5
    assert peak(signing[0], np.full((len(signing[0]), 3, 3), np.nan)) == HANDS_LOST


@pytest.mark.parametrize("fps", [5, 25, 200])
def test_a_slow_sign_is_motion_at_any_frame_rate(fps):
    hand = np.linspace(0, 0.2, 2 * fps)[:, None, None] * np.ones((64, 3))
    assert Activity.of(np.array(MotionMeter(fps, 133)(None, hand))).longest_stillness <= fps / 2


def test_motion_ends_when_a_fast_hand_stops():
    hand = np.minimum(np.arange(50), 9)[:, None, None] * np.full((64, 3), 0.2)
    assert np.flatnonzero(np.array(MotionMeter(25, 133)(None, hand)) >= 1).tolist() == list(range(1, 10))


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 45)), min_size=1, max_size=8), st.booleans())
def test_every_frame_that_moves_or_lies_in_a_hold_is_kept_and_no_frame_deep_in_a_rest(runs, live):
    moving = np.array([moves for moves, length in runs for _ in range(length)])
    bouts = Stillness().bouts(map(Frame, range(len(moving)), *[itertools.repeat(None)] * 4, 5 * moving), 10, live)
    times, kept = map(np.array, zip(*((x.time, is_signing) for is_signing, run in bouts for x in run), strict=True))
    assert times.tolist() == list(range(len(moving)))
    moves = np.flatnonzero(moving)
    for time in times:
        since = time - moves[moves <= time].max(initial=-999)
        until = moves[moves >= time].min(initial=999) - time
        if not since or since + until <= 31:
            assert kept[time]
        elif since > 30 and len(times) > 1 and until > (4 if live else 30):
            assert not kept[time]


@pytest.mark.parametrize(
    ("clips", "expected"),
    [
        ([Activity(9, 10)] * 20 + [Activity(0.2, 90), Activity(NO_HANDS, 90)], Stillness(1, 3)),
        ([Activity(9, 10)] * 20 + [Activity(9, 200)] * 2, Stillness(1, 10)),
        ([Activity(9, 10)] * 20 + [Activity(0.2, 30)] * 4, Stillness(0)),
        ([Activity(NO_HANDS, 30)] * 5, Stillness(NO_HANDS)),
    ],
)
def test_a_model_takes_for_signing_all_that_its_corpus_shows(clips, expected):
    assert Stillness.learnt(clips, 25) == expected
