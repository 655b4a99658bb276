"""Runs a recogniser over clips of any length."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array

from consign_jax.config import Preprocessing
from consign_jax.models.consignformer import ConSignformer
from consign_jax.models.inputs import model_inputs
from consign_jax.ops.devices import by_rows
from consign_jax.pipeline.loader import Collator, Records, load_batches, placements
from consign_jax.pipeline.plan import BatchShape, Rows, plan_evaluation
from consign_jax.progress import progress_bar
from consign_jax.types import STRIDE, Batch, Variables

# In place of a head's name, this asks for the vectors that the last head classifies.
FEATURES = "encoded"


@dataclass(frozen=True)
class Network:
    model: ConSignformer
    variables: Variables
    preprocessing: Preprocessing
    workers: int | None = None

    def outputs(
        self, records: Records, lengths: Sequence[int], shape: BatchShape, heads: Sequence[str]
    ) -> dict[str, list[np.ndarray]]:
        """Log-probabilities `[steps, classes]`, by head and then by clip. Other heads are not computed."""
        windows: dict[str, list[dict[int, np.ndarray]]] = defaultdict(lambda: [{} for _ in lengths])
        for rows, outputs in self._run(records, plan_evaluation(lengths, shape), shape, tuple(heads)):
            for head, values in jax.device_get(outputs).items():
                for row, _, start, piece in placements(rows):
                    steps = slice(start // STRIDE, (start + piece.padded) // STRIDE)
                    windows[head][piece.clip][piece.first // STRIDE] = values[row, steps].copy()
        return {head: [join_windows(clip) for clip in windows[head]] for head in heads}

    def _run(
        self, records: Records, plan: Sequence[Rows], shape: BatchShape, heads: tuple[str, ...]
    ) -> Iterator[tuple[Rows, dict[str, Array]]]:
        """Yields each result after starting the next batch, so that the device works while the host unpacks."""
        batches = load_batches(plan, Collator(records, shape, self.model.config.inputs), self.workers)
        pending = None
        with progress_bar(desc="recognise", unit="batch", total=len(plan), leave=False) as bar:
            for rows, batch in zip(plan, batches, strict=True):
                outputs = _forward(
                    self.model, self.preprocessing, heads, self.variables, jax.device_put(batch, by_rows())
                )
                if pending:
                    yield pending
                pending = (rows, outputs)
                bar.update()
            if pending:
                yield pending


def join_windows(windows: dict[int, np.ndarray]) -> np.ndarray:
    """Joins outputs, keyed by their first step, in the middle of each overlap: there both have context."""
    firsts = sorted(windows)
    ends = [first + len(windows[first]) for first in firsts]
    cuts = [0, *((first + end) // 2 for first, end in zip(firsts[1:], ends, strict=False)), ends[-1]]
    return np.concatenate([windows[first][cuts[i] - first : cuts[i + 1] - first] for i, first in enumerate(firsts)])


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _forward(
    model: ConSignformer, preprocessing: Preprocessing, heads: tuple[str, ...], variables: Variables, batch: Batch
) -> dict[str, Array]:
    inputs = model_inputs(batch, model.config, preprocessing, model.dtype)
    results = model.apply(variables, inputs, train=False, classify=heads != (FEATURES,))
    assert isinstance(results, dict)
    if heads == (FEATURES,):
        return {FEATURES: results[model.config.ensemble_heads[-1]].astype(np.float32)}
    return {head: jax.nn.log_softmax(results[head]) for head in heads}
