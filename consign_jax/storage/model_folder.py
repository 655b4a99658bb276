"""A trained model as a self-contained folder: `model.json` and Orbax `weights/`."""

import json
from pathlib import Path

from pydantic import PositiveInt

from consign_jax.config import Decoding, ModelConfig, Preprocessing, Settings
from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path, write_json
from consign_jax.storage.checkpoints import load_variables, save_variables
from consign_jax.storage.formats import FORMAT_VERSION, check_format
from consign_jax.types import Variables


class ModelCard(Settings):
    """All that a model needs besides its weights."""

    format_version: int = FORMAT_VERSION
    architecture: ModelConfig
    preprocessing: Preprocessing
    row_frames: PositiveInt  # the longest stretch that it was trained on
    decoding: Decoding
    glosses: tuple[str, ...]
    synthetic: bool = False


def save_model(folder: Path, card: ModelCard, variables: Variables) -> None:
    with atomic_path(folder) as partial:
        write_json(partial / "model.json", card.model_dump())
        save_variables(partial / "weights", variables)


def load_model(path: str | Path) -> tuple[ModelCard, Variables]:
    """`path` is a model folder, or the workdir that holds one."""
    folder = Path(path).expanduser()
    if (folder / "model" / "model.json").is_file():
        folder /= "model"
    return load_card(folder), load_variables(folder / "weights")


def load_card(folder: Path) -> ModelCard:
    file = folder / "model.json"
    if not file.is_file():
        if (folder / "config.json").is_file():
            raise UserError(
                f"The run in {folder} has no model yet. Give its training command again to finish it."
            )
        raise UserError(f"There is no model in {folder}. Give a finished run's workdir, or its model folder.")
    try:
        stored = json.loads(file.read_bytes())
        check_format(file, stored)
        return ModelCard.model_validate(stored)
    except ValueError as error:
        raise UserError(f"{file} is damaged: {error}") from error
