"""Describes the recipe as data: each stage's task, its clips, and where its weights come from."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from statistics import median
from typing import NamedTuple

from flax.traverse_util import flatten_dict

from consign_jax.batching.cache import PreparedClips
from consign_jax.config import Config, Decoding, ModelConfig, OptimizerConfig, StageConfig
from consign_jax.devices.precision import training_dtype, training_precision
from consign_jax.errors import UserError
from consign_jax.models.consignformer import conformer_name
from consign_jax.recordings.motion import Stillness
from consign_jax.storage.model_folder import ModelCard
from consign_jax.training.data import TrainingData, is_synthetic
from consign_jax.training.tasks.denoising import Denoising
from consign_jax.training.tasks.distillation import Distillation
from consign_jax.training.tasks.recognition import OwnLoss, Recognition
from consign_jax.training.tasks.task import Task
from consign_jax.training.tasks.translation import Translation
from consign_jax.types import FlatVariables, Variables


class Handover(NamedTuple):
    """Passes the best weights of an earlier `stage` on to a later one.

    The earlier stage's module `source` becomes the later stage's module `target`. With None for both, every module is
    passed on under its own name.
    """

    stage: str
    source: str | None = None
    target: str | None = None


@dataclass(frozen=True)
class Stage:
    """One run of the training loop. Its `name` is also the name of its folder in the workdir."""

    name: str
    task: Task
    clips: PreparedClips
    settings: StageConfig
    optimizer: OptimizerConfig
    handovers: tuple[Handover, ...] = ()


def stage_model(config: Config, stage: str) -> ModelConfig:
    """Returns the part of the model that the stage of a stream, or the joint stage, trains."""
    whole = config.model.model_copy(update={"translator": None})
    return (
        whole
        if stage == config.recognition_stage
        else whole.model_copy(update={"streams": (stage,), "apn": False, "lateral": False})
    )


def list_stages(config: Config, data: TrainingData, loss: OwnLoss | None = None) -> list[Stage]:
    """Returns the stages that `config` switches on. The last one trains the final model."""
    stages: dict[str, Stage] = {}
    model = config.model
    if model.translator:
        model = model.model_copy(update={"glosses": bool(data.glosses.entries)})
    common = (config.augment, training_dtype(config.precision))
    if data.for_pretraining is not None:
        card = model_card(config, data, model).model_copy(update={"preprocessing": data.for_pretraining.preprocessing})
        # An L2 penalty in the gradient would outweigh this small loss, and Adam would shrink the weights to nothing.
        optimizer = config.optimizer.model_copy(update={"decoupled_decay": True})
        settings = config.stages.pretrain
        denoising = Denoising(card, *common, settings)
        stages["pretrain"] = Stage("pretrain", denoising, data.for_pretraining, settings, optimizer)

    def add(name: str, task: Recognition, clips: PreparedClips) -> None:
        task = replace(task, own_loss=loss, weights=config.loss)
        handovers = _handovers(task.card.architecture, stages, config.recognition_stage)
        stages[name] = Stage(name, task, clips, config.stages.of(name), config.optimizer, handovers)

    if config.trains_model and model.glosses and not model.reads_single_frames:
        for name in dict.fromkeys((*model.streams, config.recognition_stage)):
            if config.stages.of(name).epochs:
                recogniser = stage_model(config, name)
                add(name, Recognition(model_card(config, data, recogniser), *common), data.with_glosses())
    if data.split_text:
        # A translator writes one sentence at a time, and the texts of single signs do not add up to one.
        unchained = config.augment.model_copy(update={"chain": 1, "join": 1})
        task = Translation(
            model_card(config, data, model), unchained, common[1], config.stages.translation, data.split_text
        )
        if not (task.trains_encoder or config.recognition_stage in stages or config.weights.start_from):
            raise UserError(
                "stages.translation.backbone_rate is 0, and no earlier stage trains the encoder. "
                "Raise it, or give a trained model as --config.weights.start_from=PATH."
            )
        add("translation", task, data.main)
    if config.student.enabled:
        distillation = _distillation(config, data)
        taught = distillation.settings.teacher_weight > 0
        if taught and not (config.recognition_stage in stages or config.weights.start_from):
            raise UserError(
                f"The student has no teacher. Raise stages.{config.stages.key(config.recognition_stage)}.epochs, "
                "or give a trained model as --config.weights.start_from=PATH."
            )
        add("distil", distillation, data.main)
    return list(stages.values())


def _distillation(config: Config, data: TrainingData) -> Distillation:
    common = (config.augment, training_dtype(config.precision))
    heads_only = config.model.model_copy(update={"apn": False, "front_end_ctc": False})
    card = model_card(config, data, config.student.architecture(config.model))
    frames_only = card.preprocessing.model_copy(update={"keypoint_count": None, "feature_count": None})
    card = card.model_copy(update={"preprocessing": frames_only, "keypoint_extractor": None})
    return Distillation(card, *common, config.stages.distil, Recognition(model_card(config, data, heads_only), *common))


def model_card(config: Config, data: TrainingData, model: ModelConfig) -> ModelCard:
    """Returns the card of a model that is to be trained. Its decoding is greedy until a decoding is chosen on dev."""
    train = data.main.split("train")
    per_gloss = [
        frames / len(clip.glosses) for clip, frames in zip(train.clips, train.lengths, strict=True) if clip.glosses
    ]
    return ModelCard(
        architecture=model.with_options_of(model.parts),
        preprocessing=data.main.preprocessing,
        keypoint_extractor=data.keypoint_extractor,
        feature_stride=data.main.clips[0].feature_stride,
        row_frames=config.batch.row_frames,
        decoding=Decoding(rule=model.ensemble_heads[-1]) if model.glosses else None,
        protocol=config.protocol,
        glosses=data.glosses.entries,
        synthetic=is_synthetic(config),
        tokens=data.tokens.entries,
        token_limit=min(config.text.max_tokens, 2 * data.longest_text),
        longest_clip=max(train.lengths),
        sign_reach=median(per_gloss) / 2 / data.main.preprocessing.fps if per_gloss else 1.0,
        precision=training_precision(config.precision),
        **Stillness.learnt([entry.activity for entry in train.entries], train.preprocessing.fps)._asdict(),
    )


def _handovers(model: ModelConfig, earlier: Collection[str], recognition_stage: str) -> tuple[Handover, ...]:
    if recognition_stage in earlier:
        return (Handover(recognition_stage),)
    handovers = []
    for head in model.branches:
        if head in earlier:
            handovers.append(Handover(head))
        elif "pretrain" in earlier:
            handovers.append(Handover("pretrain", "conformer", conformer_name(head)))
    return tuple(handovers)


def inherited_variables(stage: Stage, earlier: Mapping[str, Variables]) -> FlatVariables:
    """Returns the variables that a stage takes over from the best weights of the `earlier` stages."""
    return {
        (collection, target or module, *rest): value
        for name, source, target in stage.handovers
        for (collection, module, *rest), value in flatten_dict(earlier[name]).items()
        if source in (None, module)
    }
