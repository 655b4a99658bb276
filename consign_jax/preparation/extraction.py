"""Extracts the keypoints of many clips into files."""

import functools
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import filelock
import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.errors import UserError, option
from consign_jax.files import video
from consign_jax.files.atomic import atomic_path
from consign_jax.files.downloads import file_digest
from consign_jax.files.folders import content_digest
from consign_jax.files.locations import cache_folder, cache_key, remembered_states
from consign_jax.progress import log, native_log_hidden
from consign_jax.recordings.framing import Region
from consign_jax.recordings.landmarks import BUNDLE, EXTRACTOR, Landmarker, load_bundle
from consign_jax.recordings.timing import check_has_frames
from consign_jax.recordings.tracking import Tracker
from consign_jax.types import DEFAULT_FPS
from consign_jax.workers import attempt_each, worker_count

# This speed was measured on one core of a server. It is used only to estimate how long extraction will take.
_FRAMES_PER_SECOND = 18
_LONG_SECONDS = 600

Failures = dict[Clip, UserError]
# A crop is given as left, top, width and height, in pixels.
Crop = tuple[int, ...] | None


def with_landmarks(corpus: Corpus, data: DataConfig, cache: Path | None = None, alternative: str = "") -> Corpus:
    """Returns the corpus with keypoints for each clip, extracted from its video.

    They are cached under the state of the video file and the hash of the landmarker's bundle. `alternative` is appended
    to the sentence that tells the user how to avoid the extraction.
    """
    bundle = Path(data.landmarker).expanduser() if data.landmarker else None
    if bundle and not bundle.is_file():
        raise UserError(f"There is no landmarker file {bundle}.")
    name = cache_key([EXTRACTOR, file_digest(bundle) if bundle else BUNDLE.sha256])
    folder = (cache or cache_folder(data.cache)) / "landmarks" / name
    state = remembered_states()

    def target(clip: Clip) -> Path | None:
        return clip.video and folder / f"{cache_key([state(clip.video), clip.span, _rate(clip, data)])}.npy"

    corpus = replace(corpus, clips=tuple(replace(clip, keypoints=target(clip)) for clip in corpus.clips))
    frames, unreadable = _count_frames([x for x in corpus.clips if x.keypoints and not x.keypoints.exists()], data)
    if frames or unreadable:
        # What is already known to be wrong is reported before hours are spent.
        corpus.with_failures(unreadable).raise_problems()
        instead = (
            f"Instead, give keypoints that exist, such as TwoStream's pickle ({option('keypoints')}){alternative}."
        )
        corpus.with_failures(_extract(frames, data, instead)).raise_problems()
    return corpus


def extract_landmarks(clips: Sequence[Clip], data: DataConfig, crop: Crop = None) -> Failures:
    """Writes each clip's `keypoints` file. An existing file is replaced only once the new one is complete."""
    frames, unreadable = _count_frames(clips, data)
    return unreadable | (_extract(frames, data, crop=crop, replaces=True) if frames else {})


def is_made_from(file: Path, recording: Path, crop: Crop) -> bool:
    """Returns whether the keypoints in `file` were extracted from this recording with this crop.

    The file of a whole recording ends with a second array that names its source. A plain `numpy.load` reads only the
    first array.
    """
    with suppress(EOFError, ValueError), file.open("rb") as stored:
        np.load(stored)
        return str(np.load(stored)) == _source_name(recording, crop)
    return False


def _source_name(recording: Path, crop: Crop) -> str:
    return cache_key([content_digest(recording), crop])


def _count_frames(clips: Sequence[Clip], data: DataConfig) -> tuple[dict[Clip, int], Failures]:
    return attempt_each(lambda clip: _frame_count(clip, data), clips, "count frames", data.workers)


def _extract(
    frames: dict[Clip, int], data: DataConfig, alternatives: str = "", crop: Crop = None, replaces: bool = False
) -> Failures:
    total, workers = sum(frames.values()), min(len(frames), worker_count(data.workers))
    seconds = total / _FRAMES_PER_SECOND / workers
    if seconds > _LONG_SECONDS:
        log.info(
            f"Extracting keypoints from {total:,} frames will take an estimated {seconds / 3600:.1f} hours "
            f"on {workers} cores. It can be stopped, and goes on where it was. {alternatives}"
        )
    # MediaPipe prints several harmless warnings for every clip.
    with native_log_hidden():
        try:
            bundle = load_bundle(data)
        except UserError as error:
            raise UserError(f"{error}\n{alternatives}".strip()) from error
        write = functools.partial(_write_landmarks, bundle=bundle, data=data, crop=crop)
        if replaces:
            return attempt_each(write, list(frames), "keypoints", data.workers)[1]
        # Hosts and runs that share the files each take the clips that no other has begun, then wait for the rest.
        trying, waiting = (functools.partial(_write_once, write=write, wait=wait) for wait in (False, True))
        done, failures = attempt_each(trying, list(frames), "keypoints", data.workers)
        if busy := [clip for clip, is_written in done.items() if not is_written]:
            failures |= attempt_each(waiting, busy, "keypoints", data.workers)[1]
    return failures


def _write_once(clip: Clip, write: Callable[[Clip], None], *, wait: bool) -> bool:
    """Writes the clip's file unless it exists. Returns False if another process is writing it and `wait` is off."""
    assert clip.keypoints is not None
    lock = clip.keypoints.with_name(f".{clip.keypoints.name}.lock")
    try:
        with filelock.FileLock(lock, blocking=wait):
            if not clip.keypoints.exists():
                write(clip)
            # Removing the lock is safe: a process that then locks a new file of this name finds the keypoints written.
            lock.unlink(missing_ok=True)
    except filelock.Timeout:
        return False
    return True


def _rate(clip: Clip, data: DataConfig) -> float:
    return clip.fps or data.fps or DEFAULT_FPS


def _frame_count(clip: Clip, data: DataConfig) -> int:
    assert clip.video is not None
    rate = video.probe(clip.video).fps or _rate(clip, data)
    return max(0, round((min(video.seconds_of(clip.video, rate) or 0, clip.span.end) - clip.span.start) * rate))


def _write_landmarks(clip: Clip, bundle: bytes, data: DataConfig, crop: Crop) -> None:
    """Writes a clip's keypoints. Their coordinates are in the pixels that the video stores, as with other tools."""
    assert clip.video is not None and clip.keypoints is not None
    info = video.probe(clip.video)
    region = Region.of_pixels(crop, info.size) if crop else None
    with closing(Tracker(functools.partial(Landmarker, bundle))) as track:
        rows = [
            track(time, frame, region) for time, frame in video.timed_frames(clip.video, clip.span, _rate(clip, data))
        ]
    check_has_frames(clip.video, clip.span, len(rows))
    with atomic_path(clip.keypoints) as partial, partial.open("wb") as file:
        np.save(file, np.stack(rows) * np.divide(info.stored_size, info.size, dtype=np.float32)[[0, 1, 0]])
        if clip.span == video.Span():
            np.save(file, _source_name(clip.video, crop))
