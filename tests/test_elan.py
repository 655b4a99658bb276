"""ELAN documents as linguists make them."""

import json

import pytest
from helpers import write_counting_video
from pympi import Elan

from consign_jax import UserError
from consign_jax.config import DataConfig
from consign_jax.corpora.segments import read_segments
from consign_jax.corpora.source import open_corpus

SIGNS = [(0, 800, "TODAY"), (800, 1600, "NORTH"), (1600, 2400, "RAIN")]
TEXT = [(0, 2400, "Rain in the north.")]


def write(file, tiers, videos=("talk.avi",), origin=None, change=lambda document: None):
    """A tier's name may end in `=PARTICIPANT`."""
    document = Elan.Eaf()
    file.parent.mkdir(parents=True, exist_ok=True)
    document.add_linked_file("file:///D:/sound.wav", mimetype="audio/x-wav")
    for name in videos:
        document.add_linked_file(f"file:///D:/corpus/{name}", mimetype="video/*", time_origin=origin)
        (file.parent / name).touch()
    for key, rows in tiers.items():
        name, _, participant = key.partition("=")
        document.add_tier(name, part=participant or None)
        for row in rows:
            document.add_annotation(name, *row)
    change(document)
    document.to_file(str(file))
    return file


def read(source, **settings):
    corpus = open_corpus(source, DataConfig(**settings)).needing_glosses()
    corpus.raise_problems()
    return corpus.clips


@pytest.mark.parametrize(
    "tiers",
    [
        {
            "RH-IDgloss": SIGNS[::2],
            "LH-IDgloss": [SIGNS[1], (1650, 2350, "RAIN")],
            "FreeTransl": TEXT,
            "LitTransl": SIGNS,
        },
        {"GlossR S1": [], "GlossL S1": SIGNS, "TranslationFree S1": TEXT},
        {"Glosa_DH S1": SIGNS, "Glosa_NonDH S1": [(0, 2400, "TODAY")], "Översättning S1": TEXT},
        {"Lexem_Gebärde_r_A": SIGNS[:2], "Lexem_Gebärde_l_A": SIGNS[1:], "Deutsche_Übersetzung_A": TEXT},
        {"Glosa": SIGNS, "Traducción": TEXT, "Contexto": [(0, 2400, "estudio")]},
        {"ПР-глосс": SIGNS[:1], "ЛР-глосс": SIGNS[1:], "Перевод": TEXT},
        {"gloss": SIGNS, "gloss comments": TEXT, "sign quality": SIGNS[:1], "text": TEXT},
        {"RH gloss": SIGNS[:1], "LH gloss": SIGNS[1:2], "2H-gloss": SIGNS[2:], "text": TEXT},
        {"gloss": SIGNS, "gloss RH": [(0, 800, "FLAT")], "gloss LH": [(0, 800, "FIST")], "text": TEXT},
        {"Glosses": [(0, 2400, "TODAY NORTH RAIN")], "Free translation": TEXT},
        {"gloss": SIGNS, "translation": [*TEXT, (3000, 4000, "Not glossed yet.")]},
    ],
    ids=lambda tiers: ", ".join(tiers),
)
def test_tiers_as_corpora_name_and_fill_them(tmp_path, tiers):
    [clip] = read(write(tmp_path / "a.eaf", tiers))
    assert (clip.glosses, clip.text, clip.span) == (("TODAY", "NORTH", "RAIN"), TEXT[0][2], (0, 2.4))


def test_a_sign_that_each_hand_makes_in_turn_counts_twice(tmp_path):
    [clip] = read(write(tmp_path / "a.eaf", {"gloss right": [(0, 820, "GO")], "gloss left": [(800, 1600, "GO")]}))
    assert clip.glosses == ("GO", "GO")


def test_a_named_tier_is_taken_alone_and_the_other_hand_is_mentioned(tmp_path, logged):
    file = write(tmp_path / "a.eaf", {"RH-IDgloss": SIGNS[:2], "LH-IDgloss": SIGNS[2:]})
    assert read(file, gloss_tier="RH-IDgloss")[0].glosses == ("TODAY", "NORTH")
    assert "leaves out 1 signs of the other hand, on LH-IDgloss" in logged[-1]
    assert len(read(file, gloss_tier="RH-IDgloss,LH-IDgloss")[0].glosses) == 3


def test_a_space_in_one_signs_label_does_not_split_it(tmp_path):
    file = write(tmp_path / "a.eaf", {"gloss": [*SIGNS, (2400, 3000, "FS:NEW YORK")]})
    assert read(file)[0].glosses[3:] == ("FS:NEW_YORK",) and len(read(file, gloss_separator="space")[0].glosses) == 5


def test_times_follow_the_medias_offset(tmp_path):
    file = write(tmp_path / "a.eaf", {"SIGN": SIGNS, "SENTENCE": [(0, 2400, ""), (3000, 4000, "")]}, origin=3000)
    assert read(file)[0].span == (3, 5.4) and read_segments(file) == [(3, 5.4), (6, 7)]
    assert len(read_segments(file, DataConfig(text_tier="SIGN"))) == 3


def test_unaligned_and_referring_annotations_share_their_parents_time(tmp_path):
    def unaligned(document):
        document.timeslots |= {"ts101": 1000, "ts102": None, "ts103": None, "ts104": 4000}
        document.add_tier("sign")
        document.tiers["sign"][0].update({f"a10{n}": (f"ts10{n}", f"ts10{n + 1}", "", None) for n in (1, 2, 3)})
        document.add_tier("gloss", parent="sign")
        labels = {"a203": ("a103", "D", "a204"), "a201": ("a101", "A", None), "a202": ("a102", "B", None)}
        document.tiers["gloss"][1].update(
            {key: (*x, None) for key, x in (labels | {"a204": ("a103", "C", None)}).items()}
        )

    file = write(tmp_path / "a.eaf", {}, change=unaligned)
    assert read(file)[0].glosses == tuple("ABCD")
    assert read_segments(file, DataConfig(text_tier="gloss")) == [(1, 2), (2, 3), (3, 3.5), (3.5, 4)]


@pytest.mark.parametrize(
    ("names", "videos", "media"),
    [
        (("GlossR S1=P01", "GlossR S2=P02"), ("both_P01_P02.avi", "talk_P02.avi", "talk_P01.avi"), ()),
        (("gloss A", "gloss B"), ("x.avi", "talk-b.avi", "talk-a.avi"), ()),
        (("gloss Anna=Anna", "gloss Ben=Ben"), ("wide.avi", "cam2.avi", "cam1.avi"), ("anna=cam1*", "Ben=2")),
    ],
)
def test_each_participant_gets_their_own_video(tmp_path, names, videos, media):
    file = write(tmp_path / "a.eaf", dict(zip(names, (SIGNS[:1], SIGNS[1:]), strict=True)), videos)
    clips = read(file, media=media)
    assert [(len(clip.glosses), clip.video.name) for clip in clips] == [(1, videos[2]), (2, videos[1])]
    [named] = read(file, media=media, gloss_tier=names[1].partition("=")[0])
    assert named.video.name == videos[1]


@pytest.mark.parametrize(
    ("tiers", "videos", "message"),
    [
        ({"gloss 1=Anna": SIGNS, "gloss 2=Ben": SIGNS}, ("cam_x.avi", "cam_y.avi"), "Give data.media Anna=FILE"),
        ({"gloss S1": SIGNS, "gloss S2": SIGNS}, ("talk.avi",), "has several participants"),
        ({"gloss English": SIGNS, "gloss Dutch": SIGNS}, ("talk.avi",), "several gloss tiers.*data.gloss_tier"),
        ({"gloss": [], "gloss comments": SIGNS, "sign": SIGNS}, ("talk.avi",), "has no annotations on a gloss"),
        ({"Kielioppi": SIGNS}, ("talk.avi",), "no gloss or text tier among default, Kielioppi"),
    ],
)
def test_what_is_ambiguous_is_asked(tmp_path, tiers, videos, message):
    with pytest.raises(UserError, match=message):
        read(write(tmp_path / "a.eaf", tiers, videos))


def test_check_reads_subfolders_and_says_what_it_took_and_where(tmp_path, consign):
    for name, frames in (("a.eaf", 60), ("rain/a.eaf", 61), ("Test/take 2/a.eaf", 20)):
        write(tmp_path / name, {"Glosa": [(400, 800, "A"), *SIGNS[1:]]})
        write_counting_video((tmp_path / name).with_name("talk.avi"), frames)
    report = json.loads(consign("check", tmp_path, "--json", "--manifest", tmp_path / "out/m.csv", status=2).out)
    assert report["clips"] == {"train": 2, "dev": 0, "test": 1}
    assert report["choices"][1] == "rain/a.eaf: glosses from 'Glosa', text from no tier, on talk.avi"
    assert report["problems"][0]["message"].startswith("Test/take 2/a.eaf at 00:00:00.400: ")
    assert "rain/a.eaf@0.400,../rain/talk.avi,0.400,2.400,A NORTH RAIN,,,train" in (tmp_path / "out/m.csv").read_text()
