"""Reads a source's files from git, and writes a corpus's tables and keypoints."""

import csv
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np


def committed_files(repository: Path, commit: str, folder: str) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Yields the files of a folder as they were at a commit. Nothing is checked out."""

    def git(*words: str) -> bytes:
        return subprocess.run(["git", "-C", repository, *words], stdout=subprocess.PIPE, check=True).stdout

    for name in git("ls-tree", "-r", "-z", "--name-only", commit, folder).decode().split("\0")[:-1]:
        yield PurePosixPath(name), git("cat-file", "blob", f"{commit}:{name}")


def save_keypoints(corpus: Path, clip: str, points: np.ndarray) -> str:
    """Returns the file's path within the corpus."""
    (corpus / "keypoints").mkdir(parents=True, exist_ok=True)
    np.save(corpus / "keypoints" / f"{clip}.npy", points.astype(np.float16))
    return f"keypoints/{clip}.npy"


def write_table(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
