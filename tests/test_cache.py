import os
import shutil

import numpy as np
import pytest

from consign_jax import UserError
from consign_jax.batching import cache
from consign_jax.config import DataConfig
from consign_jax.corpora.source import open_corpus
from consign_jax.preparation.survey import survey
from consign_jax.recordings.sources import extract


@pytest.fixture
def corpus(small_corpus, tmp_path):
    return shutil.copytree(small_corpus.parent, tmp_path / "corpus")


@pytest.fixture
def extracted(monkeypatch):
    """The ids of the clips that were read from their files."""
    ids = []
    monkeypatch.setattr(cache, "extract", lambda clip, settings: ids.append(clip.id) or extract(clip, settings))
    return ids


def prepare(folder, image_size=16, workers=2):
    corpus = open_corpus(folder).needing_glosses()
    return cache.prepare(corpus, survey(corpus, DataConfig(), image_size, True), folder.parent / "cache", workers)


def test_the_cache_returns_what_extraction_gives_and_leaves_the_corpus_alone(corpus):
    files = sorted(corpus.rglob("*"))
    prepared = prepare(corpus)
    assert (prepared.preprocessing.fps, prepared.preprocessing.frame_size) == (25, (48, 40))
    for index, clip in enumerate(prepared.clips):
        assert prepared[index].to_bytes() == extract(clip, prepared.preprocessing).to_bytes()
    assert sorted(corpus.rglob("*")) == files


def test_only_what_changed_is_prepared_again(corpus, extracted):
    before = prepare(corpus)
    extracted.clear()
    assert prepare(corpus, workers=1) == before and extracted == []

    # The same size and modification time, as `cp -p` would leave them.
    file = corpus / "keypoints" / "synthetic_00003.npy"
    stat = file.stat()
    np.save(file, np.load(file) + 1)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = prepare(corpus)
    assert extracted == ["synthetic_00003"]
    assert (after[3].points > before[3].points).all()
    assert after.fingerprint() != before.fingerprint()

    prepare(corpus, image_size=24)
    assert len(extracted) == 1 + 18


def test_a_corpus_that_moved_has_the_same_fingerprint(corpus):
    assert prepare(corpus).fingerprint() == prepare(corpus.rename(corpus.with_name("moved"))).fingerprint()


def test_interrupted_preparation_keeps_its_finished_shards(corpus, extracted, monkeypatch):
    counting = cache.extract

    def interrupted(clip, settings):
        if clip.id >= "synthetic_00009":
            raise KeyboardInterrupt
        return counting(clip, settings)

    monkeypatch.setattr(cache, "_SHARD_CLIPS", 4)
    monkeypatch.setattr(cache, "extract", interrupted)
    with pytest.raises(KeyboardInterrupt):
        prepare(corpus, workers=1)
    extracted.clear()
    monkeypatch.setattr(cache, "extract", counting)
    assert len(prepare(corpus)) == 18
    assert sorted(extracted) == [f"synthetic_{index:05d}" for index in range(8, 18)]


def test_a_truncated_shard_or_index_is_made_again_and_so_is_a_corrupt_one_once_named(corpus):
    before = prepare(corpus)
    os.truncate(before.entries[0].shard, 100)
    after = prepare(corpus)
    assert after.fingerprint() == before.fingerprint() and after[0].length == before.lengths[0]

    with after.entries[0].shard.open("r+b") as file:
        file.seek(1000)
        file.write(b"damage")
    with pytest.raises(UserError, match="is damaged"):
        after[0]
    assert prepare(corpus)[0].length == before.lengths[0]
    for index in after.entries[0].shard.parent.glob("*.json"):
        index.write_text("{half")
    assert prepare(corpus).fingerprint() == before.fingerprint()


def test_all_problems_are_reported_together_by_row(corpus):
    (corpus / "videos" / "synthetic_00000.mp4").unlink()
    (corpus / "videos" / "synthetic_00002.mp4").write_bytes(b"not a video")
    file = corpus / "keypoints" / "synthetic_00005.npy"
    np.save(file, np.load(file)[:-3])
    (corpus / "keypoints" / "synthetic_00016.npy").write_bytes(b"")
    rows = [line.split(",") for line in (corpus / "manifest.csv").read_text().splitlines()]
    rows[8][3], rows[10][2] = "", ""
    (corpus / "manifest.csv").write_text("\n".join(map(",".join, rows)))

    with pytest.raises(UserError) as caught:
        prepare(corpus)
    expected = {2: "does not exist", 4: "cannot be read as a video", 7: "frames, but", 9: "the gloss is empty"}
    expected |= {11: "there are no keypoints", 18: "cannot be read as a .npy"}
    first, *lines, _ = str(caught.value).splitlines()
    assert "has 6 problems" in first
    for line, (row, cause) in zip(lines, expected.items(), strict=True):
        assert line.startswith(f"  row {row}: ") and cause in line
