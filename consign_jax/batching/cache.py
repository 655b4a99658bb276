"""The ArrayRecord cache of prepared clips.

A folder holds the clips prepared under one set of settings. Each shard has an index, which is written after the shard
and identifies its clips by the state of their source files. So a clip whose file has changed is not found in the cache,
and an unfinished shard is ignored.
"""

import json
import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import filelock
import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from consign_jax.config import Preprocessing
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.corpora.problems import Problem
from consign_jax.errors import UserError, first_few
from consign_jax.files.atomic import atomic_path, remove_partial, write_json
from consign_jax.files.locations import cache_key, remembered_states
from consign_jax.progress import log, progress_bar
from consign_jax.recordings import layouts
from consign_jax.recordings.motion import Activity
from consign_jax.recordings.records import Record
from consign_jax.recordings.sources import extract
from consign_jax.workers import thread_pool, worker_count

# Raise this when `extract` or `Record` gives other bytes for the same files.
_VERSION = 2
# Two fingerprints of the same files are sure to agree only if they were made with the same versions of the readers.
READER = cache_key([_VERSION, av.library_versions, cv2.__version__])
_SHARD_CLIPS = 64


class Entry(NamedTuple):
    shard: Path
    position: int
    length: int  # in frames
    digest: str  # the hash of the record
    detected: dict[str, int]  # the number of frames in which each part of the signer was found
    activity: Activity = Activity()

    def read(self) -> Record:
        # Opening costs little, and holding every shard open would exhaust a process's file handles.
        reader = ArrayRecordReader(str(self.shard), "readahead_buffer_size:0,max_parallelism:0")
        try:
            return Record.from_bytes(reader.read([self.position])[0])
        except (RuntimeError, IndexError, ValueError) as error:
            self.shard.with_suffix(".json").unlink(missing_ok=True)
            raise UserError(
                f"The cache file {self.shard} is damaged or gone. The same command prepares its clips again."
            ) from error
        finally:
            if reader.ok():
                reader.close()


@dataclass(frozen=True)
class PreparedClips:
    """Clips with their places in the cache. Indexing reads a record."""

    clips: tuple[Clip, ...]
    entries: tuple[Entry, ...]
    preprocessing: Preprocessing

    def __len__(self) -> int:
        return len(self.clips)

    def __getitem__(self, index: int) -> Record:
        return self.entries[index].read()

    @property
    def lengths(self) -> list[int]:
        return [entry.length for entry in self.entries]

    def select(self, indices: Sequence[int]) -> "PreparedClips":
        clips, entries = tuple(self.clips[i] for i in indices), tuple(self.entries[i] for i in indices)
        return PreparedClips(clips, entries, self.preprocessing)

    def in_parts(self, frames: int) -> Iterator["PreparedClips"]:
        """Yields the clips in consecutive parts of at most `frames` frames. A longer clip is a part of its own."""
        first = total = 0
        for index, length in enumerate(self.lengths):
            if total and total + length > frames:
                yield self.select(range(first, index))
                first, total = index, 0
            total += length
        if total:
            yield self.select(range(first, len(self)))

    def split(self, name: str) -> "PreparedClips":
        return self.select([index for index, clip in enumerate(self.clips) if clip.split == name])

    def fingerprint(self) -> dict[str, str]:
        """Identifies the clips by content, wherever their files lie."""
        return {
            "number of clips": str(len(self)),
            "splits": cache_key([clip.split for clip in self.clips]),
            "glosses": cache_key([clip.glosses for clip in self.clips]),
            "recordings": cache_key([entry.digest for entry in self.entries]),
        }


def prepare(corpus: Corpus, settings: Preprocessing, cache: Path, workers: int | None = None) -> PreparedClips:
    """Fills the cache with what it lacks, then raises all of the corpus's problems at once."""
    folder = cache / "clips" / cache_key([_VERSION, settings.model_dump(exclude_defaults=True)])
    folder.mkdir(parents=True, exist_ok=True)
    workers = worker_count(workers)
    problems: list[Problem] = []
    # Hosts or runs that share a cache wait for the one that is filling it.
    with filelock.FileLock(folder / ".lock"), thread_pool(workers) as (pool, stop):
        remove_partial(folder)
        state = remembered_states()
        keys = list(pool.map(lambda clip: _clip_key(clip, settings, state), corpus.clips))
        entries = _read_indices(folder)
        missing = [(key, clip) for key, clip in zip(keys, corpus.clips, strict=True) if key not in entries]
        size = max(1, min(_SHARD_CLIPS, math.ceil(len(missing) / workers)))
        shards = [missing[start : start + size] for start in range(0, len(missing), size)]
        with progress_bar(desc="prepare", unit="clip", total=len(keys), initial=len(keys) - len(missing)) as bar:
            for found in pool.map(lambda part: _write_shard(folder, part, settings, bar.update, stop), shards):
                problems += found
    corpus.with_problems(problems).raise_problems()
    entries = _read_indices(folder) if missing else entries
    prepared = PreparedClips(corpus.clips, tuple(entries[key] for key in keys), settings)
    for warning in detection_warnings(
        {clip: (e.length, e.detected) for clip, e in zip(corpus.clips, prepared.entries, strict=True)}
    ):
        log.warning(f"{corpus.source}: {warning}")
    return prepared


def detection_warnings(found: Mapping[Clip, tuple[int, Mapping[str, int]]]) -> list[str]:
    """Returns warnings about missing keypoints. `found` has each clip's length and its `detected_frames`."""
    empty = [str(clip) for clip, (_, detected) in found.items() if layouts.shows_nobody(detected)]
    named = [f"the keypoints of {len(empty)} of {len(found)} clips have no hands at all: {first_few(empty)}"]
    return layouts.low_detection(layouts.detection_rates(list(found.values()))) + named * bool(empty)


def _write_shard(
    folder: Path,
    clips: Sequence[tuple[str, Clip]],
    settings: Preprocessing,
    advance: Callable[[], object],
    stop: threading.Event,
) -> list[Problem]:
    if stop.is_set():
        return []
    problems, index = [], []
    shard = folder / f"{os.urandom(8).hex()}.array_record"
    with atomic_path(shard) as partial, _writing(folder):
        writer = ArrayRecordWriter(str(partial), "group_size:1,uncompressed")
        for key, clip in clips:
            if stop.is_set():
                break
            try:
                record = extract(clip, settings)
            except (UserError, OSError) as error:
                problems.append(clip.problem(str(error)))
            else:
                writer.write(record.to_bytes())
                detected = layouts.detected_frames(record.joints, settings.keypoint_count)
                index.append((key, record.length, record.digest(), detected, Activity.of(np.asarray(record.motion))))
            advance()
        writer.close()
    if index:
        write_json(shard.with_suffix(".json"), {"bytes": shard.stat().st_size, "clips": index})
    else:
        shard.unlink()
    return problems


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise UserError(
            f"The cache in {folder} could not be written ({error}). Make room, or set data.cache to another folder."
        ) from error


def _read_indices(folder: Path) -> dict[str, Entry]:
    entries: dict[str, Entry] = {}
    for path in folder.glob("[!.]*.json"):
        # Clips whose shard or index is damaged count as missing.
        with suppress(OSError, ValueError, KeyError, TypeError):
            shard, index = path.with_suffix(".array_record"), json.loads(path.read_bytes())
            if shard.stat().st_size == index["bytes"]:
                for place, (key, length, digest, detected, activity) in enumerate(index["clips"]):
                    entries[key] = Entry(shard, place, length, digest, detected, Activity(*activity))
    return entries


def _clip_key(clip: Clip, settings: Preprocessing, state: Callable[[Path | None], str]) -> str:
    files = [clip.video, settings.keypoint_count and clip.keypoints, settings.feature_count and clip.features]
    states = [state(file or None) for file in files]
    return cache_key([states, clip.span, clip.fps, clip.frame_size, clip.feature_stride])
