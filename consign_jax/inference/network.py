"""Runs a model over clips of any length."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array

from consign_jax.batching.loader import Collator, Records, load_batches, placements
from consign_jax.batching.plan import BatchShape, Rows, plan_evaluation
from consign_jax.config import Preprocessing
from consign_jax.decoding.batches import bucket
from consign_jax.decoding.ensemble import Decoder, HeadOutputs
from consign_jax.devices.mesh import compiler_options, mesh_for, own_share, replicated, to_devices, tracing_for
from consign_jax.errors import memory_explained
from consign_jax.inference.stitching import Outputs, join_windows
from consign_jax.inference.translation import TextSearch
from consign_jax.models.build import DECODER, Encoder, build_decoder, build_encoder
from consign_jax.models.inputs import model_inputs
from consign_jax.progress import progress_bar
from consign_jax.storage.model_folder import StoredModel
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.types import FEATURES, GAP, STRIDE, Batch, Variables

_SHORTEST_ROW = 64
_HELD_BYTES = 128 * 2**20


class Network:
    @memory_explained()
    def __init__(
        self, model: StoredModel, dtype: DTypeLike, shape: BatchShape | None = None, workers: int | None = None
    ) -> None:
        """If no batch `shape` is given, each call chooses one that suits its input."""
        self.card = card = model.card
        self.glosses, self.tokens = Vocabulary(card.glosses), Vocabulary(card.tokens)
        self.encoder = build_encoder(card.architecture, len(card.glosses), dtype)
        self.decoder = build_decoder(card.architecture, len(card.tokens), dtype)
        self.variables = jax.device_put(model.variables, replicated())
        self._language_model = jax.device_put(model.language_model)
        self._shape, self._workers = shape, workers

    def text_search(self, encoded: Sequence[np.ndarray]) -> TextSearch:
        return TextSearch(self.decoder, self.variables["params"][DECODER], self.tokens, self.card.token_limit, encoded)

    def frames_at_once(self, heads: Sequence[str]) -> int:
        """Returns the number of frames for which the outputs of `heads` may be held in memory at once."""
        model = self.card.architecture
        values = sum(model.width if head == FEATURES else self.glosses.classes for head in heads)
        return model.stride * _HELD_BYTES // (4 * max(values, model.width))

    def gloss_decoder(self, outputs: HeadOutputs) -> Decoder:
        return Decoder(outputs, self.card.architecture.ensemble_heads, self._language_model)

    @memory_explained()
    def outputs(
        self, records: Records, lengths: Sequence[int], heads: Sequence[str], shape: BatchShape | None = None
    ) -> dict[str, list[np.ndarray]]:
        """Returns log-probabilities `[steps, classes]`, indexed by head and then by clip.

        Only the given `heads` are computed. For `FEATURES`, the result is the encoder's output `[steps, width]`.
        """
        shape = shape or self._shape or self._shape_for(lengths)
        windows: list[dict[int, Outputs]] = [{} for _ in lengths]
        for rows, on_device in self._run(records, plan_evaluation(lengths, shape), shape, tuple(heads)):
            outputs = jax.device_get(on_device)
            for row, _, frames, piece in placements(rows, shape):
                steps = slice(frames.start // shape.stride, frames.stop // shape.stride)
                windows[piece.clip][piece.first // shape.stride] = {h: x[row, steps].copy() for h, x in outputs.items()}
        joined = [join_windows(windows.pop()) for _ in lengths][::-1]
        return {head: [clip[head] for clip in joined] for head in heads}

    def row_of(self, frames: int) -> BatchShape:
        """Returns a batch shape with one row of `frames` per device, or the network's own if its rows are as long."""
        if self._shape and self._shape.row_frames == frames:
            return self._shape
        return BatchShape(jax.device_count(), frames, max(1, frames // (GAP + STRIDE)), self.card.architecture.stride)

    def _shape_for(self, lengths: Sequence[int]) -> BatchShape:
        """Returns a batch shape for clips of these lengths. A small input gets a short row, in one of a few sizes."""
        needed = sum(lengths) + (GAP + STRIDE) * (len(lengths) - 1)
        return self.row_of(min(self.card.row_frames, bucket(needed, _SHORTEST_ROW)))

    def _run(
        self, records: Records, plan: Sequence[Rows], shape: BatchShape, heads: tuple[str, ...]
    ) -> Iterator[tuple[Rows, dict[str, Array]]]:
        """Yields each result after starting the next batch, so that the device works while the host unpacks."""
        collator = Collator(
            records, shape, self.card.architecture.inputs, share=own_share(shape.rows, shape.row_frames)
        )
        batches = load_batches(plan, collator, self._workers, to_devices)
        forward = functools.partial(
            make_forward(mesh_for(shape.rows)), self.encoder, self.card.preprocessing, heads, self.variables
        )
        pending = None
        with closing(batches), progress_bar(desc="recognise", unit="batch", total=len(plan), leave=False) as bar:
            for rows, batch in zip(plan, batches, strict=True):
                outputs = forward(batch)
                if pending:
                    yield pending
                pending = (rows, outputs)
                bar.update()
            if pending:
                yield pending


@functools.cache
def make_forward(mesh: Mesh) -> jax.stages.Wrapped:
    """Returns `encode`, jitted for `mesh`.

    Every host gets every row's outputs, so all hosts score the same clips and make the same decisions.
    """

    def forward(*arguments: Any) -> dict[str, Array]:
        with tracing_for(mesh):
            return encode(*arguments)

    return jax.jit(
        forward, static_argnums=(0, 1, 2), out_shardings=replicated(mesh), compiler_options=compiler_options(mesh)
    )


def encode(
    encoder: Encoder, preprocessing: Preprocessing, heads: tuple[str, ...], variables: Variables, batch: Batch
) -> dict[str, Array]:
    inputs = model_inputs(batch, encoder.config, preprocessing, encoder.dtype)
    results = encoder.apply(variables, inputs, train=False, outputs=heads)
    assert isinstance(results, dict)
    return {head: x.astype(np.float32) if head == FEATURES else jax.nn.log_softmax(x) for head, x in results.items()}
