"""Runs the verbs that take a config. JAX loads only once the config and the corpus's path are known to be right."""

import shlex
import sys
from argparse import Namespace
from pathlib import Path

from consign_jax.config_file import resolve_config
from consign_jax.corpora.source import open_corpus
from consign_jax.evaluation.tables import crossvalidation_table, score_table
from consign_jax.files.locations import cache_folder, local_path
from consign_jax.parts import DECODERS, STREAMS
from consign_jax.preparation.publish import publish_tfds
from consign_jax.storage.workdir import Workdir, stored_settings
from consign_jax.training.data import corpus_path, open_corpora, prepare_corpora


def train(arguments: Namespace) -> None:
    config = resolve_config(arguments.config or stored_settings(arguments.workdir), arguments.overrides)
    corpus, workdir = corpus_path(config), Workdir.of(config, arguments.workdir)

    from consign_jax.devices.hosts import joined_hosts
    from consign_jax.devices.mesh import is_lead, is_one_host
    from consign_jax.ops.cpu import keep_freed_memory
    from consign_jax.training import recipe

    keep_freed_memory()
    with joined_hosts(arguments.coordinator, arguments.hosts, arguments.host_index):
        results = recipe.train(config, workdir.path, arguments.reuse)
    if not is_lead():
        return
    if not config.trains_model:
        scores = results["stages"]["pretrain"]
        print(f"dev MSE {scores['mse']:.4g}, where returning the noisy input gives {scores['input_mse']:.4g}")
        print(f"To start a recogniser from it, give {shlex.quote(f'--config.weights.start_from={workdir.path}')}")
        return
    suffix = " (synthetic)" if results["synthetic"] else ""
    print("\n\n".join(score_table(split + suffix, results[split]) for split in ("dev", "test") if split in results))
    for split, counts in results.get("overlap", {}).items():
        shared = "{signer} have a signer, {sentence} a sentence and {file} a recording".format(**counts)
        print(f"Of {counts['clips']} {split} clips, {shared} that train has too.")
    print(f"\nThe model is in {workdir.model}, and these scores are in {workdir.results}.")
    if workdir.report.exists():
        print(f"Curves, mistakes and samples are in {workdir.report}.")
    if results["synthetic"] and is_one_host():
        has_own_parts = (
            set(config.model.streams) - set(STREAMS.built_in) or config.model.decoder_kind not in DECODERS.built_in
        )
        files = (arguments.parts or [arguments.config]) if has_own_parts else []
        _show_example(workdir.path, corpus, [word for file in files if file for word in ("--parts", file)])


def ablate(arguments: Namespace) -> None:
    from consign_jax.evaluation.compare import compare
    from consign_jax.evaluation.comparison_table import comparison_table
    from consign_jax.ops.cpu import keep_freed_memory
    from consign_jax.training import ablation

    keep_freed_memory()
    config = resolve_config(arguments.config, arguments.overrides)
    folder = local_path(arguments.workdir or f"runs/{config.name}_ablation")
    runs = ablation.ablate(config, folder, arguments.seeds, arguments.only)
    first = Workdir(next(iter(runs.values()))[0])
    # Test is preferred, because a dev split that is held out of train differs from seed to seed.
    split = "test" if (first.hypotheses / "test.jsonl").exists() else "dev"
    print(comparison_table(compare(runs, split=split), arguments.format), end="")


def crossvalidate(arguments: Namespace) -> None:
    from consign_jax.ops.cpu import keep_freed_memory
    from consign_jax.training import crossvalidation

    keep_freed_memory()
    folds = {"data.fold.by": arguments.by} | ({"data.fold.count": str(arguments.folds)} if arguments.folds else {})
    config = resolve_config(arguments.config, folds | arguments.overrides)
    folder = local_path(arguments.workdir or f"runs/{config.name}_folds")
    print(crossvalidation_table(crossvalidation.crossvalidate(config, folder)))
    print(f"\nThese scores are in {Workdir(folder).results}.")


def prepare(arguments: Namespace) -> None:
    config = resolve_config(arguments.config, arguments.overrides)
    corpora = open_corpora(config)
    if config.weights.start_from:
        # The model that training starts from decides the frames' size.
        from consign_jax.training.start import starting_point

        config, _ = starting_point(config)
    data = prepare_corpora(config, corpora)
    print(f"{len(data.main)} clips are ready in {cache_folder(config.data.cache)}")
    if arguments.tfds:
        publish_tfds(data.main, Path(arguments.tfds))
        print(f"They are published as a TFDS dataset in {arguments.tfds}")


def _show_example(workdir: Path, corpus_path: Path, parts: list[str]) -> None:
    from consign_jax.inference.recognizer import load

    clip = open_corpus(corpus_path).clips[-1]
    assert clip.video is not None
    transcript = load(workdir).transcribe(clip.video, clip.keypoints)
    print(f"\nA synthetic {clip.split} clip, by {clip.signer}:")
    signed = " ".join(clip.glosses) if transcript.text is None else clip.text
    print(f"  signed:      {signed}\n  transcribed: {transcript}")
    for timed in transcript.glosses:
        print(f"    {timed.start:5.2f} - {timed.end:5.2f} s  {timed.gloss} ({timed.confidence:.0%})")
    print("\nWhat to run next:")
    for words in (
        ["transcribe", workdir, clip.video, "--keypoints", clip.keypoints, "--format", "json", *parts],
        ["evaluate", workdir, corpus_path, *parts],
        ["--config", "skeleton", "--config.data.root=YOUR_CORPUS/manifest.csv"],
    ):
        print(" ", shlex.join(map(str, [_program(), *words])))


def _program() -> Path:
    """Returns the path of this environment's `consign` script, which may not be on the PATH."""
    script = Path(sys.executable).with_name("consign")
    return script.relative_to(Path.cwd()) if script.is_relative_to(Path.cwd()) else script
