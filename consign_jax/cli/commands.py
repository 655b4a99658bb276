"""The verbs. Each imports what it needs when it runs, so that mistakes are reported before JAX loads."""

import json
import shlex
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from consign_jax.errors import UserError
from consign_jax.evaluation.tables import score_table
from consign_jax.progress import show_log

if TYPE_CHECKING:
    from consign_jax.config import Config


def run(arguments: Namespace) -> int:
    show_log()
    verbs = {"train": _train, "prepare": _prepare, "evaluate": _evaluate, "transcribe": _transcribe}
    return verbs[arguments.verb](arguments) or 0


def _config(arguments: Namespace) -> "Config":
    from consign_jax.config_file import resolve_config

    return resolve_config(arguments.config, arguments.overrides)


def _train(arguments: Namespace) -> None:
    from consign_jax.training.data import corpus_path

    config = _config(arguments)
    corpus = corpus_path(config)

    from consign_jax.storage.workdir import Workdir
    from consign_jax.training.recipe import train

    workdir = Workdir.of(config, arguments.workdir)
    results = train(config, workdir.path)
    suffix = " (synthetic)" if results["synthetic"] else ""
    print("\n\n".join(score_table(split + suffix, results[split]) for split in ("dev", "test") if split in results))
    print(f"\nThe model is in {workdir.model}, and these scores are in {workdir.results}.")
    if results["synthetic"]:
        _show_example(workdir.path, corpus)


def _show_example(workdir: Path, corpus_path: Path) -> None:
    from consign_jax.corpora.source import open_corpus
    from consign_jax.inference.recognizer import load

    clip = open_corpus(corpus_path).clips[-1]
    assert clip.video is not None
    transcript = load(workdir).transcribe(clip.video, clip.keypoints)
    print(f"\nA synthetic {clip.split} clip, by {clip.signer}:")
    print(f"  signed:      {' '.join(clip.glosses)}\n  transcribed: {transcript}")
    for timed in transcript.glosses:
        print(f"    {timed.start:5.2f} - {timed.end:5.2f} s  {timed.gloss} ({timed.confidence:.0%})")
    print("\nWhat to run next:")
    for words in (
        ["transcribe", workdir, clip.video, "--keypoints", clip.keypoints, "--format", "json"],
        ["evaluate", workdir, corpus_path],
        ["--config", "isl", "--config.data.root=YOUR_CORPUS/manifest.csv"],
    ):
        print(" ", shlex.join(map(str, [_program(), *words])))


def _program() -> Path:
    """The `consign` of this environment, which need not be on the PATH."""
    script = Path(sys.executable).with_name("consign")
    return script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script


def _prepare(arguments: Namespace) -> None:
    from consign_jax.files.locations import cache_folder
    from consign_jax.training.data import open_corpora, prepare_corpora

    config = _config(arguments)
    data = prepare_corpora(config, open_corpora(config))
    print(f"{len(data.labelled)} clips are ready in {cache_folder(config.data.cache)}")


def _evaluate(arguments: Namespace) -> None:
    from consign_jax.evaluation.evaluate import evaluate

    report = evaluate(arguments.model, arguments.source, arguments.split)
    print(json.dumps(report, ensure_ascii=False) if arguments.json else score_table(report["split"], report))


def _transcribe(arguments: Namespace) -> int:
    """A bad file is reported, and the rest are still transcribed."""
    files, keypoints = arguments.files, arguments.keypoints and Path(arguments.keypoints)
    if keypoints and len(files) > 1 and not keypoints.is_dir():
        raise UserError("For several videos, --keypoints must be a folder with a NAME.npy for each.")
    if arguments.out and Path(arguments.out).exists():
        raise UserError(f"{arguments.out} exists. Remove it, or give another --out.")

    from consign_jax.inference.recognizer import load

    recognizer, status = load(arguments.model), 0
    with Path(arguments.out).open("x", encoding="utf-8") if arguments.out else nullcontext(sys.stdout) as output:
        for file in files:
            name = Path(file).name if Path(file).is_dir() else Path(file).stem
            try:
                transcript = recognizer.transcribe(
                    file, keypoints / f"{name}.npy" if keypoints and keypoints.is_dir() else keypoints
                )
            except (UserError, OSError) as error:
                print(f"error: {error}" if file in str(error) else f"error: {file}: {error}", file=sys.stderr)
                status = 2
                continue
            if arguments.format == "json":
                line = json.dumps(transcript.to_dict(), ensure_ascii=False)
            else:
                line = f"{file}\t{transcript}" if len(files) > 1 else str(transcript)
            print(line, file=output, flush=True)
    if status and arguments.out and not Path(arguments.out).stat().st_size:
        Path(arguments.out).unlink()
    return status
