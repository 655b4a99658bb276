"""Traces what a translator attends to in one clip."""

from typing import Any, NamedTuple

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Float

from consign_jax.batching.loader import Collator
from consign_jax.batching.plan import BatchShape, Piece
from consign_jax.errors import memory_explained
from consign_jax.inference.network import Network
from consign_jax.models.build import DECODER
from consign_jax.models.inputs import model_inputs
from consign_jax.recordings.jpeg import decode_frame
from consign_jax.recordings.records import Record
from consign_jax.types import BOUNDARY, FEATURES

_SHOWN_FRAMES = 12


class AttentionTrace(NamedTuple):
    tokens: tuple[str, ...]  # These form the translation. The decoder has one more place, where it ends the text.
    seconds: float
    self_attention: list[Float[np.ndarray, "heads places places"]]  # one per layer; a recurrent decoder has none
    cross_attention: list[Float[np.ndarray, "heads places steps"]]
    frames: dict[float, np.ndarray]  # a few RGB frames, keyed by their time in seconds; empty without 2D attention
    maps: list[Float[np.ndarray, "H W"]]  # the attention that each pixel of those frames receives


@memory_explained()
def trace_attention(network: Network, record: Record, images: Record) -> AttentionTrace:
    """Translates the clip in `record`, and returns the model's attention weights.

    `images` is the same clip with its frames, which a record of optical flow does not hold.
    """
    card = network.card
    search = network.text_search(network.outputs([record], [record.length], [FEATURES])[FEATURES])
    [translation], [encoded] = search.decode(card.text_decoding), search.encoded
    previous, steps = np.array([[[BOUNDARY, *translation.tokens]]]), np.arange(len(encoded))
    arguments = (previous, encoded[None], steps[None], np.ones((1, 1, len(steps)), bool))
    parameters = {"params": network.variables["params"][DECODER]}
    sown = _intermediates(network.decoder, parameters, *arguments)
    by_kind = {
        kind: [x.reshape(-1, previous.size, x.shape[-1]) for path, x in sown.items() if kind in path]
        for kind in ("self_attention", "cross_attention")
    }
    has_maps = card.architecture.translator == "spatio_temporal" and card.architecture.encoder.attention_2d
    frames, maps = _within_frames(network, record, images) if has_maps else ({}, [])
    seconds = record.length / card.preprocessing.fps
    return AttentionTrace(network.tokens.decode(translation.tokens), seconds, **by_kind, frames=frames, maps=maps)


def _within_frames(
    network: Network, record: Record, images: Record
) -> tuple[dict[float, np.ndarray], list[np.ndarray]]:
    card, count = network.card, min(record.length, _SHOWN_FRAMES)
    piece, shape = Piece(0, 0, record.length, count), BatchShape(1, count, 1, stride=1)
    # These frames are a sample of the clip, not the clip sped up.
    batch = Collator([record], shape, card.architecture.inputs)([[piece]])._replace(speeds=None)
    inputs = model_inputs(batch, card.architecture, card.preprocessing, network.encoder.dtype)
    [weights] = _intermediates(network.encoder, network.variables, inputs, outputs=(FEATURES,)).values()
    stored = images.frames or []
    frames = {
        index / card.preprocessing.fps: decode_frame(stored[index]) for index in piece.source_frames(shape).tolist()
    }
    return frames, list(weights[0].mean((1, 2)))


def _intermediates(module: Any, variables: Any, *inputs: Any, **options: Any) -> dict[tuple[str, ...], np.ndarray]:
    run = jax.jit(lambda *arguments: module.apply(*arguments, train=False, mutable="intermediates", **options)[1])
    return {path: np.asarray(x) for path, (x,) in flatten_dict(run(variables, *inputs)).items()}
