"""Runs the whole job, from a config to a report.

It prepares the data, trains each stage, tunes decoding on dev, exports the model, scores test once, and reports.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import jax

from consign_jax.batching.cache import READER
from consign_jax.batching.plan import BatchShape
from consign_jax.config import DEFAULT_ROWS, Config
from consign_jax.config_file import ConfigSource, resolve_config
from consign_jax.corpora.leaks import overlap
from consign_jax.decoding.language_model import LanguageModel
from consign_jax.devices.hosts import shared_cache
from consign_jax.devices.mesh import from_all_hosts, is_lead
from consign_jax.devices.precision import training_dtype
from consign_jax.errors import memory_explained
from consign_jax.evaluation.report.page import render_report
from consign_jax.files.atomic import atomic_path, write_json, write_text
from consign_jax.files.locations import cache_folder
from consign_jax.progress import log, show_log
from consign_jax.storage.checkpoints import load_variables, save_variables
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import StoredModel
from consign_jax.storage.workdir import PRECISION_FILE, Workdir, stored_settings
from consign_jax.training.data import Corpora, TrainingData, is_synthetic, open_corpora, prepare_corpora
from consign_jax.training.finish import finish, gloss_language_model
from consign_jax.training.loop import StageRun
from consign_jax.training.monitor import Callback
from consign_jax.training.reuse import copy_if_done
from consign_jax.training.stages import Stage, inherited_variables, list_stages, model_card
from consign_jax.training.start import Start, starting_point
from consign_jax.training.tasks.recognition import OwnLoss
from consign_jax.types import FlatVariables, Variables


def train(
    config: ConfigSource | None = None,
    workdir: str | Path | None = None,
    reuse: Sequence[str | Path] = (),
    *,
    callback: Callback | None = None,
    loss: OwnLoss | None = None,
    edit_stages: Callable[[list[Stage]], list[Stage]] | None = None,
) -> dict[str, Any]:
    """Runs or resumes a whole recipe.

    Args:
        config: A bundled config's name, a file's path, or settings from `load_config`. With None, the run in
            `workdir` resumes with the settings that are stored there.
        workdir: The run's folder. The default is `runs/<config name>`.
        reuse: Other workdirs. A stage that one has finished on the same data and settings is copied from there.
        callback: It is called as `callback(stage, step, metrics)` whenever the curves get new points. `metrics`
            maps names such as "train/loss" and "dev/wer" to numbers.
        loss: It is called as `loss(logits, batch)` inside the compiled step of every stage that learns glosses, and
            its result is added to the loss. `logits` maps each head to `[rows, steps, classes]`.
        edit_stages: It gets the list of the config's stages, and returns the list to run. The last is exported.

    Returns:
        What `results.json` holds.
    """
    show_log()
    config = resolve_config(stored_settings(workdir) if config is None else config)
    others = [Workdir.existing(path) for path in reuse]
    folder = Workdir.of(config, workdir)
    config, corpora, start = _plan_run(config, folder)
    language_model = gloss_language_model(config, corpora)
    with folder.locked() if is_lead() else nullcontext(), memory_explained(_memory_advice(config)):
        folder.check_config(config)
        data = prepare_corpora(config, corpora, shared_cache(cache_folder(config.data.cache), folder.cache))
        stages, shared = (edit_stages or list)(list_stages(config, data, loss)), overlap(corpora.main)
        fingerprint = {**data.fingerprint(), "starting weights": start.fingerprint()}
        # A run must not resume without the user's code that it began with. Only the name of that code can be recorded.
        own_code = {"own loss": loss, "edited stages": edit_stages}
        fingerprint |= {name: getattr(code, "__name__", type(code).__name__) for name, code in own_code.items() if code}
        is_finished = folder.has_results_for(config, corpora.main.clips, shared)
        from_all_hosts()
        if is_lead():
            folder.claim(config, fingerprint, READER)
        if is_finished:
            log.info(f"{folder.path} is finished: these are its stored results")
            return json.loads(folder.results.read_bytes())
        if is_lead():
            folder.reopen(config, [stage.name for stage in stages])

        shape = _batch_shape(config)
        keep_compiled_programs(cache_folder(config.data.cache))
        given = start.fitted_to(model_card(config, data, config.model))
        scores = {}
        for stage in stages:
            if is_lead():
                copy_if_done(stage.name, others, folder)
            scores[stage.name] = _run_stage(stage, given, config, shape, folder, callback)
        scored = _finish(config, data, stages, shape, language_model, folder)
        results = {
            "synthetic": is_synthetic(config),
            **scored,
            **({"overlap": shared} if scored else {}),
            "stages": scores,
        }
        if is_lead():
            _write_results(results, config, data, stages[-1], folder)
        return json.loads(json.dumps(results))


def _plan_run(config: Config, workdir: Workdir) -> tuple[Config, Corpora, Start]:
    """Reads the labels and the starting weights, and returns them with the config that the run will really use."""
    stored = workdir.stored_config()
    # The default batch size does not depend on the devices, because another batch size is another experiment.
    rows = config.batch.rows or (stored and stored.batch.rows) or DEFAULT_ROWS
    config = resolve_config(config, {"batch.rows": str(rows), **workdir.earlier_behaviour()})
    corpora = open_corpora(config)
    config, start = starting_point(config, keeps_cmra=bool(stored and stored.model.cmra))
    if start.card and config.weights.keep_vocabulary:
        corpora = corpora.knowing(start.card.glosses, start.card.tokens)
    return config, corpora, start


def _memory_advice(config: Config) -> str:
    batch = config.batch
    first = "" if config.model.remat else "Set model.remat=True, which always recomputes activations. "
    return (
        f"{first}More devices would share the same batch, and XLA_PYTHON_CLIENT_MEM_FRACTION=0.95 lets JAX take more "
        f"of a GPU. This run then resumes. To need less, lower batch.rows ({batch.rows}), "
        f"batch.row_frames ({batch.row_frames}) or model.image_size ({config.model.image_size}), "
        "and give a new --workdir."
    )


def _batch_shape(config: Config) -> BatchShape:
    batch, devices = config.batch, jax.device_count()
    assert batch.rows is not None
    hardware = f"{devices} x {jax.devices()[0].device_kind}"
    hosts = f" of {jax.process_count()} hosts" * (jax.process_count() > 1)
    log.info(
        f"{batch.rows} rows of {batch.row_frames} frames on {hardware}{hosts}, in {training_dtype(config.precision)}"
    )
    return BatchShape(batch.rows, batch.row_frames, batch.max_clips, config.model.stride)


def _run_stage(
    stage: Stage, given: FlatVariables, config: Config, shape: BatchShape, workdir: Workdir, callback: Callback | None
) -> dict[str, Any]:
    """Trains one stage, unless it has already finished, and returns its scores.

    Weights that earlier stages hand over take precedence over the `given` starting weights.
    """
    best = workdir.best(stage.name)
    from_all_hosts()
    if best.exists():
        scores = json.loads((best / "scores.json").read_bytes())
        log.info(f"resuming after stage {stage.name}, which ended at step {scores['steps']}")
        return scores

    def inherited() -> FlatVariables:
        earlier = {name: _best_weights(workdir, name) for name in {handover.stage for handover in stage.handovers}}
        return stage.task.adopt(given | inherited_variables(stage, earlier))

    variables, scores = StageRun(stage, config, shape, best.parent, callback).run(inherited)
    if is_lead():
        with atomic_path(best) as partial:
            write_json(partial / "scores.json", scores)
            write_text(partial / PRECISION_FILE, str(stage.task.dtype))
            save_variables(partial / "weights", variables)
    from_all_hosts()
    return scores


def _finish(
    config: Config,
    data: TrainingData,
    stages: Sequence[Stage],
    shape: BatchShape,
    language_model: LanguageModel | None,
    workdir: Workdir,
) -> dict[str, Any]:
    def exported(stage: Stage, folder: Workdir) -> dict[str, Any]:
        model = StoredModel(stage.task.card, _best_weights(workdir, stage.name), language_model)
        return finish(config, data.main, model, stage.task.dtype, shape, folder)

    results = exported(stages[-1], workdir) if config.trains_model else {}
    if config.student.enabled and len(stages) > 1 and stages[-2].name == config.recognition_stage:
        results["teacher"] = exported(stages[-2], Workdir(workdir.teacher))
    return results


def _write_results(
    results: Mapping[str, Any], config: Config, data: TrainingData, last: Stage, workdir: Workdir
) -> None:
    """Writes the report and the results. `results.json` comes last, because it marks the run as finished."""
    if config.logging.report != "off":
        write_text(workdir.report, render_report(results, config, data.main, last.task.card, last.task.inputs, workdir))
    write_json(workdir.results, results)


def _best_weights(workdir: Workdir, stage: str) -> Variables:
    return load_variables(workdir.best(stage) / "weights")
