"""The known corpora's layouts, built from their real label files and filled with a synthetic signer."""

import gzip
import pickle

import cv2

from consign_jax.corpora.synthetic.drawing import draw_frame
from consign_jax.corpora.synthetic.signer import Signer, perform, seeded
from consign_jax.files.pickles import load_pickle

SPLITS = ("train", "dev", "test")
SIZE = (42, 52)


def fill(folder, glosses, name_frame):
    """Writes a clip's frames, and returns its entry for a TwoStream pickle."""
    folder.mkdir(parents=True)
    signer = Signer.named("a")
    keypoints = perform(glosses, signer, SIZE, seeded(folder.name), frames=8 * len(glosses))
    for index, points in enumerate(keypoints):
        cv2.imwrite(str(folder / name_frame(index)), draw_frame(points, signer, SIZE))
    return {"keypoints": keypoints.astype("float16")}


def copy_labels(source, target, clips):
    """With `clips`, keeps that many short ones and returns their cells; otherwise it copies the whole file."""
    header, *rows = source.read_text().splitlines()
    rows = rows if clips is None else [row for row in rows if len(row.split()) < 14][:clips]
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text("\n".join([header, *rows]) + "\n")
    return [row.split("|") for row in rows] if clips else []


def phoenix14t(annotations, top, clips=None):
    root, keypoints = top / "PHOENIX-2014-T-release-v3" / "PHOENIX-2014-T", {}
    for split in SPLITS:
        name = f"PHOENIX-2014-T.{split}.corpus.csv"
        for row in copy_labels(annotations / "phoenix2014t" / name, root / "annotations/manual" / name, clips):
            folder = root / "features/fullFrame-210x260px" / split / row[0]
            keypoints[f"{split}/{row[0]}"] = fill(folder, row[5].split(), lambda i: f"images{i + 1:04d}.png")
            (folder / "createDnnTrainingLabels-profile.py.lprof").write_text("stray")
    (top / "keypoints.pkl").write_bytes(pickle.dumps(keypoints))
    return root


def phoenix14(annotations, top, clips=None):
    """Both corpora of the archive. The signer-independent one gets the dev and test labels swapped."""
    keypoints = {}
    for name, infix, sources in (
        ("signerindependent-SI5", ".SI5", ("train", "test", "dev")),
        ("multisigner", "", SPLITS),
    ):
        root = top / "phoenix2014-release" / f"phoenix-2014-{name}"
        for split, source in zip(SPLITS, sources, strict=True):
            target = root / f"annotations/manual/{split}{infix}.corpus.csv"
            for row in copy_labels(annotations / f"phoenix2014/{source}.corpus.csv", target, clips):
                folder, broadcast = f"fullFrame-210x260px/{split}/{row[0]}/1", row[0].split("_default")[0]
                entry = fill(
                    root / "features" / folder, row[3].split(), f"{broadcast}.avi_pid0_fn{{:06d}}-0.png".format
                )
                if not infix:
                    keypoints[f"{folder}/{broadcast}"] = entry
    (top / "keypoints.pkl").write_bytes(pickle.dumps(keypoints))
    return root


def csl_daily(annotations, top, clips=None):
    """Only dev labels are at hand, so they are dealt out over the splits."""
    root, keypoints = top / "CSL-Daily", {}
    samples = load_pickle(annotations / "slrt-pickles/csl-daily.dev")[: clips and 3 * clips]
    info = [
        {"name": s["name"], "signer": s["signer"], "label_gloss": s["gloss"].split(), "label_char": list(s["text"])}
        for s in samples
    ]
    lines = ["name|split", *(f"{s['name']}|{SPLITS[i % 3]}" for i, s in enumerate(samples)), "S000005_P0004_T00|train"]
    info.append({**info[0], "name": "S000007_P0003_T00"})
    (root / "sentence_label").mkdir(parents=True)
    (root / "sentence_label/csl2020ct_v2.pkl").write_bytes(pickle.dumps({"info": info, "gloss_map": []}))
    (root / "sentence_label/split_1.txt").write_text("\n".join(lines) + "\n")
    for sample in samples if clips else []:
        folder = root / "sentence/frames_512x512" / sample["name"]
        keypoints[sample["name"]] = fill(folder, sample["gloss"].split(), "{:06d}.jpg".format)
    (top / "keypoints.pkl").write_bytes(pickle.dumps(keypoints))
    return root


def signjoey(folder, samples):
    for split in SPLITS:
        (folder / f"corpus.pami0.{split}").write_bytes(gzip.compress(pickle.dumps(samples(split))))
