"""Sentences that are chained from the isolated signs of doi:10.17632/2vfdm42337.1. It needs FFmpeg.

The source is a folder of clips at 5 frames/s, named WORD_SIGNER_TAKE.mp4, where SIGNER has three digits. Ours were made
from the frames in Image_Data/ of github.com/PrakyathMC/Emergency-sign-language-recognition-app.
"""

import random
import subprocess
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from corpus_builders.files import save_keypoints, write_table

_SIDE, _FPS = 128, 5
_RAW = ("-f", "rawvideo", "-pix_fmt", "gray")
# This sign is only held, so twice in a row it would look like once.
_HELD = "doctor"


def build(source: Path, out: Path, splits: Sequence[str], keypoints: Path | None) -> None:
    (out / "videos").mkdir(parents=True)
    rows: list[dict[str, object]] = []
    spans: list[dict[str, object]] = []
    for split, signers, count in (text.split(":") for text in splits):
        for signer in (number.zfill(3) for number in signers.split(",")):
            pixels = {file.stem: _pixels(file) for file in sorted(source.glob(f"*_{signer}_*.mp4"))}
            chance = random.Random(signer)
            for clip in (f"s{signer}_{number:02d}" for number in range(int(count))):
                takes = _sentence(list(pixels), chance)
                files = {"video": f"videos/{clip}.mp4"}
                _write_video(out / files["video"], b"".join(pixels[take] for take in takes))
                if keypoints:
                    points = np.concatenate([np.load(keypoints / f"{take}.npy") for take in takes])
                    files["keypoints"] = save_keypoints(out, clip, points * _SIDE)
                text = " ".join(map(_word, takes))
                rows.append(
                    {"id": clip, **files, "gloss": text.upper(), "text": text, "signer": signer, "split": split}
                )
                ends = pairwise(accumulate((len(pixels[take]) // _SIDE**2 for take in takes), initial=0))
                for gloss, (start, end) in zip(text.upper().split(), ends, strict=True):
                    spans.append({"id": clip, "gloss": gloss, "start": start / _FPS, "end": end / _FPS})
    write_table(out / "manifest.csv", rows)
    write_table(out / "spans.csv", spans)


def _sentence(takes: Sequence[str], chance: random.Random) -> list[str]:
    length, chosen = chance.randint(2, 5), [chance.choice(takes)]
    while len(chosen) < length:
        take = chance.choice(takes)
        if take != chosen[-1] and not _word(take) == _word(chosen[-1]) == _HELD:
            chosen.append(take)
    return chosen


def _word(take: str) -> str:
    return take.partition("_")[0]


def _pixels(video: Path) -> bytes:
    return _ffmpeg("-i", video.resolve(), "-vf", f"scale={_SIDE}:{_SIDE}:flags=area", *_RAW, "-")


def _write_video(path: Path, pixels: bytes) -> None:
    read = (*_RAW, "-s", f"{_SIDE}x{_SIDE}", "-r", _FPS, "-i", "-")
    _ffmpeg(*read, "-crf", 30, "-pix_fmt", "yuv420p", path.resolve(), given=pixels)


def _ffmpeg(*words: object, given: bytes = b"") -> bytes:
    command = ["ffmpeg", "-v", "error", *map(str, words)]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, check=True).stdout
