"""Translators, from a manifest to text."""

import csv
import json
from xml.etree import ElementTree

import cv2
import numpy as np
import pytest
from helpers import assert_trees_close, configure

import consign_jax
from consign_jax import UserError
from consign_jax.config import DataConfig
from consign_jax.corpora.source import open_corpus
from consign_jax.corpora.synthetic.corpus import Sentence, write_corpus
from consign_jax.evaluation.scoring import Scorer
from consign_jax.files.video import Span, timed_frames
from consign_jax.storage.checkpoints import load_variables

TEXTS = {"SUN RAIN": "Sun, then <b>rain</b>!", "RAIN SUN": "Rain & then $sun$.", "COLD": "It's cold, isn't it?"}
FRAMES = {
    "model.translator": "spatio_temporal", "model.encoder.resnet_width": 0.125, "model.encoder.resnet_layers": 1,
    "weights.resnet": None, "model.encoder.input": "flow", "data.fps": 8, "decoding.text_beam_widths": "1,2",
    "model.width": 32, "model.dropout": 0, "batch.row_frames": 32, "augment.crop_area": "1,1",
    "stages.translation.epochs": 100, "stages.translation.validate_every": 50, "logging.report": "full",
}  # fmt: skip


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Dev and test repeat train. One clip has a single frame, and every third has no glosses."""
    sentences = [Sentence(g.split(), text, split) for split in ("train", "dev", "test") for g, text in TEXTS.items()]
    manifest = write_corpus(tmp_path_factory.mktemp("text") / "corpus", [*sentences, Sentence(["A"], "Oh", frames=1)])
    return rewritten(manifest, "manifest.csv", lambda row: row | {"gloss": row["gloss"].replace("COLD", "")})


def rewritten(manifest, name, edit):
    rows = list(map(edit, csv.DictReader(manifest.read_text().splitlines())))
    with manifest.with_name(name).open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return manifest.with_name(name)


@pytest.fixture(scope="module")
def trained(corpus, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("translator")
    return workdir, consign_jax.train(configure(corpus, FRAMES), workdir)


def test_a_translator_learns_text_with_its_case_and_punctuation_from_flow(trained, corpus, consign):
    workdir, results = trained
    assert results["stages"]["translation"]["bleu4"] == results["test"]["bleu4"] == pytest.approx(100)
    assert results["test"]["reference_words"] == 4 and results["test"]["cut"] == []
    assert results["dev"]["bleu4"] == max(row["bleu4"] for row in results["text_sweep"])
    videos = [corpus.parent / f"videos/synthetic_0000{index}.mp4" for index in (0, 1, 2, 9)]
    lines = map(json.loads, consign("transcribe", workdir, *videos, "--format", "json").out.splitlines())
    assert [line["text"] for line in lines] == [*TEXTS.values(), "Oh"]
    assert consign("transcribe", workdir, videos[1]).out == TEXTS["RAIN SUN"] + "\n"


def test_evaluate_and_score_repeat_the_scores_of_training(trained, corpus, consign):
    workdir, results = trained
    assert json.loads(consign("evaluate", workdir, corpus, "--json").out) == {**results["test"], "split": "test"}
    assert "BLEU-4" in consign("evaluate", workdir, corpus).out
    files = ["--ref", corpus, "--hyp", workdir / "hypotheses/test.jsonl"]
    assert json.loads(consign("score", *files, "--metric", "bleu", "--json").out)["chrf"] == results["test"]["chrf"]


def test_output_that_hits_the_limit_is_reported(trained, corpus, logged):
    from consign_jax.inference.recognizer import Recognizer
    from consign_jax.storage.model_folder import load_model
    from consign_jax.training.data import open_corpora

    stored, config = load_model(trained[0]), configure(corpus, FRAMES)
    card = stored.card.model_copy(update={"token_limit": 2, "text_decoding": type(stored.card.text_decoding)()})
    model = Recognizer(stored._replace(card=card))
    transcript = model.transcribe(corpus.parent / "videos/synthetic_00000.mp4")
    assert transcript.text == "Sun," and transcript.to_dict()["sentences"][0]["cut"]
    assert "cut at 2 tokens" in logged[-1]
    clips = model.prepare(open_corpora(config).main.only("test"), config.data)
    assert len(Scorer(model.network, clips, "plain").report()["cut"]) == 3


def test_attention_is_drawn_with_the_tokens_as_text(trained, corpus, consign, tmp_path):
    video = corpus.parent / "videos/synthetic_00001.mp4"
    attention = consign_jax.load(trained[0]).attention(video)
    assert "".join(attention.tokens).strip() == TEXTS["RAIN SUN"]
    [own], [cross] = attention.self_attention, attention.cross_attention
    assert len(own) == 4 and not np.triu(own, 1).any()
    np.testing.assert_allclose([*cross.sum(-1).ravel(), *np.sum(attention.maps, (1, 2))], 1, atol=1e-4)
    consign("attention", trained[0], video, "--out", tmp_path / "pictures")
    labels = {path.stem: set(ElementTree.parse(path).getroot().itertext()) for path in tmp_path.glob("pictures/*")}
    assert set(labels) == {"frames", "self_attention", "cross_attention"} and {"&", "$"} <= labels["cross_attention"]


def test_the_report_shows_attention_and_text_scores(trained):
    page = (trained[0] / "report.html").read_text()
    assert all(title in page for title in ("Within frames", "The decoder on the clip", "ROUGE-L"))


def test_a_long_recording_is_translated_between_pauses_or_in_given_segments(trained, corpus, consign, tmp_path):
    frames, rows = [], ["start;end"]
    for index in range(3):
        clip = [image for _, image in timed_frames(corpus.parent / f"videos/synthetic_0000{index}.mp4", Span(), 25)]
        # Each sentence starts on a frame that the model's rate keeps.
        frames += clip[:1] * 50
        rows.append(f"{len(frames) / 25};{(len(frames) + len(clip)) / 25}")
        frames += clip + clip[-1:] * (50 - len(clip) % 25)
    video, table = tmp_path / "talk.avi", tmp_path / "segments.csv"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"FFV1"), 25, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    table.write_text("\n".join(rows))

    given = json.loads(consign("transcribe", trained[0], video, "--segments", table, "--format", "json").out)
    assert [sentence["text"] for sentence in given["sentences"]] == list(TEXTS.values())
    found = consign_jax.load(trained[0]).transcribe(video).sentences
    spans = [(sentence["start"], sentence["end"]) for sentence in given["sentences"]]
    np.testing.assert_allclose([(sentence.start, sentence.end) for sentence in found], spans, atol=0.6)

    (tmp_path / "m.csv").write_text("video,text\ntalk.avi,Any.\n")
    model = consign_jax.load(trained[0])
    [row] = Scorer(model.network, model.prepare(open_corpus(tmp_path / "m.csv"), DataConfig()), "plain").rows
    assert row["text"] == " ".join(sentence.text for sentence in found)
    still = model.transcribe(video, segments=[(0.2, 1.5)]).sentences
    assert [sentence.text for sentence in still] == [""]


def test_empty_and_overlong_text_is_reported_by_row(corpus, tmp_path, consign):
    texts = {"synthetic_00001": " ", "synthetic_00007": "word " * 30}
    manifest = rewritten(corpus, "bad.csv", lambda row: row | {"text": texts.get(row["id"], row["text"])})
    with pytest.raises(
        UserError, match=r"row 3: the text is empty\n  row 9: the text has 30 tokens, and the limit is 20"
    ):
        consign_jax.train(configure(manifest, FRAMES, text__max_tokens=20), tmp_path)
    assert "row 3: the text is empty" in consign("check", manifest, "--translation", status=2).out
    assert "--translation" in consign("check", corpus, status=2).out
    consign("check", corpus, "--translation")


def test_other_text_is_another_experiment(trained, corpus):
    manifest = rewritten(corpus, "other.csv", lambda row: row | {"text": row["text"].replace("cold", "hot")})
    with pytest.raises(UserError, match=r"corpus\.text"):
        consign_jax.train(configure(manifest, FRAMES), trained[0])


def test_fine_tuning_without_glosses_keeps_the_known_tokens(trained, corpus, tmp_path):
    manifest = rewritten(corpus, "plain.csv", lambda row: row | {"gloss": "", "text": row["text"].replace("Oh", "Ah")})
    still = {
        "stages.translation.epochs": 1,
        "stages.translation.learning_rate": 1e-12,
        "weights.start_from": trained[0],
    }
    results = consign_jax.train(configure(manifest, FRAMES | still), tmp_path)
    assert "wer" not in results["test"] and results["test"]["bleu4"] == pytest.approx(100)
    model = consign_jax.load(tmp_path)
    assert " Ah" in model.card.tokens and model.transcribe(corpus.parent / "videos/synthetic_00000.mp4").glosses == ()


def test_a_decoder_on_a_frozen_consignformer_gives_text_and_leaves_the_glosses_alone(corpus, tmp_path):
    settings = {"model.translator": "consignformer", "text.tokens": "subwords", "decoding.text_beam_widths": 1}
    settings |= {"stages.pretrain.epochs": 0, "stages.translation.backbone_rate": 0, "model.width": 32}
    for stage, epochs in (("keypoints", 40), ("translation", 150)):
        settings |= {f"stages.{stage}.epochs": epochs, f"stages.{stage}.validate_every": epochs}
    results = consign_jax.train(configure(corpus, settings), tmp_path)
    assert list(results["stages"]) == ["keypoints", "translation"] and results["test"]["chrf"] > 90
    recogniser, final = (load_variables(tmp_path / name / "weights") for name in ("stages/keypoints/best", "model"))
    assert final["params"].pop("decoder")
    assert_trees_close(final, recogniser, 0)
    transcript = consign_jax.load(tmp_path).transcribe(corpus.parent / "keypoints/synthetic_00000.npy")
    assert transcript.text == TEXTS["SUN RAIN"] and [timed.gloss for timed in transcript.glosses] == ["SUN", "RAIN"]
    with pytest.raises(UserError, match="no earlier stage trains the encoder"):
        consign_jax.train(configure(corpus, settings, model__glosses=False), tmp_path / "other")
