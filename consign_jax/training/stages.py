"""The recipe as data: each stage's task, its clips, and where its weights come from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from flax.traverse_util import flatten_dict

from consign_jax.config import Config, ModelConfig, OptimizerConfig, StageConfig
from consign_jax.models.consignformer import ConSignformer
from consign_jax.models.denoiser import Denoiser
from consign_jax.ops.devices import activation_dtype
from consign_jax.pipeline.cache import PreparedClips
from consign_jax.training.data import TrainingData
from consign_jax.training.start import FlatVariables
from consign_jax.training.tasks import Denoising, Recognition, Task
from consign_jax.types import Variables


class Handover(NamedTuple):
    """The module `source` of an earlier stage's best weights becomes this stage's `target`."""

    stage: str
    source: str
    target: str


@dataclass(frozen=True)
class Stage:
    name: str
    task: Task
    clips: PreparedClips
    settings: StageConfig
    optimizer: OptimizerConfig
    handovers: tuple[Handover, ...] = ()


def list_stages(config: Config, data: TrainingData) -> list[Stage]:
    """The stages that `config` switches on. The last one trains the final model."""
    stages = []
    if data.for_pretraining is not None:
        denoiser = Denoiser(config.model, config.stages.pretrain.noise, activation_dtype(config.precision))
        task = Denoising(denoiser, data.for_pretraining.preprocessing, config.augment)
        # An L2 penalty in the gradient would outweigh this small loss, and Adam would shrink the weights to nothing.
        optimizer = config.optimizer.model_copy(update={"decoupled_decay": True})
        stages.append(Stage("pretrain", task, data.for_pretraining, config.stages.pretrain, optimizer))

    if not config.trains_recogniser:
        return stages

    def add(name: str, model: ModelConfig) -> None:
        earlier = {stage.name for stage in stages}
        handovers = []
        for head in model.ensemble_heads:
            if head in earlier:
                modules = [f"{head}_{part}" for part in ("front_end", "conformer", "classifier")]
                handovers += [Handover(head, module, module) for module in modules]
            elif "pretrain" in earlier:
                handovers.append(Handover("pretrain", "conformer", f"{head}_conformer"))
        task = recognition_task(config, data, model)
        stages.append(Stage(name, task, data.main, getattr(config.stages, name), config.optimizer, tuple(handovers)))

    streams = config.model.streams
    if len(streams) == 2:
        for stream in streams:
            if getattr(config.stages, stream).epochs:
                add(stream, config.model.model_copy(update={"streams": (stream,), "apn": False}))
    add(config.final_stage, config.model)
    return stages


def recognition_task(config: Config, data: TrainingData, model: ModelConfig) -> Recognition:
    module = ConSignformer(data.vocabulary.classes, model, activation_dtype(config.precision))
    return Recognition(module, data.main.preprocessing, config.augment, data.vocabulary, config.protocol)


def inherited_variables(stage: Stage, earlier: Mapping[str, Variables]) -> FlatVariables:
    """The part of a stage's variables that it takes over from the `earlier` stages' best."""
    return {
        (collection, target, *rest): value
        for name, source, target in stage.handovers
        for (collection, module, *rest), value in flatten_dict(earlier[name]).items()
        if module == source
    }
