"""Keypoints in the layouts and units that people's tools write give the clean file's record."""

import json

import numpy as np
import pytest
from helpers import write_counting_video

from consign_jax import UserError
from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.files.keypoints import open_keypoints
from consign_jax.preparation.audit import audit
from consign_jax.preparation.survey import survey
from consign_jax.recordings.sources import extract

SIZE, FRAMES = (320, 240), 12
RANDOM = np.random.default_rng(0)
# MediaPipe's body and hands, in pixels, with no face, and with the left hand lost at first.
CLEAN = (RANDOM.uniform(40, 200, (543, 3)) + RANDOM.normal(0, 2, (FRAMES, 543, 3))).astype(np.float32)
CLEAN[:, 33:501] = CLEAN[:4, 501:522] = np.nan
BODY_AND_HANDS = [*range(33), *range(501, 543)]
SHARES = np.nan_to_num(CLEAN / (*SIZE, SIZE[0]))


def flat(points):
    """As MediaPipe's tutorials store a frame: the body's points have a fourth value."""
    body = np.pad(points[:, :33], [(0, 0), (0, 0), (0, 1)], constant_values=0.9)
    return np.concatenate([part.reshape(FRAMES, -1) for part in (body, points[:, 33:])], 1)


def saved(folder, name, array):
    path = folder / name
    if name.endswith(".npz"):
        np.savez_compressed(path, keypoints=array, scores=np.ones((FRAMES, 543)), notes=np.array({"by": "a tool"}))
    elif name.endswith(".npy"):
        np.save(path, array)
    else:
        path.mkdir()
        for number, row in enumerate(array):
            np.save(path / f"{number}.npy", row)
    return path


def record(path, video=None, **settings):
    data = DataConfig(frame_size=None if video else SIZE, **settings)
    clip = Clip("a", video, path)
    return extract(clip, survey(Corpus(path, (clip,)), data, None, True))


FORMS = {
    "body_and_hands.npy": CLEAN[:, BODY_AND_HANDS],
    "irises.npy": np.insert(CLEAN, [501] * 10, 5, axis=1),
    "shares.npy": SHARES,
    "flat_1662.npy": flat(SHARES),
    "flat_258.npy": flat(SHARES[:, BODY_AND_HANDS]),
    "visibility.npy": np.pad(CLEAN, [(0, 0), (0, 0), (0, 1)], constant_values=1),
    "one_person.npy": CLEAN[:, None],
    "minus_one.npy": np.nan_to_num(CLEAN, nan=-1),
    "minus_999.npy": np.nan_to_num(CLEAN, nan=-999),
    "archive.npz": CLEAN,
    "file_per_frame": flat(SHARES),
    "points_per_frame": CLEAN,
}


@pytest.mark.parametrize("with_video", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_a_layout_gives_the_clean_record(tmp_path, name, with_video):
    video = write_counting_video(tmp_path / "a.avi", FRAMES, size=SIZE) if with_video else None
    found, clean = record(saved(tmp_path, name, FORMS[name]), video), record(saved(tmp_path, "clean.npy", CLEAN))
    assert found.joints.shape == (FRAMES, 64, 3) and np.isnan(found.joints[0, 22:43]).all()
    np.testing.assert_allclose(found.points, clean.points, atol=1e-5)
    np.testing.assert_allclose(found.joints, clean.joints, atol=1e-4)


def test_126_values_are_two_hands(tmp_path):
    found = record(saved(tmp_path, "a.npy", SHARES[:, 501:].reshape(FRAMES, -1)))
    np.testing.assert_allclose(found.points, CLEAN[:, 501:, :2] / SIZE * 2 - 1, atol=1e-5)


def test_75_points_can_stay_a_plain_set_as_older_models_have_them(tmp_path):
    assert record(saved(tmp_path, "a.npy", CLEAN[:, :75]), convert_keypoints=False).joints.shape == (FRAMES, 75, 3)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (CLEAN[:, BODY_AND_HANDS].swapaxes(0, 1), r"looks like \[points, frames, values\]"),
        (np.stack([CLEAN, CLEAN], 1), r"has shape \(12, 2, 543, 3\)"),
        (np.ones((FRAMES, 100)), r"has shape \(12, 100\)"),
        (CLEAN[:0], "it has no frames"),
        (np.ones(()), "it has no frames"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, array, message):
    with pytest.raises(UserError, match=message):
        open_keypoints(saved(tmp_path, "a.npy", array))


def test_a_clip_of_75_frames_is_not_taken_for_a_transposed_one(tmp_path):
    assert len(open_keypoints(saved(tmp_path, "a.npy", np.resize(CLEAN[:, :30], (75, 30, 3)))).rows) == 75


def test_openposes_folder_gives_one_person_in_the_whole_body_layout(tmp_path):
    def person(x, confidence):
        sizes = {"pose": 25, "face": 70, "hand_left": 21, "hand_right": 21}
        return {
            f"{part}_keypoints_2d": [v for point in range(size) for v in (x + point, 100 * number, confidence)]
            for number, (part, size) in enumerate(sizes.items(), start=1)
        }

    signer, other = person(100, 0.9), person(900, 0.5)
    for number, people in enumerate([[other, signer], [signer, other], [other], [], [other, signer]]):
        (tmp_path / f"clip_{number:012d}_keypoints.json").write_text(json.dumps({"version": 1.3, "people": people}))
    values = open_keypoints(tmp_path).values
    assert values[:, 0, 0].tolist() == [100, 100, 0, 0, 100]
    # OpenPose's left shoulder is its point 5, its right shoulder 2, its left wrist 7 and its right wrist 4.
    assert values[0, [5, 6, 9, 10, 23, 91, 132], :2].tolist() == [
        *([100 + point, 100] for point in (5, 2, 7, 4)),
        *([100, 200], [100, 300], [120, 400]),
    ]


def test_a_clip_with_nobody_among_good_ones_is_named(tmp_path):
    arrays = [CLEAN] * 9 + [CLEAN * np.nan]
    clips = tuple(Clip(f"clip{n}", None, saved(tmp_path, f"{n}.npy", x)) for n, x in enumerate(arrays))
    [problem] = audit(Corpus(tmp_path, clips), DataConfig())["problems"]
    assert "1 of 10 clips have no hands at all" in problem["message"] and "clip9" in problem["message"]
