"""Saves and loads a trained model as a self-contained folder.

The folder holds `model.json`, the Orbax folder `weights/`, and an n-gram language model if the model has one.
"""

import json
import math
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from consign_jax.config import Decoding, ModelConfig, Preprocessing, Settings, TextDecoding
from consign_jax.decoding.ensemble import ensemble_rules
from consign_jax.decoding.language_model import LanguageModel
from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path, write_json, write_text
from consign_jax.models.build import DECODER
from consign_jax.recordings.motion import Stillness
from consign_jax.storage.checkpoints import load_variables, save_variables
from consign_jax.storage.formats import FORMAT_VERSION, check_format
from consign_jax.types import Precision, ProtocolName, Variables

EXPORTED_WEIGHTS = "weights.safetensors"
_LANGUAGE_MODEL = "language_model.safetensors"


class ModelCard(Settings):
    """The contents of `model.json`: all that a model needs besides its weights."""

    format_version: int = FORMAT_VERSION
    architecture: ModelConfig
    preprocessing: Preprocessing
    keypoint_extractor: str | None = None  # This is None if the training corpus brought its own keypoints.
    feature_stride: PositiveInt = 1  # Each row of the precomputed features in training covered this many frames.
    row_frames: PositiveInt  # The model was trained on stretches of at most this many frames.
    decoding: Decoding | None  # This is None for a model with no glosses.
    # The best decoding that uses no language model. It is set only if the folder has a language model.
    decoding_without_lm: Decoding | None = None
    protocol: ProtocolName = "plain"
    glosses: tuple[str, ...]
    synthetic: bool = False
    tokens: tuple[str, ...] = ()  # This is the vocabulary of a translator's text.
    token_limit: NonNegativeInt = 0  # A translator's search writes at most this many tokens.
    text_decoding: TextDecoding = TextDecoding()
    longest_clip: PositiveInt | None = None  # This is the length of the longest train clip, in frames.
    sign_reach: PositiveFloat = 1.0  # A sign may reach this many seconds past its spike.
    precision: Precision = "float32"  # The activations had this precision when the model was scored.
    # A rest is motion below `least_motion` that lasts longer than `longest_hold` seconds.
    least_motion: float = Stillness().least_motion
    longest_hold: PositiveFloat = Stillness().longest_hold

    @property
    def stillness(self) -> Stillness:
        """The limits that define a rest. A hold may always last as long as two of the corpus's signs."""
        return Stillness(self.least_motion, max(self.longest_hold, 4 * self.sign_reach))

    @property
    def longest_sentence(self) -> int:
        """The largest number of frames that the model reads as one piece."""
        return (
            math.ceil(1.5 * (self.longest_clip or self.row_frames)) if self.architecture.translator else self.row_frames
        )

    @property
    def search_heads(self) -> tuple[str, ...]:
        """The heads that the decoding rule reads."""
        ensemble = self.architecture.ensemble_heads
        return (self.decoding.rule,) if self.decoding and self.decoding.rule in ensemble else ensemble

    @property
    def timing_heads(self) -> tuple[str, ...]:
        """The heads that are used to place a gloss in time."""
        return self.search_heads[-1:] if self.decoding and self.decoding.rule == "rescore" else self.search_heads

    @model_validator(mode="after")
    def _has_its_rule(self) -> Self:
        rule = self.decoding and self.decoding.rule
        if rule not in (ensemble_rules(self.architecture.ensemble_heads) or [None]):
            raise ValueError(f"this model has no decoding rule {rule!r}")
        return self


class StoredModel(NamedTuple):
    card: ModelCard
    variables: Variables
    language_model: LanguageModel | None


def save_model(folder: Path, model: StoredModel) -> None:
    with atomic_path(folder) as partial:
        save_decoding(partial, model.card, model.language_model)
        save_variables(partial / "weights", model.variables)


def save_decoding(folder: Path, card: ModelCard, language_model: LanguageModel | None) -> None:
    """Changes how the model in `folder` decodes. The order of the writes keeps the model loadable throughout."""
    if language_model is not None:
        with atomic_path(folder / _LANGUAGE_MODEL) as partial:
            partial.write_bytes(safetensors.numpy.save(language_model._asdict()))
    _write_card(folder, card)
    if language_model is None:
        (folder / _LANGUAGE_MODEL).unlink(missing_ok=True)


def _write_card(folder: Path, card: ModelCard) -> None:
    """Writes the card as `model.json` for programs, and a summary of it as `README.md` for people."""
    write_json(folder / "model.json", card.model_dump())
    counts = {"glosses": len(card.glosses), "tokens of text": len(card.tokens)}
    vocabulary = " and ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    corpus = "a synthetic corpus of drawn, invented signs" if card.synthetic else "one corpus"
    write_text(
        folder / "README.md",
        f"# A sign language {'translator' if card.tokens else 'recogniser'}\n\n"
        f"Trained with consign_jax on {corpus}, at {card.preprocessing.fps:g} frames/s. It knows {vocabulary}, "
        "which `model.json` lists.\n\n"
        "It knows only that corpus's language and domain. On other signing, signers or cameras it can be wrong and "
        "still confident. **It is no substitute for an interpreter.**\n",
    )


def load_model(path: str | Path) -> StoredModel:
    """Loads a model. `path` is a model folder, a workdir that holds one, or a folder that `export` wrote."""
    folder = Path(path).expanduser()
    if (folder / "model" / "model.json").is_file():
        folder /= "model"
    card = load_card(folder)
    variables = _load_exported(folder) if (folder / EXPORTED_WEIGHTS).exists() else load_variables(folder / "weights")
    model, parameters = card.architecture, flatten_dict(variables["params"])
    kernels: dict[tuple[str, ...], tuple[str, ...]] = {
        (f"{head}_classifier", "kernel"): card.glosses for head in model.classified
    }
    if model.translator:
        kernels[DECODER, "classifier", "kernel"] = card.tokens
    if any(np.shape(parameters.get(key, 0))[1:] != (len(names) + 1,) for key, names in kernels.items()):
        raise UserError(f"The weights in {folder} do not fit its model.json. Do they come from different runs?")
    return StoredModel(card, variables, _load_language_model(folder) if card.decoding_without_lm else None)


def _load_exported(folder: Path) -> Variables:
    try:
        return unflatten_dict(safetensors.numpy.load_file(folder / EXPORTED_WEIGHTS), sep="/")
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"{folder / EXPORTED_WEIGHTS} is damaged.") from error


def _load_language_model(folder: Path) -> LanguageModel:
    try:
        return LanguageModel(**safetensors.numpy.load_file(folder / _LANGUAGE_MODEL))
    except (OSError, safetensors.SafetensorError, TypeError) as error:
        raise UserError(f"{folder / _LANGUAGE_MODEL} is missing or damaged.") from error


def load_card(folder: Path) -> ModelCard:
    file = folder / "model.json"
    if not file.is_file():
        if (folder / "config.json").is_file():
            raise UserError(f"The run in {folder} has no model yet. Give its training command again to finish it.")
        raise UserError(f"There is no model in {folder}. Give a finished run's workdir, or its model folder.")
    try:
        stored = json.loads(file.read_bytes())
        check_format(file, stored)
        return ModelCard.model_validate(stored)
    except ValueError as error:
        raise UserError(f"{file} is damaged: {error}") from error
