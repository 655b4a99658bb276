"""CopyCat's sentences, from a clone of github.com/DhruvaBansal00/Deep-Learning-for-ASLR."""

import string
from pathlib import Path

import numpy as np

from corpus_builders.files import committed_files, save_keypoints, write_table

COMMIT = "97121e59df3478df5c3ba541f553e1c8833a3fa7"
_SPLITS = {"s04": "dev", "s05": "test", "s06": "test"}
# The source has 94 numbers for each frame. These are the hands' points, in tenths of a 1920 x 1080 frame.
_COLUMNS, _HANDS, _TO_PIXELS = 94, slice(8, 92), (192, 108)
# The costs by which the hands are sorted are in pixels of movement.
_SAME_HAND, _LONGEST_JUMP, _NO_HAND_IN_COMMON, _WRONG_SIDE = 5, 200, 80, 0.05


def build(source: Path, out: Path, commit: str) -> None:
    rows = []
    recordings: dict[str, list[str]] = {}  # the names of each person's recording days
    for path, content in committed_files(source, commit, "data/ark"):
        day, sentence, take, _ = path.name.split(".")
        person = day.split("_")[1]
        days = recordings.setdefault(person, [])
        days += [day] * (day not in days)
        signer = f"s{list(recordings).index(person) + 1:02d}"
        clip = f"{signer}{string.ascii_lowercase[days.index(day)]}_{sentence}_{int(take):02d}"
        numbers = np.array(content.decode().partition("[")[2].rpartition("]")[0].split(), float).reshape(-1, _COLUMNS)
        hands = left_and_right(numbers[:, _HANDS].reshape(-1, 2, 21, 2) * _TO_PIXELS)
        labels = {"gloss": sentence.replace("_", " ").upper(), "signer": signer, "split": _SPLITS.get(signer, "train")}
        rows.append({"id": clip, "keypoints": save_keypoints(out, clip, hands.reshape(-1, 42, 2)), **labels})
    write_table(out / "manifest.csv", rows)
    unseen = sorted({row["gloss"] for row in rows})[1::4]
    write_table(out / "unseen-sentences.csv", [x for x in rows if (x["gloss"] in unseen) != (x["split"] == "train")])


def left_and_right(hands: np.ndarray) -> np.ndarray:
    """Sorts the tracker's two hands `[T, 2, 21, 2]`, whose order is arbitrary, into left and right. It uses no labels.

    It finds the order in each frame for which the hands move least, and the left hand is most often on the picture's
    right. Where the tracker gave one hand twice, the copy is dropped.
    """
    is_copy = np.abs(hands[:, 0] - hands[:, 1]).mean((1, 2)) < _SAME_HAND
    hands = hands.copy()
    hands[is_copy, 1] = np.nan
    places = hands[..., 0].mean(2)
    middle = np.nanmedian(places) if is_copy.all() else np.median(places[~is_copy].mean(1))
    orders = np.stack([hands, hands[:, ::-1]], 1)
    side_costs = _WRONG_SIDE * np.nansum((orders[..., 0].mean(3) - middle) * (-1, 1), -1)
    totals, best_before = side_costs[0], []
    for before, now, side_cost in zip(orders, orders[1:], side_costs[1:], strict=False):
        jumps = np.linalg.norm(before[:, None] - now, axis=-1).mean(-1)
        moves = np.where(np.isnan(jumps).all(-1), _NO_HAND_IN_COMMON, np.nansum(jumps.clip(max=_LONGEST_JUMP), -1))
        paths = totals[:, None] + moves
        best_before.append(paths.argmin(0))
        totals = paths.min(0) + side_cost
    chosen = [totals.argmin()]
    for choices in best_before[::-1]:
        chosen.append(choices[chosen[-1]])
    return orders[range(len(orders)), chosen[::-1]]
