"""Compares aligned glosses with their true spans, and scores a split's sentences joined into one recording.

    python tools/measure_timing.py MODEL CORPUS [--split dev] [--keep DIR]

CORPUS is a folder with a manifest.csv and a spans.csv. The spans are in seconds (start, end) or in frames
(first_frame, last_frame). See docs/results.md.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np

import consign_jax
from consign_jax.corpora.corpus import Clip
from consign_jax.corpora.source import open_corpus
from consign_jax.files.video import Span, probe, timed_frames
from consign_jax.inference.recognizer import Recognizer
from consign_jax.metrics.wer import word_error_rate


def true_spans(corpus: Path, fps: float) -> dict[str, list[tuple[float, float]]]:
    spans = defaultdict(list)
    for row in csv.DictReader((corpus / "spans.csv").read_text().splitlines()):
        if "start" in row:
            spans[row["id"]].append((float(row["start"]), float(row["end"])))
        else:
            spans[row["id"]].append((int(row["first_frame"]) / fps, (int(row["last_frame"]) + 1) / fps))
    return spans


def measure_alignment(model: Recognizer, clips: list[Clip], corpus: Path) -> None:
    spans, inside, overlaps = true_spans(corpus, model.card.preprocessing.fps), [], []
    known = [clip for clip in clips if set(clip.glosses) <= set(model.card.glosses)]
    for clip in known:
        aligned = model.align(clip.video or clip.keypoints, clip.glosses, clip.keypoints)
        for timed, (start, end) in zip(aligned.glosses, spans[clip.id], strict=True):
            inside.append(start <= (timed.start + timed.end) / 2 <= end)
            shared = max(0, min(end, timed.end) - max(start, timed.start))
            overlaps.append(shared / (max(end, timed.end) - min(start, timed.start)))
    print(f"midpoints inside: {np.mean(inside):.1%} of {len(inside)} glosses; mean IoU {np.mean(overlaps):.2f}")
    print(f"{len(clips) - len(known)} clips were left out for a gloss that the model lacks")


def measure_joined(model: Recognizer, clips: list[Clip], folder: Path) -> None:
    video, keypoints, facts = folder / "joined.avi", folder / "joined.npy", probe(clips[0].video)
    frames = [image for clip in clips for _, image in timed_frames(clip.video, Span(), facts.fps)]
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"FFV1"), facts.fps, facts.size)
    for frame in frames:
        writer.write(frame)
    writer.release()
    np.save(keypoints, np.concatenate([np.load(clip.keypoints) for clip in clips]))
    readings = {
        "sentence by sentence": [g for clip in clips for g in model.transcribe(clip.video, clip.keypoints).glosses],
        "joined": model.transcribe(video, keypoints).glosses,
        "streamed": model.stream((frame[..., ::-1] for frame in frames), facts.fps, np.load(keypoints)),
    }
    reference = [gloss for clip in clips for gloss in clip.glosses]
    for name, found in readings.items():
        print(name, word_error_rate([reference], [[timed.gloss for timed in found]]))
    print(f"stream delay: {model.stream_delay:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--keep", type=Path, help="a folder for the joined recording")
    arguments = parser.parse_args()
    model, clips = consign_jax.load(arguments.model), list(open_corpus(arguments.corpus).split(arguments.split))
    measure_alignment(model, clips, arguments.corpus)
    if clips[0].video:
        with tempfile.TemporaryDirectory() as folder:
            measure_joined(model, clips, arguments.keep or Path(folder))


if __name__ == "__main__":
    main()
