"""Video files as recorders, editors and broken copies leave them. FFmpeg's own program makes them."""

import numpy as np
import pytest
from helpers import ffmpeg, mangled
from hypothesis import given
from hypothesis import strategies as st

from consign_jax import UserError
from consign_jax.config import Preprocessing
from consign_jax.corpora.corpus import Clip
from consign_jax.files import video
from consign_jax.files.folders import recordings_in, result_names
from consign_jax.files.video import Span
from consign_jax.recordings.sources import extract

COPY, SILENCE = ("-c:v", "copy"), ("-f", "lavfi", "-t", 20, "-i", "anullsrc")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Eight seconds at 25 frames/s."""
    source = ("-f", "lavfi", "-i", "testsrc=s=64x48:d=8", "-pix_fmt", "yuv420p", "-g", 50, "-movflags", "+faststart")
    return ffmpeg(*source, tmp_path_factory.mktemp("video") / "whole.mp4")


@pytest.mark.parametrize(
    ("name", "before", "after", "first", "seconds"),
    [
        ("lossless_cut.mp4", ["-ss", 5], COPY, 0, 3),
        ("long_sound.mkv", SILENCE, COPY, 0, 8),
        ("starts_at_10.mkv", [], [*COPY, "-output_ts_offset", 10], 0, 8),
        ("late_picture.mp4", [*SILENCE, "-itsoffset", 3], COPY, 3, 8),
        ("fragments.mp4", [], [*COPY, "-movflags", "frag_keyframe+empty_moov"], 0, 8),
        ("live.webm", [], ["-live", 1, "-deadline", "realtime"], 0, 8),
        ("uneven.mkv", [], ["-vf", "select='lt(t,1)+gt(t,6)'", "-fps_mode", "vfr"], 0, 8),
        ("stream.ts", [], COPY, 0, 8),
        ("program.mpg", [], ["-bf", 2], 0, 8),
        ("reordered.avi", [], ["-c:v", "libx264"], 0, 8),
        ("bare.h264", [], COPY, 0, 8),
    ],
)
def test_a_good_file_is_read_whole_on_a_players_clock(whole, tmp_path, name, before, after, first, seconds):
    file = ffmpeg(*before, "-i", whole, *after, tmp_path / name)
    times, images = map(np.array, zip(*video.timed_frames(file, Span(), 25), strict=True))
    assert (times[0], times[-1] + 0.04 - times[0]) == pytest.approx((first, seconds), abs=0.05)
    for span in (Span(first + 0.5, first + 0.7), Span(times[-3])):
        sought = [image for _, image in video.timed_frames(file, span, 25)]
        np.testing.assert_array_equal(sought, images[span.indices(times)])


def test_recordings_that_were_joined_keep_one_rising_clock(whole, tmp_path):
    file = ffmpeg("-i", whole, *COPY, tmp_path / "joined.ts")
    file.write_bytes(2 * file.read_bytes())
    np.testing.assert_allclose(video.frame_times(file, 25), np.arange(400) / 25, atol=1e-3)


@pytest.mark.parametrize("kept", [0.9, 0.995])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mov"])
def test_a_file_that_lacks_its_end_is_refused(whole, tmp_path, name, kept):
    file = ffmpeg("-i", whole, *COPY, *["-movflags", "+faststart"] * (name == "a.mp4"), tmp_path / name)
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    with pytest.raises(UserError, match="is cut short"):
        video.probe(file)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_download_that_left_zeros_is_refused(whole, tmp_path, name):
    data = ffmpeg("-i", whole, *COPY, "-movflags", "+faststart", tmp_path / name).read_bytes()
    (tmp_path / name).write_bytes(data[: len(data) * 2 // 3].ljust(len(data), b"\0"))
    with pytest.raises(UserError, match=r"is damaged|is cut short"):
        video.frame_times(tmp_path / name, 25)


def test_what_a_phone_appends_is_no_missing_end(whole, tmp_path):
    (tmp_path / "a.mp4").write_bytes(whole.read_bytes() + b"\x7f\x01\x02\x03SEFH and more")
    assert len(video.frame_times(tmp_path / "a.mp4", 25)) == 200


def test_oblong_pixels_are_shown_square_and_keypoints_stay_on_them(whole, tmp_path):
    file = ffmpeg("-i", whole, "-frames:v", 2, "-vf", "scale=32:48,setsar=2", "-crf", 1, tmp_path / "narrow.mp4")
    shown, stored = (next(video.timed_pictures(file, Span(), 25, square))[1]() for square in (True, False))
    assert video.probe(file).size == (64, 48) and shown.shape == (48, 64, 3) and stored.shape == (48, 32, 3)
    np.save(tmp_path / "a.npy", [[(8, 12)]] * 2)
    for frame_size in ((64, 48), (32, 48)):
        settings = Preprocessing(fps=25, frame_size=frame_size, stored_size=frame_size, keypoint_count=1)
        np.testing.assert_allclose(extract(Clip("a", file, tmp_path / "a.npy"), settings).points, -0.5)


def test_a_sound_file_is_no_video(tmp_path):
    with pytest.raises(UserError, match="has no picture"):
        video.probe(ffmpeg(*SILENCE, tmp_path / "sound.mp4"))


@given(st.sampled_from(["mp4", "mkv", "avi"]), st.data())
def test_a_mangled_file_gives_frames_or_a_user_error(whole, kind, data):
    source = whole.with_name(f"short.{kind}")
    content = (source if source.exists() else ffmpeg("-i", whole, "-frames:v", 5, source)).read_bytes()
    (file := whole.with_name(f"mangled.{kind}")).write_bytes(data.draw(mangled(content)))
    try:
        times = [time for time, _ in video.timed_frames(file, Span(), 25)]
    except UserError as error:
        assert file.name in str(error)
    else:
        assert times and times == sorted(set(times))


def test_a_folder_has_its_videos_at_any_depth_and_thumbnails_are_none(tmp_path):
    videos = ["a.mp4", "b.M2TS", "c.mxf", "more/a.mp4", "more/deeper/d.ts"]
    for name in (*videos, "cover.jpg", "more/a.jpg", "notes.txt", "frames/1.png", "frames/2.png", ".trash/e.mp4"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "more/loop").symlink_to(tmp_path)
    found = recordings_in(tmp_path)
    assert sorted(found) == sorted(tmp_path / name for name in (*videos, "frames"))
    assert sorted(map(str, result_names(found, [tmp_path]))) == ["a", "b", "c", "frames", "more/a", "more/deeper/d"]
