"""Runs the verbs that score files."""

import json
from argparse import Namespace
from pathlib import Path

from consign_jax.cli.arguments import data_settings
from consign_jax.evaluation.score_files import score_files
from consign_jax.evaluation.tables import score_table, translation_table


def score(arguments: Namespace) -> None:
    files = Path(arguments.ref), Path(arguments.hyp)
    reading = {"formats": arguments.format, "data": data_settings(arguments), "allow_empty": arguments.allow_empty}
    scores = score_files(*files, arguments.metric, arguments.protocol, arguments.split, **reading)
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(score_table("all", scores) if arguments.metric == "wer" else translation_table(scores))


def compare(arguments: Namespace) -> None:
    # These take a while to import, and `score` needs none of them.
    from consign_jax.evaluation import compare as comparing
    from consign_jax.evaluation.comparison_table import comparison_table

    systems, reference = comparing.systems_named(arguments.systems), arguments.ref and Path(arguments.ref)
    scoring = (arguments.split, arguments.metric, arguments.protocol)
    comparison = comparing.compare(systems, reference, *scoring, arguments.input_format, data_settings(arguments))
    print(comparison_table(comparison, arguments.format), end="")
