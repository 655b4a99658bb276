"""Comparing systems, and the ablation tables."""

import csv
import json
import math
import shutil

import numpy as np
import pytest
import sacrebleu
from helpers import TINY_CONFIG
from scipy import stats

from consign_jax import UserError
from consign_jax.config_file import resolve_config
from consign_jax.metrics.bootstrap import paired_bootstrap
from consign_jax.training.ablation import variants


def mean(sums):
    return sums[0] / sums[1]


def counts(*seeds):
    return np.stack([np.stack([values, np.ones_like(values)], -1) for values in seeds])


def test_intervals_and_p_agree_with_the_t_distribution_on_normal_data():
    random = np.random.default_rng(0)
    first = random.normal(size=400)
    second = first + random.normal(0.02, 0.3, 400)
    one, two = paired_bootstrap([counts(first), counts(second)], mean)
    np.testing.assert_allclose([one.low, one.high], stats.ttest_1samp(first, 0).confidence_interval(), atol=0.01)
    assert two.p_value == pytest.approx(stats.ttest_rel(first, second).pvalue, abs=0.04)
    assert one.p_value is None and two.score == pytest.approx(second.mean())


def test_seeds_that_disagree_take_away_significance():
    base = np.random.default_rng(0).normal(size=200)
    _, steady, unsteady = paired_bootstrap(
        [counts(base), counts(base + 0.3, base + 0.3), counts(base - 0.2, base + 0.8)], mean
    )
    assert steady.score == pytest.approx(unsteady.score) and steady.p_value < 0.01 and unsteady.p_value > 0.2


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = {"ref": "a b c d e", "same": "a b c d e", "worse": "a x c d e f", "short": "a b c d"}
    for name, line in lines.items():
        (tmp_path / name).write_text(f"{line}\n" * 20)


def table(printed):
    return {row["system"]: row for row in csv.DictReader(printed.out.splitlines())}


def test_files_and_groups_of_them_get_their_scores(files, consign):
    rows = table(consign("compare", "same", "worse", "both=worse,short", "--ref", "ref", "--format", "csv"))
    assert [rows["worse"][key] for key in ("WER", "sub", "del", "ins", "p")] == [
        "40.00", "20.00", "0.00", "20.00", "0.001"
    ]  # fmt: skip
    assert (rows["both"]["seeds"], rows["both"]["WER"], rows["same"]["p"]) == ("2", "30.00", "")
    bleu = table(consign("compare", "same", "short", "--ref", "ref", "--metric", "bleu", "--format", "csv"))
    expected = sacrebleu.corpus_bleu(["a b c d"] * 20, [["a b c d e"] * 20]).score
    assert math.isclose(float(bleu["short"]["BLEU-4"]), expected, abs_tol=0.01)


@pytest.mark.parametrize(
    ("kind", "name", "shown"),
    [
        ("csv", "+1+cmd", "'+1+cmd"),
        ("latex", r"a_&\input", r"a\_\&\textbackslash{}input"),
        ("markdown", "<b>|", r"\<b\>\|"),
    ],
)
def test_names_stay_text(files, consign, kind, name, shown):
    assert shown in consign("compare", f"{name}=same", "--ref", "ref", "--format", kind).out


def test_other_protocols_and_test_sets_are_refused(keypoint_run, consign, tmp_path):
    other = shutil.copytree(keypoint_run, tmp_path / "other", ignore=shutil.ignore_patterns("stages"))
    rows = table(consign("compare", keypoint_run, other, "--format", "csv"))
    wer = json.loads((other / "results.json").read_text())["test"]["wer"]
    assert (rows[str(other)]["WER"], rows[str(other)]["p"]) == (f"{wer:.2f}", "1.000")

    record, hypotheses = other / "config.json", other / "hypotheses/test.jsonl"
    record.write_text(record.read_text().replace('"plain"', '"phoenix14"'))
    assert "different protocols" in consign("compare", keypoint_run, other, status=2).err
    whole = hypotheses.read_text()
    for changed in (whole.replace('"reference": "', '"reference": "X ', 1), whole.split("\n", 1)[1]):
        hypotheses.write_text(changed)
        for order in ((keypoint_run, other), (other, keypoint_run)):
            assert not consign("compare", *order, "--protocol", "plain", status=2).out


@pytest.mark.parametrize("name", ["phoenix14t", "colsltd"])
def test_every_variant_is_a_config_of_its_own(name):
    config = resolve_config(name)
    changes = variants(config).values()
    assert len({resolve_config(config, change) for change in changes}) == len(changes) >= 4


def test_only_a_whole_model_is_ablated():
    with pytest.raises(UserError, match="starts from a whole model"):
        variants(resolve_config("features"))


def test_an_ablation_shares_stages_within_a_seed(small_corpus, consign, tmp_path, logged, monkeypatch):
    # One keypoint stream stands in for the paper's model, which takes minutes to compile.
    small = {"plain": {}, "quick": {"stages.keypoints.learning_rate": "0.02"}}
    monkeypatch.setattr("consign_jax.training.ablation.variants", lambda config: small)
    flags = ["--config", TINY_CONFIG, f"--config.data.root={small_corpus}", "--config.decoding.beam_widths=0"]
    rows = table(consign("ablate", *flags, "--workdir", tmp_path, "--seeds", 2, "--format", "csv"))
    assert [(name, row["seeds"]) for name, row in rows.items()] == [("plain", "2"), ("quick", "2")]
    assert [line for line in logged if "is the same as in" in line] == [
        f"stage pretrain is the same as in {tmp_path}/plain/seed{seed}: copying it" for seed in (0, 1)
    ]
    again = table(consign("compare", tmp_path / "plain", "--format", "csv"))
    assert again[str(tmp_path / "plain")]["WER"] == rows["plain"]["WER"]
