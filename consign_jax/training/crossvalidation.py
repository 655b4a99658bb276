"""Trains and tests a config on each fold of its corpus, and sums the folds up."""

import json
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from consign_jax.config import Config
from consign_jax.config_file import resolve_config
from consign_jax.corpora.folds import held_out_groups
from consign_jax.errors import UserError
from consign_jax.evaluation.scoring import score_rows
from consign_jax.files.atomic import write_json, write_text
from consign_jax.files.text import read_lines
from consign_jax.progress import log
from consign_jax.storage.workdir import Workdir
from consign_jax.training.data import is_synthetic, labelled_corpus
from consign_jax.training.recipe import train


def crossvalidate(config: Config, folder: Path) -> dict[str, Any]:
    """Trains or resumes `folder/fold<n>` for each fold of `config.data.fold`, and returns what `results.json` holds.

    The folder also gets the test hypotheses of all folds in one file, so that `compare` can take it as one system.
    """
    whole = Workdir(folder)
    if whole.is_claimed or (whole.results.exists() and not whole.fold(1).is_claimed):
        raise UserError(f"{folder} holds another run. Give another --workdir.")
    if not config.trains_model:
        raise UserError("This config only pretrains, so there is no model to cross-validate.")
    groups = held_out_groups(labelled_corpus(config), config.data.fold)
    folds: list[dict[str, Any]] = []
    lines: list[str] = []
    for number, held_out in enumerate(groups, 1):
        log.info(f"fold {number} of {len(groups)}")
        workdir = whole.fold(number)
        results = train(resolve_config(config, {"data.fold.number": str(number)}), workdir.path)
        scores = {name: value for name, value in results["test"].items() if name not in ("heads", "signers")}
        folds.append({"fold": number, "held_out": held_out, **scores})
        lines += filter(None, read_lines(workdir.hypotheses / "test.jsonl"))
    pooled = score_rows(list(map(json.loads, lines)), config.protocol)
    metrics = [
        name for name in ("wer", "accuracy", "top5", "bleu4", "chrf") if all(name in x for x in (pooled, *folds))
    ]
    summaries: dict[str, Any] = {"mean": mean, "deviation": stdev, "lowest": min, "highest": max}
    results = {
        "synthetic": is_synthetic(config),
        "by": config.data.fold.by,
        "folds": folds,
        **{name: {x: summary([fold[x] for fold in folds]) for x in metrics} for name, summary in summaries.items()},
        "pooled": pooled,
    }
    write_text(whole.hypotheses / "test.jsonl", "".join(line.rstrip("\n") + "\n" for line in lines))
    write_json(whole.results, results)
    return results
