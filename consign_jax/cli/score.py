"""The verb that scores files."""

import json
from argparse import Namespace
from pathlib import Path

from consign_jax.evaluation.score_files import score_files
from consign_jax.evaluation.tables import score_table, translation_table


def score(arguments: Namespace) -> None:
    scores = score_files(
        Path(arguments.ref), Path(arguments.hyp), arguments.metric, arguments.protocol, arguments.split
    )
    if arguments.json:
        print(json.dumps(scores))
    else:
        print(score_table("all", scores) if arguments.metric == "wer" else translation_table(scores))
