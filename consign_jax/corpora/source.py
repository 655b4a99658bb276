"""From the path that a user gives to a corpus."""

from pathlib import Path

from consign_jax.corpora.corpus import Corpus
from consign_jax.corpora.manifest import MANIFEST_NAMES, read_manifest
from consign_jax.errors import UserError


def open_corpus(source: str | Path) -> Corpus:
    """`source` is a manifest, or a folder that holds one."""
    path = Path(source).expanduser()
    if path.is_file():
        return read_manifest(path)
    if not path.is_dir():
        raise UserError(f"There is no corpus at {path}: it does not exist.")
    manifests = sorted(entry for entry in path.iterdir() if entry.name.lower() in MANIFEST_NAMES)
    if len(manifests) > 1:
        raise UserError(f"{path} holds {' and '.join(entry.name for entry in manifests)}. Give the path of one.")
    if not manifests:
        raise UserError(f"{path} holds no manifest.csv. docs/corpora.md shows how to write one.")
    return read_manifest(manifests[0])
