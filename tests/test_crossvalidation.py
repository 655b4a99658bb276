import json
from pathlib import Path
from statistics import mean

import pytest
from helpers import TINY_CONFIG
from hypothesis import given
from hypothesis import strategies as st

import consign_jax
from consign_jax import Clip, Corpus, UserError
from consign_jax.config import FoldConfig
from consign_jax.corpora.folds import held_out_groups, with_fold
from consign_jax.corpora.problems import Place


def corpus_of(signers, splits=None):
    splits = splits or ["train"] * len(signers)
    clips = (
        Clip(str(n), glosses=(f"G{n % 4}",), signer=signer, split=split, place=Place(n))
        for n, (signer, split) in enumerate(zip(signers, splits, strict=True))
    )
    return Corpus(Path("corpus"), tuple(clips))


@given(st.text("abcdef", max_size=30), st.sampled_from(["signer", "sentence", "clip"]), st.integers(2, 4))
def test_every_clip_is_tested_once_and_never_beside_its_own_group(more, by, count):
    corpus, tested = corpus_of("abcd" + more), []
    name = {"signer": "signer", "sentence": "glosses", "clip": "id"}[by]
    for number in range(1, count + 1):
        fold = with_fold(corpus, FoldConfig(by=by, count=count, number=number))
        train, test = ({getattr(clip, name) for clip in fold.split(split)} for split in ("train", "test"))
        assert train and test and not train & test
        tested += [clip.id for clip in fold.split("test")]
    assert sorted(tested) == sorted(clip.id for clip in corpus.clips)


def test_each_signer_is_a_fold_and_a_split_can_be_kept_out():
    corpus = corpus_of(["s10", "s2", "s3"], ["train", "dev", "test"])
    assert held_out_groups(corpus, FoldConfig(by="signer")) == [["s2"], ["s3"], ["s10"]]
    fold = with_fold(corpus, FoldConfig(by="signer", splits=("train", "dev")))
    assert [(clip.signer, clip.split) for clip in fold.clips] == [("s10", "train"), ("s2", "test")]


@pytest.mark.parametrize(
    ("signers", "count", "message"),
    [(["a", "b", ""], None, "1 of 3 clips .* name no signer"), ("aa", None, "has 1"), ("abc", 4, "4 folds by signer")],
)
def test_folds_that_cannot_be_made_are_refused(signers, count, message):
    with pytest.raises(UserError, match=message):
        held_out_groups(corpus_of(signers), FoldConfig(by="signer", count=count))


def test_the_command_pools_its_folds_resumes_and_is_compared(small_corpus, tmp_path, consign, logged):
    folder = tmp_path / "seeds" / "0"
    command = ["crossvalidate", "--config", TINY_CONFIG, f"--config.data.root={small_corpus}", "--workdir", folder]
    command += ["--config.stages.pretrain.epochs=0", "--config.decoding.beam_widths=0", "--folds", 2]
    printed = consign(*command).out
    results = json.loads((folder / "results.json").read_text())
    rows = list(map(json.loads, (folder / "hypotheses/test.jsonl").read_text().splitlines()))
    assert sorted(row["id"] for row in rows) == sorted(clip.id for clip in consign_jax.open_corpus(small_corpus).clips)
    assert results["pooled"] == consign_jax.score([row["reference"] for row in rows], [row["gloss"] for row in rows])
    assert results["mean"]["wer"] == mean(fold["wer"] for fold in results["folds"])
    assert json.loads((folder / "fold2/results.json").read_text())["overlap"]["test"]["signer"] == 0

    (folder / "fold2/results.json").unlink()
    assert consign(*command).out == printed
    assert sum("parameters" in message for message in logged) == 2, "no fold trains twice"
    compared = consign("compare", folder, folder.parent, "--format", "csv").out.splitlines()[1:]
    assert [line.split(",")[2] for line in compared] == [f"{results['pooled']['wer']:.2f}"] * 2
    assert "different experiment" in consign(*command, "--by", "clip", status=2).err
    assert "holds another run" in consign(*command, "--workdir", folder / "fold1", status=2).err
