"""PHOENIX-2014's train labels repeat glosses, and its references do not."""

import json

import numpy as np
import pytest
from helpers import untrained_model

import consign_jax
from consign_jax.config import Preprocessing
from consign_jax.inference.network import Network
from consign_jax.text.cleanup import merged, signjoey_2014


def test_only_the_2014_protocols_merge_and_they_see_through_the_token_rules():
    glosses = ("loc-NORD", "NORD", "REGEN", "__EMOTION__", "REGEN-PLUSPLUS", "NORD")
    assert merged(glosses, "phoenix14") == merged(glosses, "signjoey14") == ("loc-NORD", "REGEN", "__EMOTION__", "NORD")
    assert all(merged(("A", "A"), protocol) == ("A", "A") for protocol in ("plain", "sclite"))


def test_a_model_that_knew_the_train_labels_by_heart_loses_little(shared_data):
    file = shared_data / "annotations/phoenix2014/train.corpus.csv"
    labels = [line.split("|")[-1].split() for line in file.read_text().splitlines()[1:]]
    references = [" ".join(signjoey_2014(glosses)) for glosses in labels]
    raw, mended = (
        consign_jax.score(references, [" ".join(merged(x, protocol)) for x in labels], protocol="phoenix14")["wer"]
        for protocol in ("plain", "phoenix14")
    )
    assert raw > 8 and mended < 1


@pytest.mark.parametrize(("protocol", "expected"), [("phoenix14", "A B"), ("sclite", "A A B")])
def test_transcribe_stream_and_evaluate_all_merge(protocol, expected, tmp_path, monkeypatch, consign):
    settings = Preprocessing(fps=25, frame_size=(99, 99), stored_size=None, keypoint_count=42)
    folder = untrained_model(tmp_path / "model", settings)
    card = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(card | {"protocol": protocol}))
    spikes = np.log(np.eye(3, dtype=np.float32)[[1, 0, 1, 2, 0]] * 0.97 + 0.01)
    monkeypatch.setattr(
        Network, "outputs", lambda _, __, lengths, heads, *rest: {x: [spikes] * len(lengths) for x in heads}
    )
    np.save(tmp_path / "clip.npy", np.random.default_rng(0).uniform(10, 90, (20, 42, 2)))
    (tmp_path / "manifest.csv").write_text(f"keypoints,gloss\nclip.npy,{expected}\n")

    model = consign_jax.load(folder)
    transcript = model.transcribe(keypoints=tmp_path / "clip.npy", alternatives=3)
    assert str(transcript) == str(transcript.alternatives[0]) == expected
    assert transcript.glosses[-2].end == transcript.glosses[-1].start
    points = np.load(tmp_path / "clip.npy")
    assert " ".join(timed.gloss for timed in model.stream(keypoints=points)) == expected
    assert json.loads(consign("evaluate", folder, tmp_path / "manifest.csv", "--json").out)["wer"] == 0
