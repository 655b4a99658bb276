"""Reads signjoey's feature files. Each split is a gzipped pickle of clips, such as `phoenix14t.pami0.train`."""

from pathlib import Path
from typing import Any

import numpy as np

from consign_jax.corpora.corpus import SPLITS, Clip, Corpus
from consign_jax.corpora.problems import Place
from consign_jax.corpora.unpacked import unpacked
from consign_jax.errors import UserError
from consign_jax.files.pickles import load_pickle
from consign_jax.text.vocabulary import split_glosses


def split_files(path: Path) -> list[Path]:
    """Returns a set's file for each split. `path` may be one of those files, their common stem, or their folder."""
    if path.is_dir():
        stems = sorted({file.stem for file in path.iterdir() if file.suffix[1:] in SPLITS and file.is_file()})
        if len(stems) > 1:
            raise UserError(f"{path} holds several sets of feature files ({', '.join(stems)}). Give one file's path.")
        return split_files(path / f"{stems[0]}.train") if stems else []
    stem = path.stem if path.suffix[1:] in SPLITS else path.name
    return [file for split in SPLITS if (file := path.with_name(f"{stem}.{split}")).is_file()]


def read(files: list[Path], cache: str | None) -> Corpus:
    folder, index = unpacked(files, lambda folder: [row for file in files for row in _unpack(file, folder)], cache)
    clips = [
        Clip(
            row["id"],
            glosses=split_glosses(row["gloss"]),
            text=row["text"],
            signer=row["signer"],
            split=row["split"],
            place=Place(*row["place"]),
            features=row["features"] and folder / row["features"],
        )
        for row in index
    ]
    return Corpus(files[0].with_suffix(""), tuple(clips))


def _unpack(file: Path, folder: Path) -> list[dict[str, Any]]:
    samples, split, rows = load_pickle(file), file.suffix[1:], []
    if not isinstance(samples, list):
        raise UserError(f"{file} does not hold a list of clips, as signjoey's files do.")
    for number, sample in enumerate(samples, start=1):
        if not isinstance(sample, dict) or not all(
            isinstance(sample.get(key, ""), str | int) for key in ("name", "gloss", "text", "signer")
        ):
            raise UserError(f"{file}, clip {number}: expected a name, gloss, text, signer and sign.")
        row: dict[str, Any] = {key: str(sample.get(key, "")) for key in ("gloss", "text", "signer")}
        row |= {"id": str(sample.get("name", number)), "split": split, "place": (number, file.name), "features": None}
        # Files that have the same form but hold only labels have a placeholder here.
        sign = sample.get("sign")
        if isinstance(sign, np.ndarray) and sign.ndim == 2 and sign.size > 1:
            row["features"] = f"{split}-{number}.npy"
            np.save(folder / row["features"], sign)
        rows.append(row)
    return rows
