"""Finds the recordings in a folder, and names the results that belong to them."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from natsort import natsorted, ns

from consign_jax.errors import UserError
from consign_jax.files.downloads import file_digest
from consign_jax.files.keypoints import KEYPOINT_SUFFIXES, keypoint_frames
from consign_jax.files.locations import cache_key
from consign_jax.files.video import IMAGE_SUFFIXES, VIDEO_SUFFIXES, frame_files


def recordings_in(path: Path, or_keypoints: bool = False) -> list[Path]:
    """Returns the videos and frame folders at any depth of a folder.

    If there are none and `or_keypoints` is set, it returns the folder's keypoint files. If the path is itself a
    recording, or nothing is found, it returns just that path.
    """
    found = _videos(path, set()) if path.is_dir() else []
    return found or (list(keypoint_files(path)) if or_keypoints and path.is_dir() else []) or [path]


def result_names(recordings: Sequence[Path], top: Sequence[Path] = ()) -> list[Path]:
    """Returns a relative path, without a suffix, for the result of each recording.

    The paths mirror the recordings' subfolders if the folders were given as `top`, or if two recordings have the same
    name.
    """
    names = [Path(recording_name(recording)) for recording in recordings]
    if len(set(names)) == len(names) and not top:
        return names
    parents = [_named_path(recording).parent for recording in recordings]
    common = os.path.commonpath([*parents, *map(os.path.abspath, top)])
    return [parent.relative_to(common) / name for parent, name in zip(parents, names, strict=True)]


def recording_name(recording: Path) -> str:
    """Returns a recording's name. PHOENIX-2014 keeps its frames in `<clip>/1`, which gets the name `<clip>-1`."""
    if not recording.is_dir():
        return recording.stem
    return _named_path(recording).name + "-1" * (recording.absolute().name == "1")


class KeypointFolder:
    """Looks up keypoints in a folder whose files are named after their recordings, perhaps in matching subfolders."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        for file in keypoint_files(folder):
            self._by_name[file.name if file.is_dir() else file.stem].append(file)

    def named(self, name: str) -> Path | None:
        files = self._by_name.get(name, [])
        return next((file for file in files if file.parent == self._folder), None)

    def of(self, recording: Path) -> Path | None:
        """Returns the recording's keypoints. Among files with its name, it chooses the one in the same subfolders."""
        files, folders = self._by_name.get(recording_name(recording), []), _named_path(recording).parent.parts

        def shared_folders(file: Path) -> int:
            own = file.parent.relative_to(self._folder).parts
            return len(own) if not own or folders[-len(own) :] == own else -1

        best = max(files, key=shared_folders, default=None)
        if best and shared_folders(best) < 0:
            raise UserError(f"{best} lies in other folders than {recording}, and may be another video's")
        return best


def content_digest(recording: Path) -> str:
    """Returns a digest that is equal for copies. For a folder, it covers the number of frames and three of them."""
    if not recording.is_dir():
        return file_digest(recording)
    count, files = telling_files(recording)
    return cache_key([count, *map(file_digest, files)])


def telling_files(recording: Path) -> tuple[int, list[Path]]:
    files = (keypoint_frames(recording) or frame_files(recording)) if recording.is_dir() else [recording]
    return len(files), [files[0], files[len(files) // 2], files[-1]]


def _named_path(recording: Path) -> Path:
    path = Path(os.path.abspath(recording))  # noqa: PTH100 (links keep their own names)
    return path.parent if path.name == "1" and path.is_dir() else path


def _entries(folder: Path) -> list[Path]:
    return natsorted(folder.glob("[!.]*"), alg=ns.IGNORECASE | ns.PATH)


def _videos(folder: Path, seen: set[Path]) -> list[Path]:
    """Returns the videos and frame folders in a folder. Images beside or above videos are taken to be thumbnails."""
    if folder.resolve() in seen:
        return []
    entries, found = _entries(folder), []
    images = sum(entry.suffix.lower() in IMAGE_SUFFIXES for entry in entries)
    for entry in (entry for entry in entries if entry.suffix.lower() not in IMAGE_SUFFIXES):
        if entry.is_dir():
            found += _videos(entry, seen | {folder.resolve()})
        elif entry.suffix.lower() in VIDEO_SUFFIXES:
            found.append(entry)
    return [folder] if images > len(found) and all(map(Path.is_dir, found)) else found


def keypoint_files(folder: Path, depth: int = 0) -> Iterator[Path]:
    if keypoint_frames(folder):
        yield folder
        return
    for entry in _entries(folder):
        if entry.suffix.lower() in KEYPOINT_SUFFIXES:
            yield entry
        elif entry.is_dir() and not (entry.is_symlink() and depth):
            yield from keypoint_files(entry, depth + 1)
