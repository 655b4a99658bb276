"""Exports a model as safetensors weights and a StableHLO function, which need no part of this package."""

import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict
from jaxtyping import Array

from consign_jax.errors import UserError
from consign_jax.files.atomic import atomic_path
from consign_jax.inference.network import Network, encode
from consign_jax.inference.translation import search_texts
from consign_jax.models.build import DECODER
from consign_jax.ops.forms import with_forms_of_any_platform
from consign_jax.ops.resampling import planes_of
from consign_jax.recordings import layouts
from consign_jax.recordings.flow import stored_side
from consign_jax.recordings.frames import heatmap_centres
from consign_jax.recordings.framing import Box
from consign_jax.storage.model_folder import EXPORTED_WEIGHTS, load_model, save_decoding
from consign_jax.types import FEATURES, Batch, length_discount


def export_model(model: str | Path, folder: Path) -> None:
    if folder.exists():
        raise UserError(f"{folder} exists. Give a new folder.")
    stored = load_model(model)
    network = Network(stored, jnp.float32)
    function = jax.jit(lambda inputs: _run(network, stored.variables, inputs))
    exported = jax.export.export(function, platforms=("cpu", "cuda", "tpu"))(_signature(network))
    weights = {
        name: np.ascontiguousarray(x).reshape(x.shape) for name, x in flatten_dict(stored.variables, sep="/").items()
    }
    with atomic_path(folder) as partial:
        save_decoding(partial, stored.card, stored.language_model)
        (partial / EXPORTED_WEIGHTS).write_bytes(safetensors.numpy.save(weights))
        (partial / "model.stablehlo").write_bytes(exported.serialize())


def _signature(network: Network) -> dict[str, jax.ShapeDtypeStruct]:
    settings, [frames] = network.card.preprocessing, jax.export.symbolic_shape("frames")
    shapes: dict[str, tuple[Any, ...]] = {}
    if settings.stored_size and settings.flow:
        shapes["flow"] = ((frames, *[stored_side(settings.stored_size)] * 2, 2), np.uint8)
    elif settings.stored_size:
        shapes["frames"] = ((frames, *settings.stored_size[::-1], 3), np.uint8)
    if settings.keypoint_count:
        shapes["keypoints"] = ((frames, settings.keypoint_count, 3), np.float32)
    if settings.feature_count:
        shapes["features"] = ((frames, settings.feature_count), np.float32)
    return {name: jax.ShapeDtypeStruct(*shape) for name, shape in shapes.items()}


def _run(network: Network, variables: Any, inputs: dict[str, Array]) -> dict[str, Array]:
    """Runs the model on one clip, which gets a row of its own."""
    card, settings, fields = network.card, network.card.preprocessing, dict(inputs)
    if "keypoints" in fields:
        placed = Box.fitting(settings.frame_size, settings.aspect).place(layouts.positions(fields.pop("keypoints")))
        fields["points"], fields["joints"] = heatmap_centres(placed, settings), layouts.joints(placed)
    frames, stride = next(iter(inputs.values())).shape[0], card.architecture.stride
    padded = stride * ((frames - 1) // stride + 1)
    source = jnp.minimum(jnp.arange(padded), frames - 1)
    row: dict[str, Any] = {name: fields[name][source][None] for name in card.architecture.inputs}
    if "frames" in row:
        row["frames"] = planes_of(row["frames"])
    batch = Batch(jnp.zeros((1, 1), jnp.int32), jnp.full((1, 1), padded, jnp.int32), row)
    names = (*card.architecture.ensemble_heads, FEATURES)
    forward = functools.partial(encode, network.encoder, settings, names, variables)
    outputs = {name: x[0] for name, x in with_forms_of_any_platform(forward, batch).items()}
    if card.architecture.translator:
        encoded, (width, penalty) = outputs[FEATURES], card.text_decoding.model_dump().values()
        arguments = (variables["params"][DECODER], encoded[None], jnp.full(1, encoded.shape[0]), penalty)
        texts = search_texts(network.decoder, card.token_limit, *arguments, width=width)
        length = (texts.log_probs[0] / length_discount(jnp.arange(card.token_limit + 2), penalty)).argmax()
        outputs["tokens"] = jnp.where(jnp.arange(card.token_limit + 1) < length, texts.tokens[0, length], 0)
    return outputs
