"""Scores a stored model on a corpus."""

from pathlib import Path
from typing import Any

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import SPLIT_NAMES, SPLITS, Corpus
from consign_jax.corpora.source import open_corpus
from consign_jax.errors import UserError
from consign_jax.evaluation.scoring import Scorer
from consign_jax.inference.recognizer import load


def evaluate(
    model: str | Path,
    source: str | Path,
    split: str | None = None,
    protocol: str | None = None,
    data: DataConfig | None = None,
) -> dict[str, Any]:
    """Scores a stored model on one split of a corpus.

    The default split is test, or the only split if the corpus has just one. The default protocol is the official one
    for a known corpus, and otherwise the model's.
    """
    data = data or DataConfig()
    recognizer = load(model)
    card, corpus = recognizer.card, open_corpus(source, data)
    split = _choose_split(corpus, split)
    corpus = corpus.only(split)
    scores_text = card.architecture.translator and (corpus.has("text") or not card.glosses)
    prepared = recognizer.prepare(corpus.needing_text() if scores_text else corpus.needing_glosses(), data)
    scorer = Scorer(recognizer.network, prepared, protocol or corpus.protocol or card.protocol)
    return {**scorer.report(), "split": split}


def _choose_split(corpus: Corpus, asked: str | None) -> str:
    present = [split for split in SPLITS if corpus.split(split)]
    name = asked or (present[0] if len(present) == 1 else "test")
    if SPLIT_NAMES.get(name.lower()) not in present:
        corpus.raise_problems()
        raise UserError(f"{corpus.source} has no {name} split. Give --split with one of: {', '.join(present)}.")
    return SPLIT_NAMES[name.lower()]
