"""Trains our model in a loop of one's own, on our packed and augmented batches.

python examples/own_training_loop.py
"""

import itertools
from typing import Any

import jax
import optax

import consign_jax

config = consign_jax.load_config("demo")
config.model.streams = ("keypoints",)
data = consign_jax.Dataset(config)
model = consign_jax.ConSignformer(len(data.glosses) + 1, data.config.model)
variables = jax.jit(lambda inputs: model.init(jax.random.key(0), inputs, train=False))(next(data.batches()).inputs)
optimizer = optax.adam(2e-3)


@jax.jit
def step(variables: Any, state: Any, batch: consign_jax.PackedBatch, key: jax.Array) -> tuple[Any, Any]:
    def loss(params: Any) -> tuple[jax.Array, Any]:
        logits, statistics = model.apply(
            variables | {"params": params}, batch.inputs, train=True, rngs=key, mutable="batch_stats"
        )
        by_clip = consign_jax.packed_ctc_loss(
            logits["keypoints"], batch.starts, batch.steps, batch.labels, batch.label_lengths
        )
        return by_clip.sum() / (batch.steps > 0).sum(), statistics

    gradients, statistics = jax.grad(loss, has_aux=True)(variables["params"])
    updates, state = optimizer.update(gradients, state)
    return {"params": optax.apply_updates(variables["params"], updates), **statistics}, state


state = optimizer.init(variables["params"])
for number, batch in enumerate(data.batches("train", epochs=5)):
    variables, state = step(variables, state, batch, jax.random.key(number))

best_classes = jax.jit(lambda inputs: model.apply(variables, inputs, train=False)["keypoints"].argmax(-1))
references, hypotheses = [], []
for batch in data.batches("dev"):
    paths = best_classes(batch.inputs).tolist()
    for row, slot in zip(*(batch.clips >= 0).nonzero(), strict=True):
        path = paths[row][batch.starts[row, slot] :][: batch.steps[row, slot]]
        hypotheses.append(" ".join(data.glosses[label - 1] for label, _ in itertools.groupby(path) if label))
        references.append(" ".join(data.clips("dev")[batch.clips[row, slot]].glosses))
print(f"dev WER on the synthetic corpus: {consign_jax.score(references, hypotheses)['wer']:.1f}")
