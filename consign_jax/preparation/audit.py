"""Audits a corpus without training on it."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any, NamedTuple

from consign_jax.batching.cache import detection_warnings
from consign_jax.config import DataConfig, Preprocessing
from consign_jax.corpora.corpus import SPLITS, Clip, Corpus
from consign_jax.corpora.leaks import leak_warnings
from consign_jax.corpora.problems import Problem, summarised
from consign_jax.errors import first_few
from consign_jax.files import video
from consign_jax.preparation.survey import survey
from consign_jax.recordings import layouts
from consign_jax.recordings.frames import kept_moments, placed_keypoints
from consign_jax.recordings.framing import Region
from consign_jax.recordings.sources import ClipFiles
from consign_jax.recordings.timing import within_limit
from consign_jax.types import steps_for, steps_needed
from consign_jax.workers import attempt_each


class ClipFacts(NamedTuple):
    length: int
    detected: dict[str, int]  # the number of frames in which each part of the signer was found


def as_it_would_train(corpus: Corpus, translation: bool = False) -> Corpus:
    """Returns the corpus with the requirements that training would put on its labels.

    A corpus with text and no glosses is taken to be for translation.
    """
    if translation or (corpus.has("text") and not corpus.has("glosses")):
        return corpus.needing_text()
    return corpus.needing_glosses() if corpus.has("glosses") else corpus


def audit(corpus: Corpus, data: DataConfig, translation: bool = False) -> dict[str, Any]:
    """Returns a report of the corpus's statistics and problems.

    An error is a problem that would stop training. A warning would not stop it, but affects what its scores mean.
    """
    has = set(filter(corpus.has, ("video", "keypoints", "features")))
    readings: dict[Clip, ClipFacts] = {}
    report: dict[str, Any] = {"clips": {split: len(corpus.split(split)) for split in SPLITS}}
    if has:
        settings = survey(corpus, data, 16 if "video" in has else None, "keypoints" in has, "features" in has)
        readings, failures = attempt_each(lambda clip: _read(clip, settings), corpus.clips, "check")
        corpus = corpus.with_failures(failures)
        report |= {"fps": settings.fps, "frame_size": settings.frame_size}

    vocabulary = {gloss for clip in corpus.split("train") for gloss in clip.glosses}
    unseen = {split: sorted({g for c in corpus.split(split) for g in c.glosses} - vocabulary) for split in SPLITS[1:]}
    detection = layouts.detection_rates(list(readings.values()))
    too_short = [c for c, reading in readings.items() if steps_for(reading.length) < steps_needed(c.glosses)]
    problems = _by_cause("error", corpus.problems)
    if corpus.clips and not has:
        problems.append(_problem("error", "the corpus has labels, but no video, keypoints or features"))
    doubts = [
        clip.problem(f"{readings[clip].length} frames are too short for {len(clip.glosses)} glosses under CTC")
        for clip in too_short
    ]
    warnings = [*corpus.notes, *detection_warnings(readings), *leak_warnings(corpus)]
    if corpus.has("text") and corpus.has("glosses") and not translation:
        doubts += [
            clip.problem("the text is empty, and translation needs it") for clip in corpus.clips if not clip.text
        ]
        if not all(clip.glosses for clip in corpus.clips):
            warnings.append("translation allows empty glosses: check for it with --translation")
    problems += _by_cause("warning", doubts)
    warnings += [
        f"{split} has {len(glosses)} glosses that train lacks: {first_few(glosses)}"
        for split, glosses in unseen.items()
        if glosses
    ]
    return report | {
        "frames": {split: _spread([r.length for c, r in readings.items() if c.split == split]) for split in SPLITS},
        "glosses": len(vocabulary),
        "gloss_tokens": {split: sum(len(clip.glosses) for clip in corpus.split(split)) for split in SPLITS},
        "signers": {split: len({clip.signer for clip in corpus.split(split)} - {""}) for split in SPLITS},
        "unseen_glosses": unseen,
        "too_short": [clip.id for clip in too_short],
        "keypoint_detection": detection,
        "choices": corpus.choices,
        "problems": problems + [_problem("warning", message) for message in warnings],
    }


def _read(clip: Clip, settings: Preprocessing) -> ClipFacts:
    """Reads a clip's files to count its frames and detections. Video is decoded, but not converted to images."""
    recording = ClipFiles(clip, settings).recording(Region(0, 0, 1, 1))
    moments = list(within_limit(kept_moments(recording, settings.fps)))
    if clip.video and clip.video.is_dir():
        video.check_frame_files(clip.video, clip.span, clip.fps or settings.file_fps or settings.fps)
    joints = layouts.joints(placed_keypoints(moments, recording, settings)) if settings.keypoint_count else None
    return ClipFacts(len(moments), layouts.detected_frames(joints, settings.keypoint_count))


def _by_cause(level: str, problems: Iterable[Problem]) -> list[dict[str, Any]]:
    return [_problem(level, message, [place.row for place in places]) for places, message in summarised(problems)]


def _spread(lengths: list[int]) -> dict[str, float]:
    if not lengths:
        return {}
    return {"total": sum(lengths), "min": min(lengths), "median": median(lengths), "max": max(lengths)}


def _problem(level: str, message: str, rows: Sequence[int] = ()) -> dict[str, Any]:
    return {"level": level, "row": next(iter(rows), None), "rows": list(rows), "message": message}
