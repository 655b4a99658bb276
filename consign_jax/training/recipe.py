"""The whole job: prepare, train each stage, tune decoding on dev, export, and score test once."""

import json
import math
from pathlib import Path
from typing import Any

import jax

from consign_jax.config import Config
from consign_jax.config_file import ConfigSource, resolve_config
from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path, write_json, write_text
from consign_jax.files.locations import cache_folder
from consign_jax.ops.devices import activation_dtype, replicated
from consign_jax.pipeline.plan import BatchShape
from consign_jax.progress import log, show_log
from consign_jax.storage.checkpoints import load_variables, save_variables
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import ModelCard, load_card, save_model
from consign_jax.storage.workdir import Workdir
from consign_jax.training.data import TrainingData, is_synthetic, open_corpora, prepare_corpora
from consign_jax.training.loop import StageRun
from consign_jax.training.stages import Stage, inherited_variables, list_stages, recognition_task
from consign_jax.types import Variables

# Two rows of 512 frames hold about the paper's batch of eight clips.
_DEFAULT_ROWS = 2


def train(config: ConfigSource, workdir: str | Path | None = None) -> dict[str, Any]:
    """Runs or resumes a config, and returns what it writes to `results.json`."""
    show_log()
    config = resolve_config(config)
    corpora = open_corpora(config)
    folder = Workdir.of(config, workdir)
    with folder.locked():
        config = _with_rows(config, folder.stored_config())
        folder.check_config(config)
        data = prepare_corpora(config, corpora)
        shape = None if folder.results.exists() else _batch_shape(config)
        folder.claim(config, data.fingerprint())
        if shape is None:
            log.info(f"{folder.path} is finished: these are its stored results")
        else:
            keep_compiled_programs(cache_folder(config.data.cache))
            stages = list_stages(config, data)
            scores = {stage.name: _run_stage(stage, config, shape, folder) for stage in stages}
            results = _finish(config, data, shape, _best_weights(folder, stages[-1].name), folder)
            write_json(folder.results, {**results, "stages": scores})
        return json.loads(folder.results.read_bytes())


def _with_rows(config: Config, stored: Config | None) -> Config:
    """Fixes an unset batch size: as the workdir has it, or else to a multiple of the device count."""
    if config.batch.rows is not None:
        return config
    devices = jax.device_count()
    rows = stored.batch.rows if stored else devices * math.ceil(_DEFAULT_ROWS / devices)
    log.info(f"batch.rows is unset: using {rows} rows")
    return config.model_copy(update={"batch": config.batch.model_copy(update={"rows": rows})})


def _batch_shape(config: Config) -> BatchShape:
    batch, devices = config.batch, jax.device_count()
    if batch.rows is None or batch.rows % devices:
        raise UserError(
            f"{batch.rows} rows cannot be shared among {devices} devices. For a new run, set batch.rows to a "
            f"multiple of {devices}. To resume one, use a number of devices that divides {batch.rows}."
        )
    precision = activation_dtype(config.precision)
    log.info(
        f"{batch.rows} rows of {batch.row_frames} frames on {devices} x {jax.devices()[0].device_kind}, in {precision}"
    )
    return BatchShape(batch.rows, batch.row_frames, batch.max_clips)


def _run_stage(stage: Stage, config: Config, shape: BatchShape, workdir: Workdir) -> dict[str, Any]:
    """A stage is done once its `best/` folder exists."""
    folder = workdir.stages / stage.name
    if (folder / "best").exists():
        scores = json.loads((folder / "best" / "scores.json").read_bytes())
        log.info(f"resuming after stage {stage.name}, which ended at step {scores['steps']}")
        return scores

    def inherited() -> Variables:
        sources = {handover.stage for handover in stage.handovers}
        return inherited_variables(stage, {name: _best_weights(workdir, name) for name in sources})

    variables, scores = StageRun(stage, config, shape, folder).run(inherited)
    with atomic_path(folder / "best") as partial:
        write_json(partial / "scores.json", scores)
        save_variables(partial / "weights", variables)
    return scores


def _best_weights(workdir: Workdir, stage: str) -> Variables:
    return load_variables(workdir.stages / stage / "best" / "weights")


def _finish(
    config: Config, data: TrainingData, shape: BatchShape, variables: Variables, workdir: Workdir
) -> dict[str, Any]:
    """Test is first looked at when the model and its decoding are already on disk."""
    task, on_device = recognition_task(config, data, config.model), jax.device_put(variables, replicated())
    dev = task.scorer(on_device, data.labelled.split("dev"), shape, config.data.workers)
    sweep = dev.sweep(config.decoding)
    if not workdir.model.exists():
        card = ModelCard(
            architecture=config.model,
            preprocessing=data.labelled.preprocessing,
            row_frames=shape.row_frames,
            decoding=min(sweep, key=sweep.__getitem__),
            glosses=data.vocabulary.glosses,
            synthetic=is_synthetic(config),
        )
        save_model(workdir.model, card, variables)
    decoding = load_card(workdir.model).decoding
    log.info(f"decoding, as chosen on dev: {decoding}")

    scorers = {"dev": dev}
    if test := data.labelled.split("test"):
        scorers["test"] = task.scorer(on_device, test, shape, config.data.workers)
    for split, scorer in scorers.items():
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in scorer.listing(decoding)]
        write_text(workdir.hypotheses / f"{split}.jsonl", "".join(lines))
    return {
        "synthetic": is_synthetic(config),
        **{split: scorer.report(decoding) for split, scorer in scorers.items()},
        "decoding": decoding.model_dump(),
        "sweep": [{**setting.model_dump(), "wer": wer} for setting, wer in sweep.items()],
    }
