import json
import re
import shutil
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
from helpers import mangled, need
from hypothesis import given
from hypothesis import strategies as st

from consign_jax import UserError
from consign_jax.corpora.pairing import pairings
from consign_jax.corpora.transcripts import TranscriptFile
from consign_jax.evaluation.score_files import score_files
from consign_jax.metrics.translation import translation_scores
from consign_jax.metrics.wer import PROTOCOLS, word_error_rate
from consign_jax.text import cleanup
from consign_jax.types import ProtocolName


def counts(score):
    return tuple(score[key] for key in ("reference_words", "substitutions", "deletions", "insertions"))


def edits(reference, hypothesis, protocol):
    return counts(word_error_rate([reference], [hypothesis], protocol))[1:]


def sclite_report(text):
    """Substitutions, deletions and insertions by clip."""
    found = re.findall(r"File: (\S+)\n.*\nScores: \(#C #S #D #I\) \d+ (\d+) (\d+) (\d+)", text)
    return {name: tuple(map(int, numbers)) for name, *numbers in found}


@pytest.mark.parametrize(
    ("file", "protocol", "expected"),
    [
        ("cleaned", "sclite", (5540, 543, 544, 191)),
        ("cleaned", "phoenix14", (5540, 543, 544, 191)),
        ("raw", "phoenix14", (5540, 543, 544, 191)),
        ("raw", "sclite", (5540, 864, 511, 262)),
    ],
)
def test_published_phoenix_scores_are_matched(shared_data, file, protocol, expected):
    reference = shared_data / "annotations/phoenix2014/phoenix2014-groundtruth-dev.stm"
    score = score_files(reference, shared_data / f"scoring/phoenix14-dev.{file}.ctm", protocol=protocol)
    assert (counts(score), score["protocol"]) == (expected, protocol)


def test_published_counts_are_matched_clip_by_clip(shared_data):
    reference = shared_data / "annotations/phoenix2014/phoenix2014-groundtruth-dev.stm"
    [paired] = pairings(
        *(TranscriptFile(x, "gloss") for x in (reference, shared_data / "scoring/phoenix14-dev.raw.ctm"))
    )
    ours = {
        line.id.lower(): edits(line.text.split(), found.split(), "phoenix14")
        for line, found in paired.hypotheses.items()
    }
    assert ours == sclite_report((shared_data / "scoring/phoenix14-dev.cleaned.pra").read_text())


@pytest.mark.parametrize(("split", "words"), [("dev", 3748), ("test", 4264)])
def test_the_2014t_protocol_keeps_the_published_word_counts(shared_data, split, words):
    file = shared_data / f"annotations/phoenix2014t/phoenix2014-T-groundtruth-{split}.stm"
    assert score_files(file, file, protocol="phoenix14t")["reference_words"] == words


@pytest.mark.parametrize(("name", "bleu", "chrf"), [("how2sign-test", 14.50, 34.61), ("csl-daily-dev", 25.27, 22.15)])
def test_published_translation_scores_are_matched(shared_data, name, bleu, chrf):
    score = score_files(*(shared_data / "scoring" / f"{name}.{side}.txt" for side in ("ref", "hyp")), "bleu")
    assert (round(score["bleu4"], 2), round(score["chrf"], 2)) == (bleu, chrf)


def test_counts_equal_sclites_on_random_pairs(tmp_path):
    sclite = shutil.which("sclite") or shutil.which("sclite", path="/usr/lib/sctk/bin")
    need(sclite, "sclite (Debian's sctk)")
    random, words = np.random.default_rng(0), ["A", "a", "B", "C", "loc-D", "Ä", "ä", "你"]
    lengths = [*random.integers(1, 14, (600, 2)), *random.integers(100, 400, (12, 2))]
    pairs = {f"c{i:04d}": [random.choice(words, n).tolist() for n in sizes] for i, sizes in enumerate(lengths)}
    (tmp_path / "r.stm").write_text("".join(f"{c} 1 s 0.0 1e9 {' '.join(r)}\n" for c, (r, _) in pairs.items()))
    lines = [f"{c} 1 {time}.0 0.5 {word}\n" for c, (_, h) in pairs.items() for time, word in enumerate(h)]
    (tmp_path / "h.ctm").write_text("".join(lines))
    command = [sclite, "-h", "h.ctm", "ctm", "-r", "r.stm", "stm", "-f", "0", "-o", "pra", "stdout"]
    expected = sclite_report(
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout.decode(errors="replace")
    )
    assert {name: edits(*pair, "sclite") for name, pair in pairs.items()} == expected
    total = counts(score_files(tmp_path / "r.stm", tmp_path / "h.ctm", protocol="sclite"))
    assert total[1:] == tuple(np.sum(list(expected.values()), axis=0))


def test_sclites_costs_differ_from_the_fewest_edits():
    assert edits("ABCDE", "DEXYZ", "sclite") == (0, 3, 3)
    assert sum(edits("ABCDE", "DEXYZ", "plain")) == 5
    assert (edits("ABC", "", "plain"), edits("ABC", "", "phoenix14")) == ((0, 3, 0), (1, 2, 0))
    assert set(PROTOCOLS) == set(ProtocolName.__args__)


@pytest.mark.parametrize(
    ("clean", "before", "after"),
    [
        (
            cleanup.phoenix14_hypothesis,
            "loc-NORDRAUM RAUM TRAUM S0NNE HABEN2 poss-MEIN",
            "NORD RAUM TRAUM SONNE HABEN MEIN",
        ),
        (
            cleanup.phoenix14_hypothesis,
            "__ON__ __PU__ ZEIGEN REGEN-PLUSPLUS REGEN",
            "__ON__ ZEIGEN-BILDSCHIRM REGEN REGEN",
        ),
        (cleanup.phoenix14_hypothesis, "WIE AUSSEHEN A B __EPENTHESIS__", "WIE AUSSEHEN A B"),
        (cleanup.phoenix14_hypothesis, "__EMOTION__", "[EMPTY]"),
        (
            cleanup.phoenix14t_hypothesis,
            "__ON__ cl-KOMMEN KOMMEN-PLUSPLUS poss-SEIN RAUM TRAUM",
            "KOMMEN poss-SEIN RAUM T",
        ),
        (cleanup.phoenix14t_hypothesis, "neg-HABEN neg-HABEN WIE AUSSEHEN", "neg-HABEN WIE AUSSEHEN"),
        (
            cleanup.phoenix14t_reference,
            "neg-HABEN neg-HABEN WIE AUSSEHEN IX IX IX",
            "neg-HABEN neg-HABEN WIE-AUSSEHEN IX",
        ),
        (cleanup.phoenix14t_reference, "NAME A B SONNE SCH M WIND A B", "NAME A+B SONNE SCH+M WIND A+B"),
        (cleanup.signjoey_2014t, "__OFF__ neg-HABEN neg-HABEN WIE AUSSEHEN", "neg-HABEN WIE-AUSSEHEN"),
        (cleanup.signjoey_2014, "__OFF__ poss-MEIN MEIN ZEIGEN", "__OFF__ MEIN ZEIGEN-BILDSCHIRM"),
    ],
)
def test_clean_up_rules(clean, before, after):
    assert clean(before.split()) == after.split()


def test_bleu_orders_agree_with_sacrebleu_and_rouge_with_its_formula():
    references, hypotheses = ["the cat sat on the mat .", "it rains"], ["the cat lay on a mat .", ""]
    score = translation_scores(references, hypotheses)
    for order in range(1, 5):
        expected = sacrebleu.BLEU(max_ngram_order=order).corpus_score(hypotheses, [references]).score
        assert score[f"bleu{order}"] == pytest.approx(expected)
    assert score["rouge_l"] == pytest.approx(100 * 5 / 7 / 2)
    precision, recall = 2 / 2, 2 / 4
    expected = 2.44 * precision * recall / (recall + 1.44 * precision)
    assert translation_scores(["a b c d"], ["a d"])["rouge_l"] == pytest.approx(100 * expected)
    assert "tok:13a" in score["signature"]


def test_chinese_is_scored_by_character_and_signjoey_splits_only_at_spaces():
    joined, spaced = (translation_scores([s.join("他今年四岁。")], [s.join("她今年四岁。")]) for s in ("", " "))
    assert joined == spaced and joined["bleu1"] == pytest.approx(100 * 5 / 6) and "tok:zh" in joined["signature"]
    assert translation_scores(["es regnet ."], ["es regnet."])["bleu1"] == pytest.approx(100)
    assert translation_scores(["es regnet ."], ["es regnet."], "signjoey")["bleu1"] < 50


REFERENCES = {
    "r.stm": ";; a comment\na 1 s 0.0 1.79769e+308 <O,F> A B C\nb 1 s 0 9 D E\nc 1 s 0 9 F\n",
    "r.csv": "Video;Gloss;Split;ID\nv/x.mp4;Z;train;x\nv/a.mp4;A B C;Test;a\nv/b.mp4;D E;test;b\nv/c.mp4;F;test;c\n",
    "r.txt": "a A B C\nb D E\nc F\n\n",
    "r.trn": "A B C (a)\nD E (b)\nF (c)\n",
    "r.table": "name|video|start|end|speaker|orth\na|a/1/*.png|-1|-1|s|A B C\nb|b/1/*.png|-1|-1|s|D E\nc|c|-1|-1|s|F\n",
    "r.jsonl": '{"id": "a", "gloss": "A B C"}\n{"id": "b", "gloss": ["D", "E"]}\n{"id": "c", "gloss": "F"}\n',
}
HYPOTHESES = {
    "h.ctm": "c 1 0.0 0.1 F 0.9\nc 1 0.1 0.1 G 0.8\na 1 10.0 1 C\na 1 2.0 1 X\n\na 1 1.0 1 A\n",
    "h.jsonl": '{"id": "c", "reference": "F", "gloss": "F G"}\n{"id": "a", "gloss": "A X C"}\n',
    "h.txt": "v/c.mp4\tF G\nv/b.mp4\t\nv/a.mp4\tA X C\n",
    "h.trimmed": "c.mp4\tF G\nb.mp4\na.mp4\tA X C\n\n",
    "h.signjoey": "dev/c|F G\ndev/a|A X C\n",
    "h.timed": "c 1 0.0 0.1 F\nc 1 0.1 0.1 G\na 1 0.0 1 A\na 1 2.0 1 X\na 1 3.0 1 C\n",
    "h.out": "".join(
        json.dumps({"file": f"/data/{name}.mp4", "glosses": [{"gloss": g, "start": 0} for g in glosses], "text": None})
        + "\n"
        for name, glosses in (("a", "AXC"), ("b", ""), ("c", "FG"))
    ),
}


def score_texts(folder, files, **options):
    for name, text in files.items():
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return score_files(*(folder / name for name in files), **options)


@pytest.mark.parametrize("hypothesis", HYPOTHESES)
@pytest.mark.parametrize("reference", REFERENCES)
def test_every_pair_of_formats_gives_the_same_score_and_a_missing_clip_is_deleted(tmp_path, reference, hypothesis):
    files = {reference: REFERENCES[reference], hypothesis: "\ufeff" + HYPOTHESES[hypothesis].replace("\n", "\r\n")}
    assert counts(score_texts(tmp_path, files)) == (6, 1, 2, 1)


def test_plain_lines_pair_by_order_and_keep_empty_ones(tmp_path):
    lines = "A X C\n\nF G"
    assert counts(score_texts(tmp_path, {"r.txt": "A B C\nD E\nF\n", "h.txt": lines})) == (6, 1, 2, 1)
    assert counts(score_texts(tmp_path, {"r.csv": REFERENCES["r.csv"], "h.txt": lines}, split="test")) == (6, 1, 2, 1)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r.txt": "A\nB\n", "h.txt": "A\n"}, "has 2 sentences, but .* has 1"),
        ({"r.stm": REFERENCES["r.stm"], "h.ctm": "z 1 0 1 A\n"}, "match no reference.*\n  row 1: z"),
        ({"r.txt": "A\n", "h.ctm": "a 1 0 1 A\n"}, "needs ids"),
        ({"r.stm": "a 1 s 0 9 A\na 1 s 9 12 B\n", "h.ctm": ""}, "row 2: the id 'a' is already used"),
        ({"r.stm": "a 1 s 0 9 A\n", "h.ctm": "a 1 0 1 A B\n"}, "row 1: a CTM line holds one word"),
        ({"r.stm": "a A B C\n", "h.ctm": ""}, "row 1: expected"),
        ({"r.csv": REFERENCES["r.csv"], "h.ctm": "x 1 0 1 A\na 1 0 1 A\n"}, "several splits"),
        ({"r.csv": "id,text\na,Hello\n", "h.txt": "A\n"}, "no 'gloss' column"),
        ({"r.stm": "a 1 s 0 9 A\n", "h.ctm": ""}, "no hypothesis for any clip.*--allow-empty"),
        ({"r.txt": "1 A B\n2 C D\n", "h.txt": "1 A X\n2 C D\n"}, "give --format kaldi,kaldi.*--format lines,lines"),
        ({"r.txt": "anna A B\nben C D\n", "h.txt": "anna A X\nben C D\n"}, "may be an id"),
        ({"r.txt": "Anna a b\nBen c d\n", "h.txt": "Ben c d\nAnna a b\n"}, "may be an id"),
        ({"r.txt": "", "h.txt": ""}, "holds no references"),
        ({"r.txt": "\n", "h.txt": "A\n"}, "no words"),
        ({"r.txt": "A " * 10_001, "h.txt": "A"}, "the limit is 10,000 words"),
    ],
)
def test_mismatched_files_are_an_error(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        score_texts(tmp_path, files)


@given(
    st.sampled_from(sorted(REFERENCES)),
    st.sampled_from(sorted(HYPOTHESES)),
    st.sampled_from(sorted(PROTOCOLS)),
    st.data(),
)
def test_mangled_files_give_a_score_or_a_user_error(tmp_path_factory, reference, hypothesis, protocol, data):
    texts = {reference: REFERENCES[reference], hypothesis: HYPOTHESES[hypothesis]}
    files = {name: data.draw(mangled(text.encode())) for name, text in texts.items()}
    try:
        score = score_texts(tmp_path_factory.getbasetemp(), files, protocol=protocol)
    except UserError as error:
        assert str(error)
    else:
        assert score["substitutions"] + score["deletions"] <= score["reference_words"]


@pytest.mark.parametrize("metric", ["wer", "bleu"])
def test_the_score_command_never_imports_jax(tmp_path, metric):
    Path(tmp_path / "a.txt").write_text("A B C D\n")
    arguments = ["score", "--ref", "a.txt", "--hyp", "a.txt", "--metric", metric, "--json"]
    code = f"import sys; from consign_jax.main import main; main({arguments}); assert 'jax' not in sys.modules"
    output = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, check=True)
    score = json.loads(output.stdout)
    assert score["protocol"] == "plain" and (score["wer"] == 0 if metric == "wer" else round(score["bleu4"]) == 100)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("u1 A B\nu2 C D\n", "u2 C X\nu1 A B\n", (4, 1, 0, 0)),
        ("A B (u1)\nC D (u2)\n", "C X (u2)\n(u1)\n", (4, 1, 2, 0)),
        ("u1 A B\nu2 C D\n", "u1\nu2\n", (4, 0, 4, 0)),
        ("A B\nC D\n", "clip_a A B\nclip_b C X\n", (4, 1, 0, 0)),
        ("".join(f"{n} 7 A B\n" for n in range(30)), "".join(f"{n} 7 A X\n" for n in range(30)), (90, 30, 0, 0)),
        ("I1 HOUSE2\nYOU1 I1\n", "I1 HOUSE1\nYOU1 I1\n\n\n", (4, 1, 0, 0)),
        ("TODAY RAIN\nNORTH SUN\n", "TODAY SUN\nNORTH SUN\n", (4, 1, 0, 0)),
        ("id,video,gloss\n1,x/2.mp4,A B\n2,x/1.mp4,C D\n", "/data/x/1.mp4\tC D\n/data/x/2.mp4\tA B\n", (4, 0, 0, 0)),
        ("video,gloss\nx/1.mp4,A B\ny/1.mp4,C D\n", "y\\1.mp4\tC D\nx\\1.mp4\tA B\n", (4, 0, 0, 0)),
    ],
)
def test_an_id_is_never_a_word_and_a_word_never_an_id(tmp_path, reference, hypothesis, expected):
    assert counts(score_texts(tmp_path, {"r.txt": reference, "h.txt": hypothesis})) == expected


def test_the_remedies_work_and_missing_clips_are_counted(tmp_path, consign):
    for name, text in {
        "r.txt": "1 A B\n2 C D\n",
        "h.txt": "1 A X\n2 C D\n",
        "h.ctm": "",
        "one.txt": "2\tC D\n",
    }.items():
        (tmp_path / name).write_text(text)

    def score(name, *options):
        return consign("score", "--ref", tmp_path / "r.txt", "--hyp", tmp_path / name, *options).out

    assert [json.loads(score("h.txt", "--format", x, "--json"))["reference_words"] for x in ("kaldi", "lines")] == [
        4,
        6,
    ]
    assert json.loads(score("h.ctm", "--format", "kaldi", "--allow-empty", "--json"))["missing_clips"] == 2
    assert "clips with no hypothesis: 1" in score("one.txt")


def test_accents_score_alike_however_they_are_encoded(tmp_path):
    text = "Für Köln früh Böen möglich .\n"
    escaped = json.dumps({"text": unicodedata.normalize("NFD", text)})
    for hypothesis in (unicodedata.normalize("NFD", text), escaped):
        assert score_texts(tmp_path, {"r.txt": text, "h.txt": hypothesis}, metric="bleu")["bleu4"] == pytest.approx(100)
