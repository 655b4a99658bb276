"""report.html, in Chromium."""

import shutil

import pytest
from helpers import chromium, configure

import consign_jax
from consign_jax.evaluation.report.errors import analyse
from consign_jax.evaluation.report.page import _shown_ids

HOSTILE = "<img/src=x/onerror=document.title=1>"


def test_the_report_stands_alone_and_labels_stay_text(small_corpus, tmp_path):
    corpus = shutil.copytree(small_corpus.parent, tmp_path / "corpus")
    header, *rows = (corpus / "manifest.csv").read_text().splitlines()
    column = header.split(",").index("gloss")
    marked = [",".join(f"{HOSTILE} " * (i == column) + x for i, x in enumerate(row.split(","))) for row in rows]
    (corpus / "manifest.csv").write_text("\n".join([header, *marked]))
    results = consign_jax.train(configure(corpus, logging__report="full"), tmp_path / "run")
    report = tmp_path / "run/report.html"
    assert str(tmp_path) not in report.read_text()

    with chromium() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(report.as_uri())
        text, widths = page.inner_text("body"), page.evaluate("[...document.images].map(x => x.naturalWidth)")
        assert page.title() == "tiny_config: consign report"
    assert [url for url in requests if not url.startswith("data:")] == [report.as_uri()]
    assert len(widths) >= 9 and all(widths)
    assert all(part in text for part in (HOSTILE, f"{results['test']['wer']:.2f}", "By signer", "The worst clips"))


@pytest.mark.parametrize("folder", ["/home/me/data/", "~/data/", "C:\\Users\\me\\data\\", "\\\\server\\me\\"])
def test_an_id_that_is_a_path_shows_only_what_tells_it_apart(folder):
    ids = [folder[-1].join([folder + day, "clip.mp4"]) for day in ("day1", "day2")]
    assert list(_shown_ids([*ids, "a/b"]).values()) == ["day1/clip.mp4", "day2/clip.mp4", "a/b"]


def test_mistakes_are_counted_and_the_worst_clip_comes_first():
    pairs = [("A B", "A B"), ("A B C", "A X C"), ("B", "X"), ("A C", "A")]
    rows = [{"id": str(i), "reference": truth, "gloss": found} for i, (truth, found) in enumerate(pairs)]
    analysis = analyse(rows, "plain")
    assert analysis["confusions"] == [(("B", "X"), 2), (("C", ""), 1)]
    assert [row["id"] for row, _ in analysis["worst"]["glosses"]] == ["2", "3", "1"]
    assert [round(scores["wer"]) for scores in analysis["by_length"].values()] == [100, 25, 33]
