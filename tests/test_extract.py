import cv2
import numpy as np
import pytest
from helpers import write_counting_video

from consign_jax import UserError
from consign_jax.config import Preprocessing
from consign_jax.corpora.corpus import Clip
from consign_jax.files import video, video_file
from consign_jax.files.video import Span
from consign_jax.recordings import layouts, timing
from consign_jax.recordings.jpeg import decode_frame
from consign_jax.recordings.records import Record
from consign_jax.recordings.sources import extract

BOTH = Preprocessing(fps=10, frame_size=(32, 24), stored_size=(16, 12), keypoint_count=2)
FRAMES, POINTS = BOTH.model_copy(update={"keypoint_count": None}), BOTH.model_copy(update={"stored_size": None})


def counting_keypoints(path, indices):
    """Frame i's points lie at x = 2 + i / 2."""
    np.save(path, np.array([[(2 + index / 2, 6), (16, 12)] for index in indices]))
    return path


def frame_numbers(record):
    return [round(decode_frame(frame).mean() / 4) for frame in record.frames]


def keypoint_numbers(record):
    return np.rint(((record.points[:, 0, 0] + 1) * 16 - 2) * 2).astype(int).tolist()


@pytest.mark.parametrize(
    ("fps", "span", "expected"),
    [
        (10, Span(), range(60)),
        (9.99, Span(), range(60)),
        (30, Span(), range(0, 60, 3)),
        (10, Span(0.5, 1.2), range(5, 12)),
        (10, Span(3.1, 3.5), range(31, 35)),
        (20, Span(2.5), range(50, 60, 2)),
        (10 / 3, Span(0, 0.9), [0, 0, 1, 1, 1, 2, 2, 2, 2]),
    ],
)
def test_frames_and_keypoints_are_resampled_together(tmp_path, fps, span, expected):
    file = write_counting_video(tmp_path / "a.avi", 60, fps)
    clip = Clip("a", file, counting_keypoints(tmp_path / "a.npy", range(60)), span=span)
    record = Record.from_bytes(extract(clip, BOTH).to_bytes())
    assert (
        frame_numbers(record) == keypoint_numbers(record) == keypoint_numbers(extract(clip, POINTS)) == list(expected)
    )


def test_keypoints_may_cover_only_the_span_or_come_without_video(tmp_path):
    file, span = write_counting_video(tmp_path / "a.avi", 30, 10), Span(2, 2.5)
    part, whole = (
        counting_keypoints(tmp_path / "p.npy", range(20, 25)),
        counting_keypoints(tmp_path / "w.npy", range(30)),
    )
    assert keypoint_numbers(extract(Clip("a", file, part, span=span), BOTH)) == [20, 21, 22, 23, 24]
    assert keypoint_numbers(extract(Clip("a", None, whole, span=span), POINTS)) == [20, 21, 22, 23, 24]


def test_frame_folders_sort_by_number_and_ignore_other_files(tmp_path):
    for index in range(12):
        cv2.imwrite(str(tmp_path / f"frame{index}.PNG"), np.full((24, 32, 3), 4 * index, np.uint8))
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "._frame3.PNG").write_text("x")
    assert frame_numbers(extract(Clip("a", tmp_path), FRAMES)) == list(range(12))


def test_another_aspect_is_cropped_not_squashed_and_colours_are_rgb(tmp_path):
    (tmp_path / "frames").mkdir()
    image = np.zeros((24, 64, 3), np.uint8)
    image[:, 16:48] = (0, 0, 250)
    cv2.imwrite(str(tmp_path / "frames" / "1.png"), image)
    np.save(tmp_path / "a.npy", [[(16, 24), (40, 12)]])
    record = extract(Clip("a", tmp_path / "frames", tmp_path / "a.npy"), BOTH)
    np.testing.assert_allclose(decode_frame(record.frames[0]), np.broadcast_to((250, 0, 0), (12, 16, 3)), atol=3)
    np.testing.assert_allclose(record.points[0], [(-1, 1), (0.5, 0)])


@pytest.mark.parametrize(
    ("keypoints", "message"),
    [
        (np.full((9, 2, 2), 5.0), "have 9 frames, but .*avi has 10"),
        (np.full((10, 3, 2), 5.0), "has 3 points a frame, where 2 are expected"),
        (np.full((10, 4), 5.0), r"has shape \(10, 4\)"),
        (np.full((10, 2, 2), 500.0), "outside the 32x24 frame"),
        (np.array([{"runs": "code"}]), "cannot be read as a .npy array"),
    ],
)
def test_keypoints_that_do_not_match_their_video_are_refused(tmp_path, keypoints, message):
    np.save(tmp_path / "a.npy", keypoints)
    with pytest.raises(UserError, match=message):
        extract(Clip("a", write_counting_video(tmp_path / "a.avi", 10, 10), tmp_path / "a.npy"), BOTH)


def test_a_video_that_was_cut_short_is_refused(tmp_path):
    file = write_counting_video(tmp_path / "a.avi", 60, 10, (320, 240))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(UserError, match="is cut short"):
        extract(Clip("a", file), FRAMES)


@pytest.mark.parametrize(
    ("span", "message"), [(Span(5, 6), "has no frames from 5"), (Span(0, 9), "before the clip's end")]
)
def test_a_span_past_the_recording_is_refused(tmp_path, span, message):
    with pytest.raises(UserError, match=message):
        extract(Clip("a", write_counting_video(tmp_path / "a.avi", 10, 10), span=span), FRAMES)


@pytest.mark.parametrize(("module", "limit"), [(timing, "MAX_CLIP_FRAMES"), (video_file, "MAX_FRAME_SIDE")])
def test_a_video_past_a_limit_is_refused(tmp_path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 9)
    with pytest.raises(UserError, match=r"(longer than|limit is) 9"):
        extract(Clip("a", write_counting_video(tmp_path / "a.avi", 10, 10)), FRAMES)


def test_real_rotated_and_unindexed_videos_are_read_to_their_end(shared_data):
    for file in sorted((shared_data / "formats" / "video").iterdir()):
        times = video.frame_times(file, 25)
        _, frame = next(video.timed_frames(file, Span(), 25))
        assert frame.shape[1::-1] == video.probe(file).size
        assert extract(Clip("a", file), FRAMES).length == pytest.approx(10 * (times[-1] - times[0]), abs=2)


@pytest.mark.parametrize(("count", "left_wrist", "channels"), [(543, 501, 79), (133, 91, 79), (42, 0, 42)])
def test_layouts_put_hands_in_place_and_keep_missing_ones_masked(count, left_wrist, channels):
    keypoints = np.random.default_rng(0).uniform(1, 100, (2, count, 3))
    keypoints[0, left_wrist : left_wrist + 21] = np.nan
    keypoints[1, left_wrist + 21 : left_wrist + 42] = 0
    points = layouts.positions(keypoints)
    centres, joints = layouts.heatmap_points(points), layouts.joints(points)
    first = 16 if channels == 79 else 0
    assert centres.shape == (2, channels, 2) and joints.shape == (2, 64, 3)
    np.testing.assert_allclose(
        centres[1, first : first + 21], keypoints[1, left_wrist : left_wrist + 21, :2], rtol=1e-6
    )
    assert np.flatnonzero(np.isnan(centres[1, :, 0])).tolist() == list(range(first + 21, first + 42))
    assert np.isnan(joints[0, 22:43]).all() and np.isfinite(joints[0, 43:, :2]).all()
    assert np.isnan(joints[0, 43:, 2]).all() == (count == 133), "COCO's third value is a confidence, not a depth"


def test_joints_do_not_depend_on_where_the_signer_stands():
    points = np.random.default_rng(0).uniform(-1, 1, (3, 543, 3)).astype(np.float32)
    np.testing.assert_allclose(
        layouts.joints(0.5 * points + np.float32([0.3, -0.1, 0])), layouts.joints(points), atol=1e-4
    )


def test_a_variable_frame_rate_follows_its_timestamps():
    times = [0, 0.1, 0.12, 0.14, 0.21, 0.52, 0.6]
    assert list(timing.resample(zip(times, "abcdefg", strict=True), 10)) == list("abeeffg")


def test_a_video_is_turned_as_its_metadata_says(shared_data):
    file = shared_data / "formats/video/fire2.mp4"
    capture = cv2.VideoCapture(str(file))
    capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 0)
    clockwise_turns = round(capture.get(cv2.CAP_PROP_ORIENTATION_META) / 90)
    assert clockwise_turns
    _, frame = next(video.timed_frames(file, Span(), 25))
    np.testing.assert_array_equal(frame, np.rot90(capture.read()[1], -clockwise_turns))
