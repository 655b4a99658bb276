"""What a run refuses before it trains, and what may change in its workdir afterwards."""

import contextlib
import json
import shutil

import pytest
from helpers import assert_trees_close, configure

import consign_jax
from consign_jax import UserError
from consign_jax.storage.model_folder import load_model
from consign_jax.training.data import open_corpora
from consign_jax.training.reuse import deciding_settings

SETTINGS = {"stages.pretrain.epochs": 0, "decoding.beam_widths": 0, "logging.report": "no_frames"}


@pytest.fixture
def corpus(small_corpus, tmp_path):
    return shutil.copytree(small_corpus.parent, tmp_path / "corpus")


def test_a_test_clip_that_is_a_copy_of_a_train_clip_is_refused_unless_allowed(corpus, tmp_path):
    for name in ("videos/synthetic_000{}.mp4", "keypoints/synthetic_000{}.npy"):
        shutil.copy(corpus / name.format("00"), corpus / name.format("17"))
    with pytest.raises(UserError, match=r"(?s)1 of 3 test clips have the same file as a train clip.*allow_leaks=True"):
        consign_jax.train(configure(corpus, SETTINGS), tmp_path / "run")
    assert not (tmp_path / "run").exists()
    results = consign_jax.train(configure(corpus, SETTINGS, data__allow_leaks=True), tmp_path / "run")
    assert results["overlap"]["test"] == {"clips": 3, "file": 1, "signer": 0, "sentence": 0}


@pytest.mark.parametrize(("start", "leaks"), [(0.5, False), (0.4, True)])
def test_spans_may_touch_but_not_overlap_even_in_a_copy(corpus, start, leaks):
    shutil.copy(corpus / "videos/synthetic_00000.mp4", corpus / "copy.mp4")
    rows = ["video,gloss,split,start,end", "videos/synthetic_00000.mp4,A,train,0,0.5", f"copy.mp4,A,dev,{start},1"]
    (corpus / "manifest.csv").write_text("\n".join(rows))
    with pytest.raises(UserError, match="same recording") if leaks else contextlib.nullcontext():
        assert len(open_corpora(configure(corpus)).main.clips) == 2


def test_a_dev_split_that_is_held_out_shares_no_recording_with_train(corpus):
    rows = [f"{n},videos/synthetic_{max(n, 8):05d}.mp4,A" for n in range(18)]
    (corpus / "manifest.csv").write_text("\n".join(["id,video,gloss", *rows]))
    main = open_corpora(configure(corpus, data__dev_share=0.4)).main
    train, dev = ({clip.video for clip in main.split(name)} for name in ("train", "dev"))
    assert dev and not train & dev and len(main.clips) < 18


def test_a_language_model_that_is_too_large_is_refused_before_anything_is_prepared(tmp_path):
    rows = [f"{n}.npy,{' '.join(f'G{n}-{k}' for k in range(12))},{'dev' if n < 2 else 'train'}" for n in range(2000)]
    (tmp_path / "manifest.csv").write_text("\n".join(["keypoints,gloss,split", *rows]))
    with pytest.raises(UserError, match="order 8 is too large"):
        consign_jax.train(configure(tmp_path, SETTINGS, decoding__lm_order=8), tmp_path / "run")


def test_decoding_and_signers_may_change_and_are_scored_again_with_no_training(corpus, tmp_path, logged):
    manifest, workdir = corpus / "manifest.csv", tmp_path / "run"
    # With no ids, a clip is known by its path.
    rows = [line.split(",", 1)[1].replace("videos/", f"{corpus}/videos/") for line in manifest.read_text().splitlines()]
    manifest.write_text("\n".join(rows))
    first, model = consign_jax.train(configure(corpus, SETTINGS), workdir), load_model(workdir)
    report = (workdir / "report.html").read_text()
    assert str(tmp_path) not in report and "synthetic_00015.mp4" in report and "Overlap with train" in report

    signer = next(iter(first["test"]["signers"]))
    manifest.write_text(manifest.read_text().replace(signer, "synthetic-01"))
    logged.clear()
    renamed = consign_jax.train(configure(corpus, SETTINGS), workdir)
    assert renamed["test"]["signers"]["synthetic-01"] == first["test"]["signers"][signer]
    assert (first["overlap"]["test"]["signer"], renamed["overlap"]["test"]["signer"]) == (0, 1)

    wider = configure(corpus, SETTINGS, decoding__beam_widths=2, decoding__lm_order=2)
    tuned = consign_jax.train(wider, workdir)
    assert tuned["decoding"]["beam_width"] == load_model(workdir).card.decoding.beam_width == 2
    assert load_model(workdir).language_model and not [line for line in logged if "parameters" in line]
    assert_trees_close(load_model(workdir).variables, model.variables, 0)
    assert consign_jax.train(wider, workdir) == tuned and "is finished" in logged[-1]

    shutil.rmtree(workdir / "stages")
    with pytest.raises(UserError, match="cannot be scored again"):
        consign_jax.train(configure(corpus, SETTINGS), workdir)
    assert json.loads((workdir / "results.json").read_text()) == tuned


def test_a_run_resumes_with_its_stored_settings(corpus, tmp_path, consign):
    results = consign_jax.train(configure(corpus, SETTINGS, logging__report="off"), tmp_path / "run")
    (tmp_path / "run/results.json").unlink()
    moved = corpus.rename(tmp_path / "moved")
    assert "--config.data.root=PATH" in consign("--workdir", tmp_path / "run", status=2).err
    consign("--workdir", tmp_path / "run", f"--config.data.root={moved}")
    assert json.loads((tmp_path / "run/results.json").read_text()) == results
    assert "Give a config as --config" in consign("train", status=2).err


@pytest.mark.parametrize(
    ("change", "retrained"),
    [
        ({"model.cmra": False}, "joint"),
        ({"model.apn": False}, "joint"),
        ({"stages.joint.epochs": 3}, "joint"),
        ({"stages.rgb.epochs": 3}, "rgb joint"),
        ({"model.image_size": 24}, "rgb keypoints joint"),
        ({"stages.pretrain.noise": 0.1}, "pretrain rgb keypoints joint"),
        ({"seed": 1}, "pretrain rgb keypoints joint"),
        ({"model.remat": True, "decoding.beam_widths": 3, "model.translator": "consignformer"}, ""),
    ],
    ids=str,
)
def test_a_change_decides_only_the_stages_that_it_reaches(change, retrained):
    before, after = (configure(None, changes, model__streams="rgb,keypoints") for changes in ({}, change))
    stages = ["pretrain", "rgb", "keypoints", "joint"]
    assert [x for x in stages if deciding_settings(before, x) != deciding_settings(after, x)] == retrained.split()


def test_a_stage_from_before_a_setting_existed_is_reused_and_a_refusal_says_why(corpus, tmp_path, logged):
    config, record = configure(corpus, SETTINGS, logging__report="off"), tmp_path / "old/config.json"
    consign_jax.train(config, tmp_path / "old")
    stored = json.loads(record.read_text())
    del stored["config"]["model"]["frozen_stem"], stored["config"]["augment"]["shift"]
    record.write_text(json.dumps(stored))
    consign_jax.train(config, tmp_path / "same", [tmp_path / "old"])
    assert any("is the same as in" in line for line in logged)
    consign_jax.train(config.model_copy(update={"seed": 1}), tmp_path / "other", [tmp_path / "old"])
    assert any(line.endswith("is not reused, because these differ: seed") for line in logged)
