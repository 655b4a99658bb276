"""People's own files reach a model as its training clips did."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import ffmpeg, need_module, plain_card, untrained_model

import consign_jax
from consign_jax import UserError
from consign_jax.batching.cache import prepare
from consign_jax.config import DataConfig, ModelConfig, Preprocessing
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.corpora.source import open_corpus
from consign_jax.files.folders import recordings_in
from consign_jax.inference.intake import Intake
from consign_jax.preparation.audit import audit
from consign_jax.preparation.survey import survey
from consign_jax.recordings.frames import record_of
from consign_jax.recordings.framing import Box
from consign_jax.recordings.jpeg import decode_frame
from consign_jax.recordings.signer import SignerFinder
from consign_jax.recordings.sources import extract

SETTINGS = Preprocessing(fps=25, frame_size=(48, 40), stored_size=(24, 20), keypoint_count=None)


def record(settings, *arguments, **options):
    return record_of(
        list(Intake(plain_card(ModelConfig(), settings, glosses=()), None).file(*arguments, **options)), settings
    )


def pixels(*arguments, **options):
    return np.stack(list(map(decode_frame, record(SETTINGS, *arguments, **options).frames))).astype(float)


@pytest.fixture
def clip(small_corpus):
    return small_corpus.parent / "videos/synthetic_00000.mp4", small_corpus.parent / "keypoints/synthetic_00000.npy"


@pytest.mark.parametrize(
    "changes",
    [{}, {"fps": 7}, {"fps": 60, "flow": "dis_fast"}, {"frame_size": (21, 40)}, {"stored_size": None}],
    ids=str,
)
def test_the_feed_gives_the_bytes_that_the_cache_holds(clip, changes):
    settings = SETTINGS.model_copy(update={"keypoint_count": 133, **changes})
    assert record(settings, *clip).to_bytes() == extract(Clip("a", *clip), settings).to_bytes()


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fast.mp4", ["-r", 60, "-crf", 10]),
        ("copy.webm", ["-crf", 10, "-b:v", 0]),
        ("copy.avi", ["-q:v", 1]),
        ("wide.mov", ["-vf", "scale=192:160,pad=320:160:64:0", "-crf", 10]),
        ("turned.mp4", ["-vf", "transpose=1", "-crf", 10]),
    ],
)
def test_a_copy_in_another_form_gives_the_same_frames(clip, tmp_path, name, options):
    copy = ffmpeg("-i", clip[0], *options, tmp_path / name)
    if name == "turned.mp4":
        # As a phone stores it: the track's matrix says to turn the picture back.
        upright, turned = (np.array([*rows, 0, 0, 1 << 30], ">i4").tobytes() for rows in (
            [1 << 16, 0, 0, 0, 1 << 16, 0], [0, -1 << 16, 0, 1 << 16, 0, 0]
        ))  # fmt: skip
        copy.write_bytes(turned.join(copy.read_bytes().rsplit(upright, 1)))
    original, copied = pixels(clip[0]), pixels(copy)
    assert copied.shape == original.shape
    distances = np.abs(copied[:, None] - original).mean((2, 3, 4))
    assert np.diag(distances).max() < 4 and (np.diag(distances) <= distances.min(1) + 0.2).all()


def test_a_crop_by_hand_or_from_the_pose_finds_the_signer_in_a_wide_frame(clip, tmp_path):
    wide = ffmpeg("-i", clip[0], "-vf", "pad=200:80:140:20", "-crf", 10, tmp_path / "wide.mp4")
    np.save(tmp_path / "wide.npy", np.load(clip[1])[..., :2] + [140, 20])
    original = pixels(clip[0])
    assert np.abs(pixels(wide, crop=(140, 20, 48, 40)) - original).mean() < 4
    settings = SETTINGS.model_copy(update={"keypoint_count": 133})
    by_hand = record(settings, wide, tmp_path / "wide.npy", crop=(140, 20, 48, 40)).points
    np.testing.assert_allclose(by_hand, record(settings, *clip).points, atol=1e-4)
    by_pose = record(settings, wide, tmp_path / "wide.npy", crop="pose").points
    assert 0.6 < np.nanmax(np.abs(by_pose)) < 1.05
    with pytest.raises(UserError, match="does not lie in the 200x80 frame"):
        pixels(wide, crop=(180, 0, 48, 40))


def test_keypoints_of_another_length_are_refused(clip, tmp_path):
    for frames in (5, 500):
        np.save(tmp_path / "other.npy", np.resize(np.load(clip[1]), (frames, 133, 3)))
        with pytest.raises(UserError, match=f"have {frames} frames"):
            record(SETTINGS.model_copy(update={"keypoint_count": 133}), clip[0], tmp_path / "other.npy")


def test_a_folder_stands_for_its_recordings_and_a_bad_one_stops_nothing(keypoint_run, clip, consign, tmp_path):
    for name in ("videos/frames", "keypoints"):
        (tmp_path / name).mkdir(parents=True)
    cv2.imwrite(str(tmp_path / "videos/frames/1.png"), np.zeros((40, 48, 3), np.uint8))
    np.save(tmp_path / "keypoints/frames.npy", np.load(clip[1])[:1])
    for name in ("10.MP4", "2.mov", "._2.mov", "cover.jpg"):
        shutil.copy(clip[0], tmp_path / "videos" / name)
        shutil.copy(clip[1], (tmp_path / "keypoints" / name).with_suffix(".npy"))
    (tmp_path / "videos/3.webm").write_text("broken")
    assert recordings_in(tmp_path / "videos/frames") == [tmp_path / "videos/frames"]
    arguments = ["transcribe", keypoint_run, tmp_path / "videos", "--keypoints", tmp_path / "keypoints", "--format"]
    output = consign(*arguments, "json", status=2)
    assert [json.loads(line)["file"].split("/")[-1] for line in output.out.splitlines()] == [
        "2.mov",
        "10.MP4",
        "frames",
    ]
    assert "3.webm" in output.err and "give a folder" in consign(*arguments, "srt", status=2).err

    written = [*arguments, "vtt", "--out", tmp_path / "out"]
    consign(*written, status=2)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["10.vtt", "2.vtt", "frames.vtt"]
    (tmp_path / "out/10.vtt").write_text("corrected")
    assert "exists" in consign(*written, status=2).err and (tmp_path / "out/10.vtt").read_text() == "corrected"
    consign(*written, "--overwrite", status=2)
    assert (tmp_path / "out/10.vtt").read_text().startswith("WEBVTT")


def test_mediapipe_runs_when_the_model_needs_keypoints(shared_data, consign, tmp_path):
    need_module("mediapipe")
    source, bundle = (
        shared_data / "formats/video/signer0_sample1000_color.mp4",
        shared_data / "models/holistic-test.task",
    )
    clip = ffmpeg("-i", source, "-ss", 0.7, "-frames:v", 8, "-vf", "scale=256:256", "-r", 25, tmp_path / "clip.mp4")
    settings = Preprocessing(fps=25, frame_size=(256, 256), stored_size=None, keypoint_count=543)
    model = consign_jax.load(untrained_model(tmp_path / "model", settings), bundle)
    consign("keypoints", clip, "--out", tmp_path, "--landmarker", bundle)
    assert np.isfinite(np.load(tmp_path / "clip.npy")[:, :33]).all()
    np.testing.assert_allclose(model.features(clip), model.features(clip, tmp_path / "clip.npy"), atol=1e-5)
    assert np.abs(model.features(clip, crop="pose") - model.features(clip)).max() < 0.5


@pytest.mark.parametrize("with_keypoints", [False, True])
@pytest.mark.parametrize(("size", "left", "top"), [("160:40", 0, 0), ("160:40", 100, 0), ("48:120", 0, 72)])
def test_a_signer_off_the_centre_is_found_by_default(clip, tmp_path, size, left, top, with_keypoints):
    padded = ffmpeg("-i", clip[0], "-vf", f"pad={size}:{left}:{top}", "-crf", 1, tmp_path / "padded.mp4")
    np.save(tmp_path / "padded.npy", np.load(clip[1])[..., :2] + [left, top])
    settings = SETTINGS.model_copy(update={"keypoint_count": 133 if with_keypoints else None})
    found, original = extract(Clip("a", padded, tmp_path / "padded.npy"), settings), extract(Clip("a", *clip), settings)
    assert np.abs(decode_frame(found.frames[9]).astype(int) - decode_frame(original.frames[9])).mean() < 4
    if with_keypoints:
        np.testing.assert_allclose(found.points, original.points, atol=0.05)


def waving(centre, frames, beside=None):
    """A textured room of 200x50, in which a square circles around `centre`. Another may stand still."""
    room = cv2.resize(np.random.default_rng(0).integers(0, 120, (10, 40, 3), np.uint8), (200, 50))
    for index in range(frames):
        image = room.copy()
        for x, y in [(centre + 10 * np.cos(index / 2), 25 + 10 * np.sin(index / 2)), *[(beside, 25)] * bool(beside)]:
            image[round(y) - 5 : round(y) + 5, round(x) - 5 : round(x) + 5] = 250
        yield index / 25, image


@pytest.mark.parametrize(("centre", "expected"), [(35, 35), (160, 160), (105, 100)])
def test_the_box_goes_to_what_moves_and_stays_central_for_a_central_signer(centre, expected):
    finder = SignerFinder((200, 50), 1.2)
    finder.see_frames(list(waving(centre, 100, beside=200 - centre // 2))[::5])
    assert Box.fitting((200, 50), 1.2, finder.region()) == (pytest.approx((expected, 25), abs=3), (60, 50))


def test_a_cameras_box_finds_the_signer_within_a_second_and_then_keeps_still():
    finder = SignerFinder((200, 50), 1.2)
    centres = [Box.fitting((200, 50), 1.2, finder.follow(*timed)).centre[0] for timed in waving(160, 200)]
    assert len(set(centres[25:])) == 1 and abs(centres[-1] - 160) < 12


def test_a_folder_has_the_same_rate_in_training_and_in_use(small_corpus, tmp_path, logged):
    folder = tmp_path / "frames"
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=48x40", "-frames:v", 40, folder / "%d.png")
    stated = Corpus(tmp_path, (Clip("a", folder, fps=25),))
    for corpus, frames in ((stated, 20), (open_corpus(small_corpus), 20), (Corpus(tmp_path, (Clip("a", folder),)), 40)):
        settings = survey(corpus, DataConfig(fps=12.5), 16, False)
        assert record(settings, folder).length == extract(Clip("a", folder), settings).length == frames
        assert f"taken at {12.5 * 40 / frames:g} frames/s (--fps)" in logged[-1]
    assert extract(stated.clips[0], settings).length == 20 and record(settings, folder, fps=50).length == 10


def test_keypoints_from_another_camera_need_only_its_rate_and_size(keypoint_run, clip, consign, tmp_path):
    np.save(tmp_path / "other.npy", np.load(clip[1]).repeat(2, 0) * [10, 10, 1])
    assert "is --frame-size right?" in consign("transcribe", keypoint_run, tmp_path / "other.npy", status=2).err
    given = consign("transcribe", keypoint_run, tmp_path / "other.npy", "--fps", 50, "--frame-size", "480x400")
    assert given.out == consign("transcribe", keypoint_run, clip[1]).out != "\n"


def test_spans_of_one_frame_folder_list_it_once(tmp_path, monkeypatch):
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=48x40", "-frames:v", 100, tmp_path / "frames/%d.png")
    (tmp_path / "m.csv").write_text("video,start,end\n" + "".join(f"frames,{n / 5},{(n + 1) / 5}\n" for n in range(20)))
    listings, listed = [], Path.iterdir
    monkeypatch.setattr(Path, "iterdir", lambda path: listings.append(path.name) or listed(path))
    corpus = open_corpus(tmp_path / "m.csv")
    assert prepare(corpus, SETTINGS, tmp_path / "cache", 1).lengths == [5] * 20
    assert audit(corpus, DataConfig())["frames"]["train"]["total"] == 100 and listings.count("frames") <= 4
