"""Runs the verbs that score, inspect, export or serve a trained model."""

import json
from argparse import Namespace
from pathlib import Path

from consign_jax.cli.arguments import data_settings, reading_options
from consign_jax.errors import UserError, missing_extra
from consign_jax.evaluation import evaluate as evaluation
from consign_jax.evaluation.tables import score_table
from consign_jax.files.atomic import write_text
from consign_jax.inference.export import export_model
from consign_jax.inference.features import write_features
from consign_jax.inference.recognizer import load
from consign_jax.ops.cpu import keep_freed_memory


def evaluate(arguments: Namespace) -> None:
    keep_freed_memory()
    data = data_settings(arguments)
    report = evaluation.evaluate(arguments.model, arguments.source, arguments.split, arguments.protocol, data)
    print(json.dumps(report, ensure_ascii=False) if arguments.json else score_table(report["split"], report))


def features(arguments: Namespace) -> None:
    keep_freed_memory()
    print(write_features(arguments.model, arguments.source, Path(arguments.out), data_settings(arguments)))


def attention(arguments: Namespace) -> None:
    # Matplotlib is slow to import.
    from consign_jax.evaluation.report.attention_pictures import attention_pictures

    out = Path(arguments.out)
    if out.exists():
        raise UserError(f"{out} exists. Give a new folder.")
    model = load(arguments.model, arguments.landmarker)
    traced = model.attention(arguments.file, arguments.keypoints, **reading_options(arguments))
    for name, picture in attention_pictures(traced).items():
        write_text(out / f"{name}.svg", picture)
        print(out / f"{name}.svg")


def export(arguments: Namespace) -> None:
    export_model(arguments.model, Path(arguments.out))
    print(arguments.out)


def serve(arguments: Namespace) -> None:
    try:
        from consign_jax.web.server import run_server
    except ModuleNotFoundError as error:
        raise missing_extra("web", "The web page") from error
    run_server(load(arguments.model, arguments.landmarker), arguments.host, arguments.port, arguments.max_upload)
