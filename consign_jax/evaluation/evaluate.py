"""Scores a stored model on a corpus."""

from pathlib import Path
from typing import Any

from consign_jax.corpora.corpus import SPLIT_NAMES, SPLITS, Corpus
from consign_jax.corpora.source import open_corpus
from consign_jax.errors import UserError
from consign_jax.evaluation.scoring import Scorer
from consign_jax.files.locations import cache_folder
from consign_jax.inference.recognizer import load
from consign_jax.pipeline.cache import prepare


def evaluate(model: str | Path, source: str | Path, split: str | None = None) -> dict[str, Any]:
    """With no `split`, scores test, or the only split that the corpus has."""
    recognizer = load(model)
    card, corpus = recognizer.card, open_corpus(source)
    split = _choose_split(corpus, split)
    prepared = prepare(corpus.only(split).needing_glosses(), card.preprocessing, cache_folder())
    outputs = recognizer.log_probs(prepared, prepared.lengths, card.architecture.all_heads)
    report = Scorer(prepared.clips, outputs, recognizer.vocabulary, card.architecture).report(card.decoding)
    return {**report, "split": split}


def _choose_split(corpus: Corpus, asked: str | None) -> str:
    present = [split for split in SPLITS if corpus.split(split)]
    name = asked or (present[0] if len(present) == 1 else "test")
    if SPLIT_NAMES.get(name.lower()) not in present:
        corpus.raise_problems()
        raise UserError(f"{corpus.source} has no {name} split. Give --split with one of: {', '.join(present)}.")
    return SPLIT_NAMES[name.lower()]
