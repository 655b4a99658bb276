"""Compares runs, groups of seeds and hypothesis files from any system on one test set. It needs no JAX."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.pairing import ambiguity, pairings
from consign_jax.corpora.transcripts import Line, TranscriptFile, Transcripts
from consign_jax.errors import UserError, first_few
from consign_jax.files.text import read_lines
from consign_jax.metrics.bootstrap import Estimate, paired_bootstrap
from consign_jax.metrics.translation import bleu_counts
from consign_jax.metrics.wer import edit_counts
from consign_jax.storage.workdir import Workdir
from consign_jax.text.tokens import tidy_text
from consign_jax.text.vocabulary import split_glosses

# Maps each metric to the column that holds its hypotheses, and to the column of their references in a workdir.
_COLUMNS = {"wer": ("gloss", "reference"), "bleu": ("text", "reference_text")}


class System(NamedTuple):
    name: str
    seeds: int
    estimate: Estimate
    # The rates of substitutions, deletions and insertions, in percent. The tuple is empty for BLEU.
    rates: tuple[float, ...]


class Comparison(NamedTuple):
    metric: str
    protocol: str
    split: str
    clips: int
    systems: list[System]


def systems_named(arguments: Sequence[str]) -> dict[str, list[Path]]:
    """Returns the paths of each system by its name.

    Each argument is a workdir or a cross-validation, a folder of those, a hypothesis file, or has the form
    NAME=PATH,PATH,...
    """
    systems: dict[str, list[Path]] = {}
    for argument in arguments:
        name, named, paths = argument.partition("=")
        given = paths.split(",") if named and not Path(argument).exists() else [name := argument]
        if name in systems:
            raise UserError(f"{name} is given twice.")
        systems[name] = [found for path in given for found in _members(Path(path).expanduser())]
    return systems


def compare(
    systems: Mapping[str, Sequence[Path]],
    reference: Path | None = None,
    split: str | None = None,
    metric: str | None = None,
    protocol: str | None = None,
    formats: Sequence[str | None] = (None, None),
    data: DataConfig | None = None,
) -> Comparison:
    """Scores every system in the same way on the same clips, and compares each with the first.

    Without a `reference` file, the references come from the workdirs. `formats` gives the file format of the
    references, and then that of the hypotheses.
    """
    workdirs = [Workdir(path) for paths in systems.values() for path in paths if path.is_dir()]
    configs = [config for workdir in workdirs if (config := workdir.first_run().stored_config())]
    metric = metric or ("bleu" if configs and all(config.model.translator for config in configs) else "wer")
    protocols = {config.protocol for config in configs}
    if protocol is None and len(protocols) > 1:
        names = " and ".join(sorted(protocols))
        raise UserError(f"These runs were scored by different protocols: {names}. Give --protocol to score all by one.")
    protocol = protocol or next(iter(protocols), "plain")
    column, scored = _COLUMNS[metric][0], split or ("test" if workdirs else "")
    own = {workdir.path: _stored_lines(workdir, scored, metric) for workdir in workdirs}
    if reference is None and not own:
        raise UserError("Hypothesis files need references: give --ref, or a workdir beside them.")
    source = reference or next(iter(own))
    references = TranscriptFile(reference, column, data) if reference else own[source][0]

    paired: dict[Path, dict[Line, str]] = {}
    for path in (path for paths in systems.values() for path in paths):
        hypotheses = own[path][1] if path in own else TranscriptFile(path, column, data)
        found = pairings(references, hypotheses, split if reference else None, formats)
        if found[1:]:
            raise ambiguity(found, f"{source} and {path}", "--input-format")
        [(read_as, paired[path], missing)] = found
        # A CTM file leaves out the clips in which nothing was recognised.
        if missing and ("ctm" not in read_as or not any(paired[path].values())):
            raise UserError(f"{path} is not on the same test set as {source}: it lacks {first_few(missing)}.")
        expected = sorted(tidy_text(line.text) for line in paired[path])
        is_same = path not in own or expected == sorted(tidy_text(line.text) for line in own[path][0].lines)
        if not is_same or paired[path].keys() != next(iter(paired.values())).keys():
            other = source if not is_same else next(iter(paired))
            raise UserError(f"{path} and {other} are not on the same test set: their clips or references differ.")
    lines = [line for line in next(iter(paired.values())) if line.text]
    if not lines:
        raise UserError(f"The references in {source} are all empty.")
    texts = [[[paired[path][line] for line in lines] for path in paths] for paths in systems.values()]
    protocol, estimates, rates = _estimates([line.text for line in lines], texts, metric, protocol)
    scored = scored or next(filter(None, (line.split for line in lines)), "")
    return Comparison(
        metric, protocol, scored, len(lines), list(map(System, systems, map(len, texts), estimates, rates))
    )


def _estimates(
    references: list[str], systems: list[list[list[str]]], metric: str, protocol: str
) -> tuple[str, list[Estimate], list[tuple[float, ...]]]:
    if metric == "bleu":
        protocol = protocol if protocol == "signjoey" else "plain"
        counted = [[bleu_counts(references, texts, protocol) for texts in seeds] for seeds in systems]
        counts = [np.array([by_clip for by_clip, _ in seeds], float) for seeds in counted]
        return protocol, paired_bootstrap(counts, counted[0][0][1]), [()] * len(systems)
    truth = list(map(split_glosses, references))
    counts = [
        np.array([edit_counts(truth, list(map(split_glosses, x)), protocol) for x in seeds], float) for seeds in systems
    ]
    rates = [tuple((100 * x.sum((0, 1))[:3] / max(x[..., 3].sum(), 1)).tolist()) for x in counts]
    return protocol, paired_bootstrap(counts, lambda sums: 100 * sums[:3].sum() / max(sums[3], 1)), rates


def _members(path: Path) -> list[Path]:
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_file() or Workdir(path).first_run().is_claimed:
        return [path]
    runs = [run for run in sorted(path.glob("*/")) if Workdir(run).first_run().is_claimed]
    if not runs:
        raise UserError(f"{path} is neither a workdir nor a folder of them.")
    settings = {run: Workdir(run).first_run().experiment() for run in runs}
    differing = [key for key, x in settings[runs[0]].items() if any(s[key] != x for s in settings.values())]
    if differing := [key for key in differing if key != "seed"]:
        raise UserError(f"The runs in {path} differ in more than their seeds: {first_few(differing)}. List each.")
    return runs


def _stored_lines(workdir: Workdir, split: str, metric: str) -> tuple[Transcripts, Transcripts]:
    """Returns the references and the hypotheses that a workdir has stored for a split."""
    file, (column, reference) = workdir.hypotheses / f"{split}.jsonl", _COLUMNS[metric]
    if not file.is_file():
        raise UserError(f"{workdir.path} has no {split} hypotheses. Is it finished? --split dev compares on dev.")
    try:
        rows: list[Any] = [row for row in map(json.loads, read_lines(file)) if row.get(reference)]
    except (ValueError, AttributeError) as error:
        raise UserError(f"{file} is damaged.") from error
    if not rows:
        raise UserError(f"{workdir.path} has no {column} to score by {metric.upper()}. Give another --metric.")
    references, hypotheses = (
        Transcripts(
            workdir.path, "table", [Line(n, row[key], normalize("NFC", row["id"])) for n, row in enumerate(rows, 1)]
        )
        for key in (reference, column)
    )
    return references, hypotheses
