"""One job as two real processes on loopback, and what the compiler makes of a step on eight devices."""

import contextlib
import json
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import REPOSITORY, TINY_CONFIG, curve, run, start

from consign_jax.batching.loader import Collator
from consign_jax.batching.plan import BatchShape, Piece
from consign_jax.config import DataConfig
from consign_jax.corpora.source import open_corpus
from consign_jax.devices import hosts
from consign_jax.preparation import extraction
from consign_jax.recordings.jpeg import encode_frame
from consign_jax.recordings.records import Record
from consign_jax.types import Share

SETTINGS = {"stages.pretrain.epochs": 0, "stages.keypoints.epochs": 30, "decoding.beam_widths": 0, "batch.rows": 2}
SETTINGS |= {"stages.keypoints.learning_rate": 1e-4, "stages.keypoints.validate_every": 5, "batch.max_clips": 2}


def command(corpus, workdir):
    flags = [f"--config.{key}={value}" for key, value in SETTINGS.items()]
    return ["--config", TINY_CONFIG, f"--config.data.root={corpus}", "--workdir", workdir, *flags]


@pytest.fixture
def two_hosts():
    processes = []

    def launch(*arguments):
        with socket.create_server(("127.0.0.1", 0)) as free:
            joined = ["--coordinator", f"127.0.0.1:{free.getsockname()[1]}", "--hosts", 2]
        processes.extend(start(*arguments, *joined, "--host-index", index) for index in range(2))
        return processes[-2:]

    yield launch
    for process in processes:
        process.kill()


def wait_for(process, text):
    lines = []
    assert any(lines.append(line) or text in line for line in process.stderr), "".join(lines)


@pytest.mark.long
def test_two_hosts_train_as_one_does_and_a_killed_one_stops_the_job(small_corpus, tmp_path, two_hosts):
    run(*command(small_corpus, tmp_path / "one"))
    lead, other = two_hosts(*command(small_corpus, tmp_path / "two"))
    wait_for(lead, "keypoints step")
    other.send_signal(signal.SIGTERM)
    assert "saving stage keypoints" in lead.communicate(timeout=120)[1]
    assert "keypoints" not in other.communicate(timeout=120)[1]
    assert lead.returncode == other.returncode == 128 + signal.SIGTERM

    lead, other = two_hosts(*command(small_corpus, tmp_path / "two"))
    wait_for(lead, "keypoints step")
    other.kill()
    lead.communicate(timeout=120)
    assert lead.returncode != 0 and not (tmp_path / "two/results.json").exists()

    assert "resuming stage keypoints at step" in run(*command(small_corpus, tmp_path / "two")).stderr
    one, two = (curve(tmp_path / name, "keypoints", "train/loss") for name in ("one", "two"))
    assert len(one) > 60
    np.testing.assert_allclose(two, one, rtol=2e-3)

    # Only the evaluation is left to do.
    (tmp_path / "one/results.json").rename(tmp_path / "results.json")
    hypotheses = (tmp_path / "one/hypotheses/test.jsonl").read_text()
    lead, other = two_hosts(*command(small_corpus, tmp_path / "one"))
    assert "WER" in lead.communicate(timeout=120)[0] and "WER" not in other.communicate(timeout=120)[0]
    assert json.loads((tmp_path / "one/results.json").read_text()) == json.loads(
        (tmp_path / "results.json").read_text()
    )
    assert (tmp_path / "one/hypotheses/test.jsonl").read_text() == hypotheses


@pytest.mark.long
def test_two_hosts_with_half_a_row_each_go_through_a_handover_to_the_exported_model(small_corpus, tmp_path, two_hosts):
    settings = {"model.streams": "rgb", "model.apn": False, "batch.rows": 1, "stages.pretrain.epochs": 1}
    settings |= {"stages.rgb.epochs": 1, "stages.rgb.learning_rate": 1e-4, "stages.pretrain.learning_rate": 1e-4}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    both = two_hosts(*command(small_corpus, tmp_path / "two"), *flags)
    logs = [host.communicate(timeout=600)[1] for host in both]
    assert [host.returncode for host in both] == [0, 0], logs
    run(*command(small_corpus, tmp_path / "one"), *flags)
    for stage in ("pretrain", "rgb"):
        one, two = (curve(tmp_path / name, stage, "train/loss")[:4] for name in ("one", "two"))
        np.testing.assert_allclose(two, one, rtol=2e-3)
    scores = json.loads(run("evaluate", tmp_path / "two/model", small_corpus, "--json").stdout)
    assert scores["wer"] == json.loads((tmp_path / "two/results.json").read_text())["test"]["wer"]


def test_a_host_reads_only_its_own_rows_and_decodes_only_its_own_frames():
    class Watched(list):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    frames = [encode_frame(np.full((8, 8, 3), 20 * level, np.uint8)) for level in range(1, 9)]
    read, records = [], Watched(Record(8, frames, joints=np.full((8, 1, 3), clip, np.float32)) for clip in range(3))
    collator = Collator(records, BatchShape(3, 8, 1), ["joints", "frames"], share=Share(range(2, 3), range(4, 8)))
    batch = collator([[Piece(clip, 0, 8, 8)] for clip in range(3)])
    assert read == [0, 2], "the first record only gives the sizes"
    assert batch.arrays["joints"][:, :, 0, 0].tolist() == [[0] * 8, [0] * 8, [2] * 8]
    assert batch.arrays["frames"].luma[:, :, 0, 0].tolist() == [[0] * 8, [0] * 8, [0, 0, 0, 0, 100, 120, 140, 160]]


@pytest.mark.parametrize("sees_the_leads_files", [True, False])
def test_hosts_that_share_no_cache_keep_keypoints_in_the_workdir(tmp_path, monkeypatch, sees_the_leads_files):
    monkeypatch.setattr(hosts, "is_one_host", lambda: False)
    monkeypatch.setattr(hosts, "is_lead", lambda: sees_the_leads_files)
    assert hosts.shared_cache(tmp_path, "workdir") == (tmp_path if sees_the_leads_files else "workdir")
    assert not list(tmp_path.iterdir())


def test_hosts_share_out_the_keypoint_extraction(small_corpus, tmp_path, monkeypatch):
    written, both_began = [], threading.Barrier(2, timeout=60)

    def write(clip, bundle, data, crop):
        written.append(clip.id)
        if len(written) <= 2:
            both_began.wait()
        clip.keypoints.touch()

    monkeypatch.setattr(extraction, "load_bundle", lambda data: b"")
    monkeypatch.setattr(extraction, "native_log_hidden", contextlib.nullcontext)
    monkeypatch.setattr(extraction, "_write_landmarks", write)
    corpus = open_corpus(small_corpus)

    def extract_as_a_host(_):
        clips = extraction.with_landmarks(corpus, DataConfig(workers=1), tmp_path).clips
        return all(clip.keypoints.exists() for clip in clips)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(extract_as_a_host, range(2))) == [True, True]
    assert sorted(written) == sorted(clip.id for clip in corpus.clips)


@pytest.mark.long
def test_an_accelerators_forms_on_eight_devices_give_one_devices_gradients():
    done = subprocess.run([sys.executable, REPOSITORY / "tests" / "sharded_step.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
