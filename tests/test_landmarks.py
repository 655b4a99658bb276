"""MediaPipe extraction, and the .pose files that others made with it."""

import json

import numpy as np
import pytest
from helpers import ffmpeg, need_module, run, write_counting_video

from consign_jax import UserError
from consign_jax.config import DataConfig, Preprocessing
from consign_jax.corpora.corpus import Clip
from consign_jax.corpora.source import open_corpus
from consign_jax.files.downloads import Download
from consign_jax.files.folders import KeypointFolder
from consign_jax.files.keypoints import open_keypoints
from consign_jax.files.video import frame_times
from consign_jax.preparation import extraction
from consign_jax.recordings import layouts
from consign_jax.recordings.sources import extract


@pytest.fixture
def bundle(shared_data):
    need_module("mediapipe")
    return shared_data / "models" / "holistic-test.task"


@pytest.fixture
def poses(shared_data):
    need_module("pose_format")
    return shared_data / "formats" / "pose"


def test_keypoints_agree_with_a_published_extraction_and_are_not_made_twice(shared_data, bundle, poses, tmp_path):
    video = shared_data / "formats/video/signer0_sample1000_color.mp4"
    arguments = ["keypoints", video, write_counting_video(tmp_path / "nobody.avi", 3), "absent.mp4"]
    output = run(*arguments, "--out", tmp_path, "--landmarker", bundle, status=2)
    assert "absent.mp4 does not exist" in output.stderr and "nobody.avi: low keypoint detection rate" in output.stderr
    assert np.isnan(np.load(tmp_path / "nobody.npy")).all()
    assert ".cc:" not in output.stderr, "MediaPipe's own log would bury ours"

    file = tmp_path / "signer0_sample1000_color.npy"
    ours, theirs = np.load(file), open_keypoints(poses / "signer0_sample1000.pose").values
    assert ours.shape == (len(frame_times(video, 25)), 543, 3)
    centres = [layouts.heatmap_points(layouts.positions(points[: len(theirs)])) for points in (ours, theirs)]
    distances = np.linalg.norm(centres[0] - centres[1], axis=-1)
    for part in (slice(0, 16), slice(16, 58), slice(58, 68), slice(68, 79)):
        assert np.nanmedian(distances[:, part]) < 10, "of 512 pixels"

    written = file.stat().st_mtime_ns
    assert "already have" in run(*arguments[:3], "--out", tmp_path, "--landmarker", "unused").stderr
    assert file.stat().st_mtime_ns == written


def test_how2sign_goes_from_video_to_pretraining_in_one_command(shared_data, bundle, tmp_path):
    videos = sorted((shared_data / "how2sign" / "videos").iterdir())[:3]
    (tmp_path / "manifest.csv").write_text("video,end\n" + "".join(f"{video},0.6\n" for video in videos))
    settings = {"data.root": tmp_path, "data.landmarker": bundle, "model.width": 16, "model.layers": 1}
    settings |= {"batch.row_frames": 32, "stages.pretrain.epochs": 3}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    assert "weights.start_from" in run("--config", "pretrain", "--workdir", tmp_path / "run", *flags).stdout
    scores = json.loads((tmp_path / "run" / "results.json").read_text())["stages"]["pretrain"]
    assert scores["input_mse"] == pytest.approx(0.04, rel=0.1) and scores["non_finite_steps"] == 0


def test_a_long_extraction_first_gives_its_estimate_and_the_alternatives(small_corpus, tmp_path, monkeypatch, logged):
    def offline(*arguments):
        raise UserError("no network")

    need_module("mediapipe")
    monkeypatch.setattr(Download, "fetch", offline)
    monkeypatch.setattr(extraction, "_FRAMES_PER_SECOND", 0.01)
    with pytest.raises(UserError, match="no network"):
        extraction.with_landmarks(open_corpus(small_corpus), DataConfig(cache=tmp_path), None, ", or RGB only")
    assert all(fact in logged[-1] for fact in ("hours", "TwoStream's pickle", "RGB only"))


def test_a_file_that_is_no_bundle_is_refused(bundle, small_corpus, tmp_path):
    with pytest.raises(UserError, match="is not a MediaPipe Holistic bundle"):
        extraction.with_landmarks(open_corpus(small_corpus), DataConfig(cache=tmp_path, landmarker=small_corpus))


@pytest.mark.parametrize(
    ("name", "shape", "fps", "placed"),
    [
        ("25October_2010_Monday_tagesschau-17", (86, 543, 3), 25, 543),
        ("segmentation_example", (130, 543, 3), 30, 543),
        ("mediapipe", (170, 543, 3), 24, 178 - 21),
        ("openpose", (93, 137, 2), 24, None),
    ],
)
def test_pose_files_of_every_version(poses, name, shape, fps, placed):
    keypoints = open_keypoints(poses / f"{name}.pose")
    assert (keypoints.values.shape, keypoints.fps) == (shape, fps)
    if placed:
        assert np.isfinite(keypoints.values[..., 0]).any(0).sum() == placed
        # The signer's left shoulder is on the picture's right, and each hand hangs on its own wrist.
        x = np.nanmedian(keypoints.values[:, [11, 12], 0], axis=0)
        assert x[0] > x[1]
        assert np.nanmedian(np.abs(keypoints.values[:, 522, :2] - keypoints.values[:, 16, :2])) < (x[0] - x[1]) / 5


def test_a_pose_file_brings_its_own_rate_and_size(poses, tmp_path):
    settings = Preprocessing(fps=15, frame_size=(640, 480), stored_size=None, keypoint_count=543)
    record = extract(Clip("a", keypoints=poses / "segmentation_example.pose"), settings)
    nose = open_keypoints(poses / "segmentation_example.pose").values[::2, 0, :2]
    np.testing.assert_allclose(record.points[:, 68], nose / (160, 120) - 1, atol=1e-5)
    (tmp_path / "cut.pose").write_bytes((poses / "segmentation_example.pose").read_bytes()[:5000])
    with pytest.raises(UserError, match=r"cannot be read as a \.pose file"):
        open_keypoints(tmp_path / "cut.pose")


@pytest.fixture
def two_people(shared_data, tmp_path):
    """The one on the left, whom MediaPipe finds first, is hidden in frames 4 to 6."""
    left, right = (
        shared_data / f"how2sign/videos/{name}-rgb_front.mp4" for name in ("_5LwGjy_bY8_3-5", "_20g7MG8K1U_1-8")
    )
    hidden = "drawbox=c=black:t=fill:enable='between(n,4,6)'"
    graph = f"[0]crop=256:256,scale=200:200,pad=256:256:28:56,{hidden}[a];[1]crop=256:256[b];[a][b]hstack"
    return ffmpeg("-i", left, "-i", right, "-filter_complex", graph, "-frames:v", 14, tmp_path / "two.mp4")


def test_one_person_is_followed_through_an_occlusion_and_a_crop_says_who(two_people, bundle, consign, tmp_path):
    def nose(*options):
        consign("keypoints", two_people, "--out", tmp_path, "--landmarker", bundle, "--overwrite", *options)
        return np.load(tmp_path / "two.npy")[:, 0, 0]

    followed = nose()
    assert np.nanmax(followed) < 256 and np.isfinite(followed[[0, 3, 9, 13]]).all() and np.isnan(followed[5])
    assert (nose("--crop", "256,0,256,256") > 256).all()


def test_a_signer_who_is_elsewhere_after_a_cut_is_followed(shared_data, bundle, consign, tmp_path):
    source = shared_data / "how2sign/videos/_20g7MG8K1U_1-8-rgb_front.mp4"
    moving = "crop=256:256,pad=768:256:256:0,crop=512:256:'if(lt(n,4),0,256)':0"
    cut = ffmpeg("-i", source, "-vf", moving, "-frames:v", 10, tmp_path / "cut.mp4")
    consign("keypoints", cut, "--out", tmp_path, "--landmarker", bundle)
    nose = np.load(tmp_path / "cut.npy")[:, 0, 0]
    assert nose[3] > 256 > nose[7]


def test_a_video_never_gets_the_keypoints_of_another_with_its_name(bundle, consign, tmp_path):
    days = [tmp_path / f"day{n}/001.avi" for n in (1, 2)]
    for frames, file in enumerate(days, start=2):
        file.parent.mkdir()
        write_counting_video(file, frames)
    options = ["--landmarker", bundle, "--out"]
    consign("keypoints", days[0], *options, tmp_path / "apart")
    assert "not known to come from" in consign("keypoints", days[1], *options, tmp_path / "apart", status=2).err
    consign("keypoints", *days, *options, tmp_path / "together")
    folder = KeypointFolder(tmp_path / "together")
    assert [len(np.load(folder.of(file))) for file in days] == [2, 3] and folder.of(days[1]).parent.name == "day2"
