"""Compiles a stage's step so that it fits the device's memory."""

import os
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax.sharding import Mesh

from consign_jax.devices.mesh import from_all_hosts
from consign_jax.devices.precision import first_loss_scale
from consign_jax.errors import is_out_of_memory
from consign_jax.progress import log
from consign_jax.training.state import TrainState, make_step, random_key
from consign_jax.training.tasks.task import Task
from consign_jax.types import Batch

# A step may plan to use this share of the memory. The rest is for what the compiler's plan leaves out: cuDNN's
# workspace, the batches that are being transferred, and fragmentation.
_USABLE_SHARE = 0.9


class FittedStep(NamedTuple):
    run: jax.stages.Compiled
    remat: bool


def fitted_step(
    task: Task, optimizer: optax.GradientTransformation, mesh: Mesh, state: TrainState, batch: Batch, limit: int
) -> FittedStep:
    """Compiles the training step for a device with `limit` bytes of memory.

    If the task sets `remat`, that setting is followed. Otherwise, activations are recomputed only if the step would not
    fit without that.
    """

    def lower(remat: bool) -> jax.stages.Lowered:
        rest = (jax.eval_shape(lambda: random_key(0)), np.float32(0), first_loss_scale(task.dtype))
        return make_step(task.with_remat(remat).loss, optimizer, mesh).lower(state, batch, *rest)

    remat = task.card.architecture.remat
    if remat is not None:
        return FittedStep(lower(remat).compile(), remat)
    try:
        plain = lower(False).compile()
    except Exception as error:
        # Compiling can itself run out of memory, because a GPU's compiler tries kernels out on arrays of full size.
        if not is_out_of_memory(error):
            raise
        plain = None
    # All hosts must run the same program, even if their GPUs differ.
    [too_large] = from_all_hosts(plain is None or planned_bytes(plain) > _USABLE_SHARE * limit)
    if plain is not None and not too_large:
        return FittedStep(plain, False)
    log.info(f"the step is too large for the device's {limit / 2**30:.1f} GiB as it is: activations will be recomputed")
    return FittedStep(lower(True).compile(), True)


def planned_bytes(compiled: jax.stages.Compiled) -> int:
    """Returns the bytes of memory that the compiler plans to use on each device."""
    plan: Any = compiled.memory_analysis()
    return plan.temp_size_in_bytes + plan.argument_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes


def memory_limit() -> int:
    """Returns the bytes that JAX may use on this host's smallest device.

    Devices that state no limit get equal shares of the host's memory.
    """
    devices = jax.local_devices()
    shared = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // len(devices)
    return min((device.memory_stats() or {}).get("bytes_limit", shared) for device in devices)
