"""Compiles a benchmark row at the paper's size for an absent card, with the settings that a run would choose on it."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import jax

from benchmarks import ours, work
from benchmarks.cards import CARDS, absent_devices
from benchmarks.kernels import list_kernels, totals
from consign_jax.config import Config
from consign_jax.devices.mesh import batch_shardings, mesh_for, replicated
from consign_jax.devices.precision import training_dtype
from consign_jax.inference.network import make_forward
from consign_jax.training.fitting import fitted_step, planned_bytes
from consign_jax.training.state import flattened, initial_state, make_optimizer, random_key


def estimate(card_name: str, row: str, cards: int = 1) -> tuple[dict[str, Any], str]:
    """Returns the estimated figures for one of the `cards` that share the batch, and the compiled program's text."""
    card, devices, model = CARDS[card_name], absent_devices(card_name, cards), work.MODELS[row]
    task, shape = ours.make_task(model, training_dtype("auto", devices[0]).name), work.batch_shape(model, quick=False)
    mesh, optimizer = mesh_for(shape.rows, devices), make_optimizer(Config().optimizer)
    batch = jax.eval_shape(lambda x: x, ours.make_collator(task, shape)(work.typical_batch(shape)))
    variables = jax.eval_shape(task.initialize, random_key(0), batch)
    started, remat = time.process_time(), False
    if row == "inference":
        placed = _placed((replicated(mesh), batch_shardings(mesh)), (variables, batch))
        program = make_forward(mesh).lower(task.encoder, ours.PHOENIX, model.ensemble_heads, *placed).compile()
    else:
        state = jax.eval_shape(lambda x: flattened(initial_state(x, optimizer), task.rate, mesh), variables)
        program, remat = fitted_step(task, optimizer, mesh, state, batch, card.memory_limit)
    figures = {"precision": str(task.dtype), "remat": remat, "compile_cpu_seconds": time.process_time() - started}
    text = program.as_text()
    assert text is not None
    return {"gib": planned_bytes(program) / 2**30, **totals(list_kernels(text), card), **figures}, text


def _placed(shardings: Any, shapes: Any) -> Any:
    def place(sharding: Any, part: Any) -> Any:
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), part)

    return jax.tree.map(place, shardings, shapes)


if __name__ == "__main__":
    card_name, row, cards, *folder = sys.argv[2:]
    result, text = estimate(card_name, row, int(cards))
    if folder:
        Path(folder[0], f"{row}.hlo").write_text(text)
    print(json.dumps(result))
