"""Runs the verbs that work on recordings without a model."""

import json
import sys
from argparse import Namespace
from pathlib import Path

from consign_jax.cli.arguments import data_settings
from consign_jax.corpora.corpus import Clip
from consign_jax.corpora.manifest import manifest_text
from consign_jax.corpora.source import open_corpus
from consign_jax.errors import UserError, first_few
from consign_jax.evaluation.tables import audit_table
from consign_jax.files.atomic import write_text
from consign_jax.files.folders import recordings_in, result_names
from consign_jax.files.keypoints import open_keypoints
from consign_jax.preparation.audit import as_it_would_train, audit
from consign_jax.preparation.extraction import extract_landmarks, is_made_from
from consign_jax.progress import log
from consign_jax.recordings import layouts
from consign_jax.types import HOLISTIC


def check(arguments: Namespace) -> int:
    data, out = data_settings(arguments), arguments.manifest and Path(arguments.manifest).expanduser()
    if out and out.exists() and not arguments.overwrite:
        raise UserError(f"{out} exists. Give another --manifest, or --overwrite.")
    corpus = as_it_would_train(open_corpus(arguments.source, data), arguments.translation)
    if out and out.resolve() == corpus.source.resolve():
        raise UserError(f"{out} is the corpus itself. Give another --manifest.")
    report = audit(corpus, data, arguments.translation)
    if out:
        write_text(out, manifest_text(corpus, out.parent))
    print(json.dumps(report, ensure_ascii=False) if arguments.json else audit_table(report))
    return 2 if any(problem["level"] == "error" for problem in report["problems"]) else 0


def keypoints(arguments: Namespace) -> int:
    """Extracts keypoints. It skips a video whose keypoint file was made from it, so the same command resumes."""
    clips = _keypoint_jobs(list(map(Path, arguments.videos)), Path(arguments.out))
    done = [target for target, clip in clips.items() if target.exists() and clip.files[0].exists()]
    foreign = [target for target in done if not is_made_from(target, clips[target].files[0], arguments.crop)]
    if foreign and not arguments.overwrite:
        raise UserError(
            f"{len(foreign)} files are not known to come from these videos with this crop: "
            f"{first_few(list(map(str, foreign)))}. Give all videos in one command, another --out, or --overwrite."
        )
    if len(done) > len(foreign):
        log.info(f"{len(done) - len(foreign)} of {len(clips)} videos already have keypoints in {arguments.out}")
    kept = set(done) - set(foreign)
    jobs = [clip for target, clip in clips.items() if target not in kept]
    failures = extract_landmarks(jobs, data_settings(arguments), arguments.crop)
    for target, clip in clips.items():
        if clip in failures:
            print(f"error: {failures[clip]}", file=sys.stderr)
            continue
        joints = layouts.joints(layouts.positions(open_keypoints(target).values))
        rates = layouts.detection_rates([(len(joints), layouts.detected_frames(joints, HOLISTIC))])
        for warning in layouts.low_detection(rates):
            log.warning(f"{clip.video}: {warning}")
        print(target)
    return 2 if failures else 0


def _keypoint_jobs(given: list[Path], out: Path) -> dict[Path, Clip]:
    found = {path: recordings_in(path) for path in given}
    videos = list(dict.fromkeys(video for videos in found.values() for video in videos))
    clips: dict[Path, Clip] = {}
    for video, name in zip(videos, result_names(videos, [x for x in found if found[x] != [x]]), strict=True):
        target = out / f"{name}.npy"
        if clips.setdefault(target, Clip(str(video), video, target)).video != video:
            raise UserError(f"{clips[target].video} and {video} would both be {target}. Give each its own --out.")
    return clips
