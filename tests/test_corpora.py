"""The known corpora as distributed, and the audit of any corpus."""

import json
import pickle
import shutil

import numpy as np
import pytest
import trees
from helpers import run

import consign_jax
from consign_jax import UserError
from consign_jax.config import DataConfig
from consign_jax.config_file import resolve_config
from consign_jax.corpora.source import open_corpus
from consign_jax.evaluation.evaluate import evaluate
from consign_jax.evaluation.score_files import score_files
from consign_jax.preparation.audit import audit
from consign_jax.training.data import open_corpora, prepare_corpora

SMALL = {
    "model.image_size": 16, "model.heatmap_size": 16, "model.s3d_width": 0.05, "model.s3d_depth": "1,1",
    "model.width": 8, "model.layers": 1, "model.heads": 2, "model.kernel_size": 3, "batch.row_frames": 128,
    "weights.s3d": None, "decoding.beam_widths": "0,2",
    **{f"stages.{stage}.epochs": 1 for stage in ("pretrain", "rgb", "heatmap", "joint")},
}  # fmt: skip
TREES = {
    "phoenix14t": trees.phoenix14t,
    "phoenix14": trees.phoenix14,
    "phoenix14_si5": trees.phoenix14,
    "csl_daily": trees.csl_daily,
}


@pytest.fixture
def annotations(shared_data):
    return shared_data / "annotations"


def configure(name, top, **more):
    settings = {**SMALL, "data.root": top, "data.keypoints": top / "keypoints.pkl", **more}
    return resolve_config(name, {key: str(value) for key, value in settings.items()})


@pytest.mark.parametrize(
    ("name", "clips", "tokens", "glosses"),
    [("phoenix14t", [7096, 519, 642], [3748, 4264], 1085), ("phoenix14", [5672, 540, 629], [5540, 6504], 1231)],
)
def test_the_full_label_files_give_the_published_counts_from_any_level(
    annotations, tmp_path, name, clips, tokens, glosses
):
    root = TREES[name](annotations, tmp_path)
    corpus = open_corpus(root)
    assert corpus == open_corpus(root.parent) == open_corpus(tmp_path)
    report = audit(corpus, DataConfig())
    assert (list(report["clips"].values()), list(report["gloss_tokens"].values())[1:]) == (clips, tokens)
    assert (report["glosses"], corpus.protocol, corpus.problems) == (glosses, name, ())
    assert [len(x["rows"]) for x in report["problems"] if "does not exist" in x["message"]] == [sum(clips)]


def test_a_config_picks_its_corpus_from_the_archive_and_refuses_another(annotations, tmp_path):
    trees.phoenix14(annotations, tmp_path)
    assert len(open_corpus(tmp_path, DataConfig(corpus="phoenix14_si5")).split("dev")) == 629
    with pytest.raises(UserError, match="This config is for phoenix14t"):
        open_corpus(tmp_path, DataConfig(corpus="phoenix14t"))


def test_csl_daily_uses_the_clips_that_have_both_labels_and_a_split(annotations, tmp_path, logged):
    trees.csl_daily(annotations, tmp_path)
    corpus = open_corpus(tmp_path)
    first = corpus.clips[0]
    assert (len(corpus.clips), sum(len(clip.glosses) for clip in corpus.clips)) == (1077, 8173)
    assert (first.glosses, first.text, first.signer, first.fps) == (
        ("他", "今天", "年龄", "4"),
        "他今年四岁。",
        "0",
        30,
    )
    assert any("S000005_P0004_T00" in line for line in logged) and any("S000007_P0003_T00" in line for line in logged)


@pytest.mark.long
def test_phoenix14t_runs_from_its_tree_to_results_that_score_repeats(annotations, tmp_path):
    root = trees.phoenix14t(annotations, tmp_path / "tree", clips=4)
    results = consign_jax.train(configure("phoenix14t", tmp_path / "tree"), tmp_path / "run")
    assert list(results["stages"]) == ["pretrain", "rgb", "heatmap", "joint"]
    assert list(results["test"]["heads"]) == ["rgb", "heatmap", "fusion", "rgb_apn", "heatmap_apn"]
    assert {results["test"]["protocol"], results["stages"]["joint"]["protocol"]} == {"phoenix14t"}

    ids = {clip.id for clip in open_corpus(root).split("test")}
    lines = (annotations / "phoenix2014t/phoenix2014-T-groundtruth-test.stm").read_text().splitlines()
    (tmp_path / "test.stm").write_text("\n".join(line for line in lines if line.split()[0] in ids))
    score = score_files(tmp_path / "test.stm", tmp_path / "run/hypotheses/test.jsonl", protocol="phoenix14t")
    assert score.items() <= results["test"].items()


@pytest.mark.parametrize(
    ("name", "protocol"), [("phoenix14", "phoenix14"), ("phoenix14_si5", "phoenix14"), ("csl_daily", "sclite")]
)
def test_the_other_corpora_are_prepared_with_their_frames_and_keypoints(annotations, tmp_path, name, protocol):
    TREES[name](annotations, tmp_path, clips=2)
    config = configure(name, tmp_path)
    prepared = prepare_corpora(config, open_corpora(config)).main
    assert (config.protocol, len(prepared), prepared.preprocessing.fps) == (
        protocol,
        6,
        30 if name == "csl_daily" else 25,
    )
    for index, clip in enumerate(prepared.clips):
        assert len(prepared[index].frames) == len(prepared[index].points) == 8 * len(clip.glosses)
        assert ("SI5" in str(clip.video)) == (name == "phoenix14_si5")


def test_twostream_keypoints_serve_without_frames_and_missing_ones_are_named(annotations, tmp_path):
    root = trees.phoenix14t(annotations, tmp_path, clips=2)
    shutil.rmtree(root / "features")
    config = configure("phoenix14t", tmp_path, **{"model.streams": "keypoints"})
    assert prepare_corpora(config, open_corpora(config)).main.preprocessing.frame_size == (210, 260)
    entries = pickle.loads((tmp_path / "keypoints.pkl").read_bytes())
    name, _ = entries.popitem()
    (tmp_path / "keypoints.pkl").write_bytes(pickle.dumps(entries))
    with pytest.raises(UserError, match=f"test.corpus.csv row 3: .* has no keypoints for {name.split('/')[1]}"):
        prepare_corpora(config, open_corpora(config))


@pytest.mark.parametrize(("name", "clips"), [("csl-daily", 1077), ("phoenix-2014", 540), ("phoenix-2014t", 519)])
def test_slrts_label_pickles_are_read_without_torch(annotations, name, clips):
    corpus = open_corpus(annotations / "slrt-pickles" / f"{name}.dev")
    assert len(corpus.split("dev")) == clips and all(clip.glosses for clip in corpus.clips)
    assert not corpus.has("features"), "their placeholder is no feature"


def test_signjoeys_features_train_a_model_with_no_cnn(tmp_path):
    def samples(split):
        random = np.random.default_rng(len(split))
        for index in range(40 if split == "train" else 6):
            signs = random.permutation(4)[:3]
            sign = np.repeat(np.eye(6)[signs], 8, axis=0) + random.normal(0, 0.1, (24, 6))
            yield {
                "name": f"{split}/{index}",
                "signer": "s",
                "gloss": " ".join("ABCD"[i] for i in signs),
                "text": "",
                "sign": sign,
            }

    trees.signjoey(tmp_path, lambda split: list(samples(split)))
    assert open_corpus(tmp_path) == open_corpus(tmp_path / "corpus.pami0.dev")
    settings = {"data.root": str(tmp_path), "model.width": "16", "model.layers": "1", "batch.row_frames": "64"}
    settings |= {"stages.features.epochs": "12", "stages.features.learning_rate": "1e-2", "decoding.beam_widths": "0,2"}
    results = consign_jax.train(resolve_config("features", {**settings, "decoding.lm_order": "2"}), tmp_path / "run")
    assert results["test"]["wer"] < 20
    assert {row["lm_weight"] for row in results["sweep"]} == {0, 0.1, 0.3, 0.6}
    assert results["dev"]["without_lm"]["wer"] == min(row["wer"] for row in results["sweep"] if not row["lm_weight"])
    assert evaluate(tmp_path / "run", tmp_path) == {**results["test"], "split": "test"}
    (tmp_path / "run/model/language_model.safetensors").unlink()
    with pytest.raises(UserError, match="language_model"):
        consign_jax.load(tmp_path / "run")


def test_check_passes_a_sound_corpus_and_reports_what_is_in_it(small_corpus):
    report = json.loads(run("check", small_corpus, "--json").stdout)
    lengths = [len(np.load(clip.keypoints)) for clip in open_corpus(small_corpus).split("dev")]
    assert report["clips"] == {"train": 12, "dev": 3, "test": 3}
    train = open_corpus(small_corpus).split("train")
    assert report["glosses"] == len({gloss for clip in train for gloss in clip.glosses})
    assert report["frames"]["dev"] == {
        "total": sum(lengths),
        "min": min(lengths),
        "median": sorted(lengths)[1],
        "max": max(lengths),
    }
    assert report["keypoint_detection"]["left_hand"] == 100
    assert all("that train lacks" in problem["message"] for problem in report["problems"])


def test_check_reports_leaks_as_warnings_and_fails_only_on_errors(small_corpus, tmp_path):
    folder = shutil.copytree(small_corpus.parent, tmp_path / "corpus")
    rows = [line.split(",") for line in small_corpus.read_text().splitlines()]
    for column, suffix in (("videos", "mp4"), ("keypoints", "npy")):
        shutil.copy(folder / column / f"synthetic_00000.{suffix}", folder / column / f"synthetic_00017.{suffix}")
    rows[13][5], rows[14][3], rows[16][3], rows[2][3] = rows[1][5], rows[1][3], "UNSEEN", "SUN " * 30
    for row in rows[1:12]:
        keypoints = np.load(folder / row[2])
        keypoints[:, 91:] = np.nan
        np.save(folder / row[2], keypoints)
    (folder / "manifest.csv").write_text("\n".join(map(",".join, rows)))
    printed = run("check", folder).stdout
    for finding in (
        "1 of 3 test clips have the same file as a train clip: synthetic_00017",
        "1 of 3 dev clips have the same signer as a train clip: synthetic-01",
        "1 of 3 dev clips have the same sentence as a train clip: synthetic_00013",
        "test has 1 glosses that train lacks: UNSEEN",
        "too short for 30 glosses",
        "low keypoint detection rate: any hand",
        "errors: 0",
    ):
        assert finding in printed

    (folder / rows[5][1]).unlink()
    problems = json.loads(run("check", folder, "--json", status=2).stdout)["problems"]
    assert [problem["row"] for problem in problems if problem["level"] == "error"] == [6]


def test_check_finds_spans_of_one_recording_that_overlap_between_splits(small_corpus, tmp_path):
    video = small_corpus.parent / "videos/synthetic_00000.mp4"
    rows = [f"a,{video},train,0,0.5", f"b,{video},dev,0.5,1", f"c,{video},test,0.3,0.5"]
    (tmp_path / "manifest.csv").write_text("\n".join(["id,video,split,start,end", *rows]))
    messages = [problem["message"] for problem in audit(open_corpus(tmp_path), DataConfig())["problems"]]
    assert messages == ["leak: 1 of 1 test clips have the same file as a train clip: c"]
