"""The builders in tools/, on small sources that are made up in the real sources' layouts."""

import csv
import json
import subprocess

import numpy as np
from helpers import ffmpeg, write_counting_video

from corpus_builders import copycat, include50, isl_sentences

FRAME = np.array([1920, 1080])
# The left hand is on the picture's right.
HANDS = np.random.default_rng(0).uniform(0, 40, (1, 2, 21, 2)) + np.array([[1200, 500], [700, 500]])[:, None]
HANDS = HANDS + 3 * np.arange(6)[:, None, None, None]
SHUFFLED = np.where(np.array([0, 1, 1, 0, 1, 0], bool)[:, None, None, None], HANDS[:, ::-1], HANDS)


def committed(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for words in (["init", "-q"], ["add", "."], ["-c", "user.name=x", "-c", "user.email=x", "commit", "-qm", "x"]):
        subprocess.run(["git", "-C", folder, *words], check=True)
    return folder


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_copycat_sorts_the_hands_and_keeps_unseen_sentences_out_of_train(tmp_path):
    numbers = np.pad((10 * SHUFFLED / FRAME).reshape(6, 84), [(0, 0), (8, 2)])
    text = f"name [ {' '.join(map(str, numbers.ravel()))} ]"
    names = [
        f"data/ark/day_{person}.{sentence}.3.ark" for person in "abcd" for sentence in ("lion_in_bed", "lion_in_box")
    ]
    copycat.build(committed(tmp_path / "source", dict.fromkeys(names, text)), tmp_path / "out", "HEAD")
    first = table(tmp_path / "out/manifest.csv")[0]
    assert (first["id"], first["gloss"]) == ("s01a_lion_in_bed_03", "LION IN BED")
    np.testing.assert_allclose(np.load(tmp_path / "out" / first["keypoints"]), HANDS.reshape(6, 42, 2), atol=0.5)
    unseen = {(row["split"], row["gloss"]) for row in table(tmp_path / "out/unseen-sentences.csv")}
    assert unseen == {("train", "LION IN BED"), ("dev", "LION IN BOX")}


def test_include50_gives_each_hand_to_the_nearer_wrist(tmp_path):
    body = np.ones((6, 33, 2))
    body[:, 15:17] = HANDS[:, :, 0]
    parts = {"pose": body, "hand1": SHUFFLED[:, 0], "hand2": SHUFFLED[:, 1]}
    clip = {f"{part}_{axis}": (x / FRAME)[..., i].tolist() for part, x in parts.items() for i, axis in enumerate("xy")}
    files = {"keypoints/include50_val_keypoints/a.json": json.dumps(clip | {"uid": "a", "label": "bank"})}
    include50.build(committed(tmp_path / "source", files), tmp_path / "out", "HEAD")
    [row] = table(tmp_path / "out/manifest.csv")
    assert (row["gloss"], row["split"]) == ("BANK", "dev")
    np.testing.assert_allclose(np.load(tmp_path / "out" / row["keypoints"])[:, 33:], HANDS.reshape(6, 42, 2), atol=0.5)


def test_isl_sentences_have_the_spans_of_their_clips(tmp_path):
    frames = {"HELP": 5, "DOCTOR": 10}
    for word, count in frames.items():
        ffmpeg("-i", write_counting_video(tmp_path / "x.avi", count, 5), tmp_path / f"clips/{word.lower()}_007_1.mp4")
    isl_sentences.build(tmp_path / "clips", tmp_path / "out", ["test:7:2"], None)
    rows, spans = (table(tmp_path / "out" / name) for name in ("manifest.csv", "spans.csv"))
    assert [span["gloss"] for span in spans] == " ".join(row["gloss"] for row in rows).split()
    assert len(rows) == 2 and all(float(x["end"]) - float(x["start"]) == frames[x["gloss"]] / 5 for x in spans)
