import dataclasses
import json
import unicodedata

import pytest
from helpers import mangled
from hypothesis import given
from hypothesis import strategies as st

from consign_jax import UserError
from consign_jax.config import DataConfig
from consign_jax.corpora.source import open_corpus
from consign_jax.files import text as text_files
from consign_jax.files.video import Span

CLEAN = """id,video,gloss,text,signer,split,start,end
001,v/a.mp4,ÄRGER 你好,Hello there,007,train,1.5,62
002,v/b.mp4,NA,None,010,dev,,
"""


def read(folder, text, name="manifest.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    corpus = open_corpus(folder / name)
    corpus.raise_problems()
    return [dataclasses.replace(clip, place=None) for clip in corpus.clips]


def test_a_clean_manifest(tmp_path):
    first, second = read(tmp_path, CLEAN)
    assert (first.id, first.signer, first.video) == ("001", "007", tmp_path / "v" / "a.mp4")
    assert (first.glosses, first.text, first.span) == (("ÄRGER", "你好"), "Hello there", Span(1.5, 62))
    assert (second.glosses, second.text, second.split, second.span) == (("NA",), "None", "dev", Span())
    assert open_corpus(tmp_path).source == tmp_path / "manifest.csv"


HEADER, *ROWS = [line.split(",") for line in CLEAN.splitlines()]
SAVED_AS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace("1.5", "1,5"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "a BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "other letter case": CLEAN.replace("id,video,gloss", "ID,Video,GLOSS")
    .replace("train", "Train")
    .replace("dev", "VAL"),
    "empty rows": CLEAN.replace("\n", "\n,,,,,,,\n\n"),
    "a title": "Video\nOur corpus, 2nd edition,,\n\n" + CLEAN,
    "an Excel separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "a repeated header": CLEAN.replace("\n002", "\n" + ",".join(HEADER) + "\n002"),
    "spaces around cells": CLEAN.replace(",", " , ").replace("ÄRGER 你好", "ÄRGER \u00a0你好"),
    "every cell quoted": "\n".join(", ".join(f'"{cell}"' for cell in row) for row in [HEADER, *ROWS]),
    "every cell quoted, with tabs": "\n".join("\t".join(f'"{cell}"' for cell in row) for row in [HEADER, *ROWS]),
    "Windows paths": CLEAN.replace("v/", "v\\"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "clock times": CLEAN.replace("1.5,62", "0:01.5,00:01:02"),
    "other columns": CLEAN.replace("id,", "note,note,id,").replace("\n00", "\nx,y,00"),
    "other names": CLEAN.replace(
        "video,gloss,text,signer,split,start,end", "VideoPath,Glosses,Sentence,Signer ID,x,t_begin,stop (s)"
    ),
    "milliseconds": CLEAN.replace("start,end", "start_ms,end_ms").replace("1.5,62", "1500,62000"),
    "lists": CLEAN.replace("ÄRGER 你好", "\"['ÄRGER', '你好']\"").replace(",NA,", ",['NA'],"),
    "NumPy's lists": CLEAN.replace("ÄRGER 你好", "['\\xc4RGER' '你好']").replace(",NA,", ",['NA'],"),
    "slashes": CLEAN.replace("ÄRGER 你好", "ÄRGER/你好/").replace(",NA,", ",NA/,"),
    "short rows": CLEAN.replace("dev,,", "dev"),
    "JSON Lines": "\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in ROWS).replace('"1.5"', "1.5"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_manifest_as_people_save_it_gives_the_clean_result(tmp_path, form):
    assert read(tmp_path, SAVED_AS[form]) == read(tmp_path, CLEAN)


def test_quotes_in_an_unquoted_tab_file_are_text(tmp_path):
    clips = read(tmp_path, 'video\ttext\na.mp4\t"Yes," she said\nb.mp4\t"Then\nc.mp4\tno"\n')
    assert [clip.text for clip in clips] == ['"Yes," she said', '"Then', 'no"']


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("你好", "").encode("cp1252"), "row 2: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("text", "Gloss"), "row 1: there are 2 'gloss' columns"),
        (CLEAN.replace("002", "001"), "row 3: the id '001' is already used by row 2"),
        (CLEAN.replace("dev", "holdout"), "row 3: the split is 'holdout'"),
        (CLEAN.replace("dev", ""), "row 3: the split is ''"),
        (CLEAN.replace("1.5,62", "5,2"), "row 2: the end .* is not after the start"),
        (CLEAN.replace("1.5", "soon"), "row 2: the start is 'soon'"),
        (CLEAN.replace("Hello there", "Hello, there"), "row 2: has 9 cells"),
        (CLEAN.replace("Hello", '"Hello'), "row 2: a quotation mark is not closed"),
        (CLEAN.replace("Hello", '"Hello').replace("None", 'None"'), "row 2: a quotation mark runs on"),
        (CLEAN.replace("v/b.mp4", ""), "row 3: names neither"),
        (CLEAN.replace("video", "file"), "no header with a 'video' or a 'keypoints'"),
        (CLEAN.replace("start", "first_start_frame"), "'first_start_frame' looks like 'start'.*data.columns start="),
        (CLEAN.replace("end", "duration"), "'duration' looks like 'end'"),
        (CLEAN.replace("split", "splt").replace("dev", "2"), "'splt' looks like 'split'"),
        (CLEAN.replace("ÄRGER 你好", "HE/SHE"), "1 of 2 gloss cells hold '/'"),
        ("video,gloss\n", "lists no clips"),
        ('{"video": "a.mp4"}\n{"video": ', "row 2: cannot be read as JSON"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause_and_row(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_a_manifest_past_a_limit_is_refused(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(text_files, limit, 2)
    with pytest.raises(UserError, match="the limit for a text file"):
        read(tmp_path, CLEAN)


@given(st.sampled_from([text.encode() for text in SAVED_AS.values()]).flatmap(mangled))
def test_mangled_manifests_give_clips_or_a_user_error(tmp_path_factory, data):
    try:
        clips = read(tmp_path_factory.getbasetemp(), data)
    except UserError as error:
        assert "manifest.csv" in str(error)
    else:
        assert clips and all(clip.video or clip.keypoints for clip in clips)


def test_a_missing_dev_split_is_held_out_by_seed_whatever_the_row_order(tmp_path, logged):
    def held_out(order, seed):
        (tmp_path / "manifest.csv").write_text("video\n" + "".join(f"{n}.mp4\n" for n in order))
        return {clip.id for clip in open_corpus(tmp_path).with_dev_split(0.1, seed).split("dev")}

    assert len(held_out(range(50), 0)) == 5
    assert held_out(range(50), 0) == held_out(reversed(range(50)), 0) != held_out(range(50), 1)
    assert "holding out 5 of 50" in logged[0]


def test_a_split_carries_only_its_own_problems(tmp_path):
    (tmp_path / "manifest.csv").write_text("video,gloss,split\na.mp4,,train\nb.mp4,B,test\n")
    corpus = open_corpus(tmp_path).needing_glosses()
    assert (len(corpus.only("train").problems), len(corpus.only("test").problems)) == (1, 0)


def test_any_column_can_be_named_or_left_out_and_a_look_alike_is_mentioned(tmp_path, logged):
    (tmp_path / "m.csv").write_text("Take\tSTART\tEND\tsinger\tWhatWasSaid\nOne\t5\t9\t3\tHi.\n")
    (tmp_path / "one.MP4").touch()
    [clip] = open_corpus(tmp_path / "m.csv", DataConfig(columns=("video=take", "text=WhatWasSaid", "start="))).clips
    assert (clip.video.name, clip.text, clip.span, clip.signer) == ("one.MP4", "Hi.", (0, 9), "")
    assert "not used: the column 'singer'. To read it as 'signer', give data.columns signer=singer" in logged[-1]


def test_a_mark_in_a_few_glosses_is_a_part_of_them_and_the_separator_can_be_given(tmp_path):
    (tmp_path / "m.csv").write_text("video,gloss\na,HE/SHE GO\nb,I GO\n")
    assert open_corpus(tmp_path / "m.csv").clips[0].glosses == ("HE/SHE", "GO")
    assert open_corpus(tmp_path / "m.csv", DataConfig(gloss_separator="/")).clips[0].glosses == ("HE", "SHE_GO")


def test_a_file_is_found_however_its_accents_are_encoded(tmp_path):
    file = tmp_path / unicodedata.normalize("NFD", "Köln/süd.mp4")
    file.parent.mkdir()
    file.touch()
    assert read(tmp_path, "video\nKöln/süd.mp4\n")[0].video == file


def test_one_cause_gives_one_message_whose_remedy_this_verb_has(tmp_path, consign):
    (tmp_path / "m.csv").write_text("video,gloss\n" + "".join(f"my clips/take {n}.mp4,A\n" for n in range(60)))
    [problem] = json.loads(consign("check", tmp_path / "m.csv", "--json", status=2).out)["problems"]
    assert "does not exist (60 times in all" in problem["message"] and problem["rows"] == list(range(2, 62))
    (tmp_path / "m.csv").write_text("take,gloss\na,A\n")
    assert "give --column video=NAME" in consign("check", tmp_path / "m.csv", status=2).err
    refused = consign("prepare", "--config", "small", f"--config.data.root={tmp_path / 'm.csv'}", status=2)
    assert "give --config.data.columns video=NAME" in refused.err


def test_what_check_understood_is_the_same_corpus_and_no_formula(tmp_path, consign):
    before = read(tmp_path, CLEAN.replace("Hello there", "=1+1").replace("NA", "-NA"))
    arguments = ["check", tmp_path / "manifest.csv", "--manifest", tmp_path / "out/m.csv"]
    consign(*arguments, status=2)
    text = (tmp_path / "out/m.csv").read_text()
    assert (
        text.startswith("id,video,start,end,gloss,text,signer,split\n001,../v/a.mp4,1.500,62.000,")
        and ",'=1+1," in text
    )
    assert [dataclasses.replace(clip, video=clip.video.resolve()) for clip in read(tmp_path / "out", text)] == before
    assert "exists" in consign(*arguments, status=2).err
