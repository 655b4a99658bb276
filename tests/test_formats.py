"""Subtitles and ELAN documents, written and read back."""

import html
import re
import shutil
from xml.etree import ElementTree

import pytest
from pympi import Elan

from consign_jax import UserError
from consign_jax.config import DataConfig
from consign_jax.corpora.segments import read_segments
from consign_jax.corpora.source import open_corpus
from consign_jax.inference.formats import render
from consign_jax.inference.transcript import TimedGloss, TimedSentence, Transcript

LABELS = ["<b>A</b>", "{\\an8}B", "C-->D", "&amp;", "a\\Nb", "你好", "\x01"]
GLOSSES = tuple(TimedGloss(label, 3600 + i / 2, 3600.5 + i / 2, 0.5) for i, label in enumerate(LABELS))
SHOWN = [*LABELS[:-1], "\ufffd"]


@pytest.mark.parametrize("kind", ["srt", "vtt"])
def test_labels_stay_text_in_subtitles(kind):
    cues = [
        cue.splitlines()
        for cue in render(Transcript("a.mp4", GLOSSES), kind).removeprefix("WEBVTT").strip().split("\n\n")
    ]
    assert cues[1][:2] == ["2", "01:00:00,500 --> 01:00:01,000".replace(",", "," if kind == "srt" else ".")]
    texts = [text for _, _, text in cues]
    assert not any(re.search(r"</?b>|\{\\|-->|\\N", text) for text in texts)
    assert [html.unescape(text).replace("\u2060", "") for text in texts] == SHOWN


def test_an_elan_document_holds_the_labels_and_finds_its_video_without_naming_this_machine(tmp_path):
    transcript = Transcript(str(tmp_path / "clips/a b.mp4"), GLOSSES, (TimedSentence("Hi <you>", 3600, 3604),))
    text = render(transcript, "eaf", tmp_path / "out")
    root = ElementTree.fromstring(text)
    tiers = {tier.get("TIER_ID"): [x.text for x in tier.iter("ANNOTATION_VALUE")] for tier in root.iter("TIER")}
    assert tiers == {"gloss": SHOWN, "confidence": ["0.50"] * 7, "text": ["Hi <you>"]}
    assert root.find("HEADER/MEDIA_DESCRIPTOR").get("RELATIVE_MEDIA_URL") == "../clips/a b.mp4"
    assert str(tmp_path) not in text


def test_corrected_tiers_are_a_corpus(keypoint_run, small_corpus, consign, tmp_path):
    video = shutil.copy(small_corpus.parent / "videos/synthetic_00000.mp4", tmp_path)
    keypoints, file = small_corpus.parent / "keypoints", tmp_path / "dev/clip.eaf"
    consign("transcribe", keypoint_run, video, "--keypoints", keypoints, "--format", "eaf", "--out", file)
    document = Elan.Eaf(str(file))
    first, *rest = document.get_annotation_data_for_tier("gloss")
    document.remove_annotation("gloss", first[0] + 1)
    document.add_annotation("gloss", *first[:2], "CORRECTED")
    document.to_file(str(file))
    [clip] = open_corpus(tmp_path).clips
    assert clip.glosses == ("CORRECTED", *(value for *_, value in rest)) and rest
    assert (clip.split, clip.span, clip.video.samefile(video)) == ("dev", (first[0] / 1000, rest[-1][1] / 1000), True)
    assert '"dev": 1' in consign("check", tmp_path, "--json").out


def test_glosses_join_their_sentence_or_else_run_to_a_pause(tmp_path):
    document, file = Elan.Eaf(), tmp_path / "a.eaf"
    document.add_linked_file("file:///elsewhere/a%20b.mp4", mimetype="video/mp4")
    (tmp_path / "a b.mp4").touch()
    glosses = [
        (900, 1500, "A"),
        (1500, 1900, "B"),
        (2100, 2200, " "),
        (3000, 3400, "C"),
        (3500, 3900, "D"),
        (6000, 6400, "E"),
    ]
    for tier, rows in {"RH-IDGloss": glosses, "Free Translation": [(1000, 2000, "Ab.")]}.items():
        document.add_tier(tier, part="07")
        for row in reversed(rows):
            document.add_annotation(tier, *row)
    document.to_file(str(file))
    clips = open_corpus(file).clips
    found = [("".join(clip.glosses), clip.text, clip.span) for clip in clips]
    assert found == [("AB", "Ab.", (0.9, 2)), ("CD", "", (3, 3.9)), ("E", "", (6, 6.4))]
    assert (clips[0].video, clips[0].signer) == (tmp_path / "a b.mp4", "07") and read_segments(file) == [(1, 2)]

    document.add_tier("RH-IDGloss (second opinion)")
    document.rename_tier("RH-IDGloss", "RH-IDGloss (first opinion)")
    document.add_annotation("RH-IDGloss (second opinion)", 0, 100, "A")
    document.to_file(str(file))
    with pytest.raises(UserError, match=r"a\.eaf: has several gloss tiers"):
        open_corpus(file).raise_problems()
    assert len(open_corpus(file, DataConfig(gloss_tier="*first*")).clips) == 3
    file.write_text("<ANNOTATION_DOCUMENT")
    with pytest.raises(UserError, match="cannot be read as an ELAN document"):
        open_corpus(file).raise_problems()


def test_a_real_elan_document_gives_its_sentences(shared_data):
    assert len(read_segments(shared_data / "formats/eaf/sample_2.8.eaf")) > 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.srt", "\ufeff1\r\n00:00:01,500 --> 00:00:02,000\r\nx\r\n\r\n2\r\n00:01:00,000 --> 00:01:02,000\r\ny\r\n"),
        ("a.VTT", "WEBVTT\n\n00:01.500 --> 00:02.000\nx\n\n01:00.000 --> 01:02.000\ny\n"),
        ("a.csv", "My clips\nStart;End\n1,5;2\n\n1:00;1:02\n"),
    ],
)
def test_segments_are_read_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    assert read_segments(tmp_path / name) == [(1.5, 2), (60, 62)]
