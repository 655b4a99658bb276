"""Copies a finished stage from another workdir, if it was trained there on the same data and settings.

The settings to compare are worked out afresh from the configs of both workdirs. A setting that is newer than the other
workdir then takes its default there, and does not prevent the copy if it has its default here too.
"""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from consign_jax.config import Config
from consign_jax.config_file import flatten
from consign_jax.devices.precision import training_precision
from consign_jax.errors import first_few
from consign_jax.files.atomic import atomic_path
from consign_jax.progress import log
from consign_jax.storage.workdir import Workdir
from consign_jax.training.stages import stage_model

_TRANSLATOR_ONLY = {"translator", "encoder", "decoder"}


def copy_if_done(stage: str, others: Sequence[Workdir], workdir: Workdir) -> None:
    """Copies the stage from the first of the `others` that has finished it with the same data and settings.

    For each workdir that has finished the stage but does not match, it logs what differs.
    """
    if (workdir.stages / stage).exists():
        return
    wanted = _facts(workdir, stage, training_precision(_config(workdir).precision))
    for other in (other for other in others if other.best(stage).exists()):
        found = _facts(other, stage, other.precision(stage))
        if not (differing := [key for key in wanted | found if wanted.get(key) != found.get(key)]):
            log.info(f"stage {stage} is the same as in {other.path}: copying it")
            with atomic_path(workdir.stages / stage) as partial:
                shutil.copytree(other.stages / stage, partial, ignore=shutil.ignore_patterns("checkpoints"))
            return
        log.info(f"stage {stage} of {other.path} is not reused, because these differ: {first_few(differing)}")


def deciding_settings(config: Config, stage: str) -> dict[str, Any]:
    """Returns the settings that affect a stage's result, including those of the stages that it starts from."""
    shared = config.model_dump(include={"seed", "protocol", "augment", "loss", "batch", "optimizer"})
    facts = dict(flatten(shared))
    earlier = ["pretrain"] * config.pretrains
    if stage not in config.model.streams or stage == config.recognition_stage:
        recognition = [*config.model.streams, config.recognition_stage] * (not config.model.reads_single_frames)
        earlier += [name for name in recognition if config.model.glosses and config.stages.of(name).epochs]
    for name in dict.fromkeys([stage] if stage == "pretrain" else [*earlier, stage]):
        facts |= flatten(config.stages.of(name).model_dump(), f"stages.{name}.")
        facts |= flatten(_model_settings(config, name), f"{name}: model.")
    further = {"translation": "text", "distil": "student"}.get(stage)
    vocabulary = {"weights.keep_vocabulary": config.weights.keep_vocabulary} if config.weights.start_from else {}
    return facts | vocabulary | dict(flatten(config.model_dump(include={further or ""})))


def _model_settings(config: Config, stage: str) -> Mapping[str, Any]:
    if stage == "pretrain":
        used = {"width", "layers", "heads", "expansion", "kernel_size", "dropout", "norm_momentum"}
        return config.model.model_dump(include=used)
    if stage in ("translation", "distil"):
        return config.model.model_dump(exclude={"remat"})
    model = stage_model(config, stage)
    settings = model.model_dump(exclude={"remat", *_TRANSLATOR_ONLY, *["cmra"] * (len(model.streams) == 1)})
    return settings | {"options": {stream: model.options_of(stream) for stream in model.streams}}


def _facts(workdir: Workdir, stage: str, precision: str) -> dict[str, Any]:
    data = {key: x for key, x in flatten(workdir.fingerprint()) if key != "corpus.text" or stage == "translation"}
    return deciding_settings(_config(workdir), stage) | data | {"precision": precision}


def _config(workdir: Workdir) -> Config:
    config = workdir.stored_config()
    assert config is not None
    return config
