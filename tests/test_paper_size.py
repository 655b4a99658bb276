"""The full-size models: they train, and the benchmark's baselines are the same size."""

import math

import jax
import numpy as np
import optax
import pytest
from helpers import need_module

from benchmarks import ours, work
from consign_jax import UserError
from consign_jax.batching.plan import BatchShape, Piece
from consign_jax.config_file import resolve_config
from consign_jax.devices.mesh import mesh_for
from consign_jax.training.start import overlay, starting_point
from consign_jax.training.state import flattened, initial_state, make_step, random_key, unflattened


def small_batch(task, frames):
    return ours.make_collator(task, BatchShape(1, frames, 1, task.card.architecture.stride))(
        [[Piece(0, 0, frames, frames)]]
    )


def take_steps(task, batch, taken, steps):
    """The losses, and the weights that got no finite gradient."""
    optimizer, key = optax.sgd(1.0, momentum=0.5), random_key(0)
    state = jax.jit(lambda taken: initial_state(overlay(task.initialize(key, batch), taken), optimizer))(taken)
    state, step, losses = (
        flattened(jax.device_get(state), task.rate, mesh_for(1)),
        make_step(task.loss, optimizer, mesh_for(1)),
        [],
    )
    for _ in range(steps):
        state, metrics = step(state, batch, key, 1e-5, None)
        losses.append(float(metrics["loss"]))
    assert not state.skipped
    gradients = jax.tree.leaves_with_path(optax.tree.get(unflattened(state).optimizer, "trace"))
    return losses, [jax.tree_util.keystr(path) for path, x in gradients if not (x.any() and np.isfinite(x).all())]


@pytest.mark.long
def test_the_paper_size_consignformer_takes_a_joint_step_in_bfloat16():
    task = ours.make_task(work.MODELS["train_joint"], "bfloat16")
    # These reach only batch norms, which take any bias away again: their true gradient is zero.
    cancelled = {
        f"['{stream}_apn']['level2_{part}']['taps']['bias']"
        for stream in ("rgb", "heatmap")
        for part in ("temporal", "rising")
    }
    assert set(take_steps(task, small_batch(task, 8), {}, 1)[1]) <= cancelled


def test_the_paper_size_translator_learns_from_the_imagenet_weights():
    try:
        config, start = starting_point(resolve_config("phoenix14t_translation", {"model.encoder.input": "rgb"}))
    except UserError as error:
        if "could not be downloaded" not in str(error):
            raise
        pytest.skip(f"the ResNet-18 download failed: {error}")
    assert sum(x.size for key, x in start.variables.items() if key[0] == "params") == 11_176_512
    task = ours.make_task(config.model.model_copy(update={"dropout": 0.0}))
    losses, without_gradient = take_steps(task, small_batch(task, 3), start.variables, 3)
    assert losses[2] < losses[0] and without_gradient == []


@pytest.mark.parametrize("name", ["train_joint", "train_translation"])
def test_a_pytorch_baseline_has_as_many_weights_as_our_model(name):
    torch, config = need_module("torch"), work.MODELS[name]
    from baselines.pytorch_models import ConSignformer, Translator

    task = ours.make_task(config)
    shapes = jax.eval_shape(task.initialize, random_key(0), small_batch(task, 4))["params"]
    with torch.device("meta"):
        model = Translator(1086, 2888) if config.translator else ConSignformer(1086, config.streams, True)
    # PyTorch's fused projections give the keys a bias, which changes nothing.
    key_biases = 512 * (2 if config.translator else 9)
    assert sum(x.numel() for x in model.parameters()) - key_biases == sum(
        math.prod(x.shape) for x in jax.tree.leaves(shapes)
    )
