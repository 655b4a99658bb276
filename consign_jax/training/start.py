"""Loads the weights that a run starts from: a published backbone, a trained model, or a pretrained Conformer."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from consign_jax.config import Config, ModelConfig, Preprocessing
from consign_jax.config_file import resolve_config
from consign_jax.errors import UserError
from consign_jax.models.build import DECODER
from consign_jax.models.consignformer import build_front_end, conformer_name, front_end_name
from consign_jax.models.frame_encoder import RESNET
from consign_jax.models.resnet import first_modules
from consign_jax.progress import log
from consign_jax.storage.checkpoints import load_variables
from consign_jax.storage.model_folder import ModelCard, load_model
from consign_jax.storage.pretrained import import_resnet18, weights_file
from consign_jax.storage.workdir import Workdir
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.types import FlatVariables, ModulePath, Variables

_CONFORMER_SIZES = ("width", "layers", "heads", "expansion", "kernel_size")
_FRONT_END_SIZES = ("image_size", "heatmap_size", "heatmap_sigma", "s3d_width", "s3d_depth", "cosine_classifier")


@dataclass(frozen=True)
class Start:
    variables: FlatVariables = field(default_factory=dict)
    card: ModelCard | None = None  # This is the card of the model that is being fine-tuned, if there is one.

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for key in sorted(self.variables):
            digest.update(repr(key).encode() + self.variables[key].tobytes())
        return digest.hexdigest()[:24] if self.variables else "random"

    def fitted_to(self, new: ModelCard) -> FlatVariables:
        """Returns the starting variables, adapted to the model of the card `new`.

        The classifiers and the token embedding are rearranged for the new vocabularies. Layers that read inputs of
        another layout are left out.
        """
        if self.card is None:
            return self.variables
        by_gloss = _known_columns(self.card.glosses, new.glosses, "glosses")
        by_token = _known_columns(self.card.tokens, new.tokens, "tokens")
        unfit = _unfit_modules(self.card.preprocessing, new)
        fitted = {}
        for key, value in self.variables.items():
            if key[1].endswith("_classifier") or key[1:3] in ((DECODER, "classifier"), (DECODER, "embedding")):
                columns = by_token if key[1] == DECODER else by_gloss
                fitted[key] = np.where(columns >= 0, value[..., columns], np.float32(0))
            elif not any(key[1 : 1 + len(layer)] == layer for layer in unfit):
                fitted[key] = value
        if len(fitted) < len(self.variables):
            log.warning("the model was trained on inputs of another layout: its first layer for them starts afresh")
        return fitted


def starting_point(config: Config, keeps_cmra: bool = False) -> tuple[Config, Start]:
    """Loads the starting weights, and returns the config with the sizes of the model that it starts from, if any.

    Cross-modal attention (CMRA) is switched off if that model was trained without it. `keeps_cmra` prevents that, for a
    run that has already begun with CMRA.
    """
    if not config.trains_model:
        return config, Start()
    if config.weights.start_from is None:
        return config, Start(
            _resnet_variables(config) if config.model.reads_single_frames else _stream_variables(config)
        )
    folder = Workdir(Path(config.weights.start_from).expanduser())
    pretrained = folder.best("pretrain") / "weights"
    if pretrained.exists() and (stored := folder.stored_config()) and not stored.trains_model:
        _check_same_encoder(config.model, stored.model, folder.path)
        config = _with_sizes(config, stored.model, _CONFORMER_SIZES)
        conformer = {key: x for key, x in flatten_dict(load_variables(pretrained)).items() if key[1] == "conformer"}
        copies = {
            (key[0], conformer_name(head), *key[2:]): value
            for head in config.model.branches
            for key, value in conformer.items()
        }
        return config, Start(copies | _stream_variables(config))

    card, variables, _ = load_model(folder.path)
    _check_same_encoder(config.model, card.architecture, folder.path)
    if not set(config.model.used_streams) <= set(card.architecture.streams):
        streams = ",".join(card.architecture.streams)
        raise UserError(f"The model in {folder.path} has the streams {streams}. Give --config.model.streams={streams}.")
    translator_sizes = ("encoder", "decoder") if config.model.translator and card.architecture.translator else ()
    # CMRA has no weights. A model that was trained without it would still load with it, but compute something else.
    attention = ("cmra",) if config.model.cmra and not keeps_cmra else ()
    # Lateral connections can be added to a model, but it would not work as it did without those that it has.
    lateral = (
        ("lateral",)
        if card.architecture.lateral_streams and set(card.architecture.lateral_streams) <= set(config.model.streams)
        else ()
    )
    taken = _CONFORMER_SIZES + _FRONT_END_SIZES + translator_sizes + attention + lateral
    config = _with_sizes(config, card.architecture, taken)
    parts = {*config.model.streams, *[config.model.decoder_kind] * bool(translator_sizes)}
    options = dict(config.model.options) | {name: x for name, x in card.architecture.options if name in parts}
    config = resolve_config(
        config.model_copy(update={"model": config.model.model_copy(update={"options": tuple(options.items())})})
    )
    if fresh := {f"{s}_apn" for s in config.model.pyramid_streams} - set(card.architecture.all_heads):
        log.warning(f"the model in {folder.path} has no {' or '.join(sorted(fresh))}, which will start afresh")
    return config, Start(flatten_dict(variables), card)


def overlay(initial: Variables, taken: FlatVariables) -> Variables:
    """Returns the `initial` variables with the `taken` values in their places.

    Values for modules that the model lacks are skipped. Any other value that does not fit is an error.
    """
    variables = flatten_dict(initial)
    for key, value in taken.items():
        if key[1] in initial.get(key[0], ()):
            if key not in variables or variables[key].shape != value.shape:
                raise UserError(f"The starting weight {'/'.join(key)} {value.shape} has no place in this model.")
            variables[key] = value
    return unflatten_dict(variables)


def _known_columns(old: Sequence[str], new: Sequence[str], what: str) -> np.ndarray:
    """Returns each new class's number in the old vocabulary, or -1 if the old vocabulary lacks it."""
    numbers = Vocabulary(old).numbers
    columns = np.array([0, *(numbers.get(entry, -1) for entry in new)])
    if new:
        log.info(f"fine-tuning: {(columns > 0).sum()} of {len(new)} {what} are known to the model")
    if dropped := len(old) - (columns > 0).sum():
        log.warning(f"fine-tuning: the new model will not have {dropped} of the old one's {len(old)} {what}")
    return columns


def _check_same_encoder(wanted: ModelConfig, stored: ModelConfig, folder: Path) -> None:
    kinds = [model.translator if model.reads_single_frames else "consignformer" for model in (wanted, stored)]
    if kinds[0] != kinds[1]:
        raise UserError(f"The model in {folder} has the encoder {kinds[1]}, and this config trains {kinds[0]}.")


def _with_sizes(config: Config, model: ModelConfig, names: tuple[str, ...]) -> Config:
    """Returns the config with the settings `names` taken from `model`.

    It also switches pretraining off, because the Conformers already have weights.
    """
    frozen = {"frozen_layers": config.model.encoder.frozen_layers}
    model = model.model_copy(update={"encoder": model.encoder.model_copy(update=frozen)})
    sizes = {name: getattr(model, name) for name in names if getattr(model, name) != getattr(config.model, name)}
    taken = "".join(f", model.{name}={value}" for name, value in sizes.items())
    log.info(f"starting from {config.weights.start_from}: no pretraining{taken}")
    pretrain = config.stages.pretrain.model_copy(update={"epochs": 0})
    stages = config.stages.model_copy(update={"pretrain": pretrain})
    return config.model_copy(update={"model": config.model.model_copy(update=sizes), "stages": stages})


def _resnet_variables(config: Config) -> FlatVariables:
    encoder = config.model.encoder
    if config.weights.resnet is None:
        return {}
    if encoder.resnet_width != 1:
        raise UserError(
            "Published ResNet-18 weights fit only the full width. "
            "To train a narrower one from a random start, give --config.weights.resnet=None."
        )
    variables = import_resnet18(weights_file(config.weights.resnet, "--config.weights.resnet", config.data.cache))
    kept = first_modules(encoder.resnet_layers)
    return {(key[0], RESNET, *key[1:]): value for key, value in flatten_dict(variables).items() if key[1] in kept}


def _stream_variables(config: Config) -> FlatVariables:
    return {
        (collection, front_end_name(stream), *path): value
        for stream in config.model.streams
        for (collection, *path), value in build_front_end(config.model, stream).starting_variables(config).items()
    }


def _unfit_modules(old: Preprocessing, new: ModelCard) -> list[ModulePath]:
    model = new.architecture
    return [
        (front_end_name(stream), *path)
        for stream in model.used_streams
        for path in build_front_end(model, stream).unfit_modules(old, new.preprocessing)
    ]
