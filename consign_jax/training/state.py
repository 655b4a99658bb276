"""Defines the training state, its optimiser, and the pure step function that advances it."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array

from consign_jax.config import OptimizerConfig
from consign_jax.devices.mesh import batch_shardings, compiler_options, platform_of, replicated, tracing_for
from consign_jax.devices.precision import next_loss_scale
from consign_jax.training.flat import Flat, Rate
from consign_jax.types import Batch, Variables

# A loss function takes the variables, a batch and a key. It returns the loss, the new batch statistics and the named
# parts of the loss.
LossFunction = Callable[[Variables, Batch, Array], tuple[Array, tuple[Any, dict[str, Array]]]]
# The collections that make up a model.
MODEL = ("params", "batch_stats")
# The metric that gives the next step its loss scale.
LOSS_SCALE = "loss_scale"


class TrainState(NamedTuple):
    """The state that a training step advances.

    In checkpoints, its variables are nested dicts of arrays. The step function takes the form that `flattened` returns.
    """

    step: Array
    variables: Variables  # "params", "batch_stats", and any other collection that a task only reads
    optimizer: Any
    skipped: Array  # This counts the steps that were dropped because they were not finite.
    skipped_in_a_row: Array


def random_key(seed: int) -> Array:
    # The default generator takes several times as long to compile.
    return jax.random.key(seed, impl="rbg")


def learning_rates(peak: float, warmup: float, steps: int) -> np.ndarray:
    """Returns the learning rate of each step.

    It rises linearly over the first `warmup` share of the steps, and then decays along a cosine.
    """
    return np.asarray(
        jax.jit(optax.warmup_cosine_decay_schedule(0.0, peak, int(warmup * steps), steps))(np.arange(steps))
    )


def make_optimizer(config: OptimizerConfig) -> optax.GradientTransformation:
    """Returns Adam with the paper's L2 penalty in the gradient, or AdamW if `decoupled_decay` is set.

    Its learning rate is 1, because the step function applies the real rate.
    """
    adam, decay = optax.scale_by_adam(*config.betas), optax.add_decayed_weights(config.weight_decay)
    return optax.chain(
        optax.clip_by_global_norm(config.clip_norm) if config.clip_norm else optax.identity(),
        *((adam, decay) if config.decoupled_decay else (decay, adam)),
        # The constant rate is given as a schedule, because checkpoints hold a schedule's step count.
        optax.scale_by_learning_rate(lambda count: 1.0),
    )


def model_variables(state: TrainState) -> Variables:
    """Returns the model's variables from a flattened state.

    They are copied to the host, so the next step cannot overwrite them.
    """
    return unflattened({name: state.variables[name] for name in MODEL})


def flattened(state: TrainState, rate: Rate, mesh: Mesh) -> TrainState:
    """Returns the state with the model's variables and the optimiser's moments joined into `Flat` vectors.

    `rate` gives the factor on each parameter's learning rate. Where it is 0, no gradient is computed.
    """
    flat = functools.partial(Flat.of, rate=rate, outputs_first=platform_of(mesh) == "gpu")
    model = {"params": flat(state.variables["params"]), "batch_stats": Flat.of(state.variables["batch_stats"])}

    def is_like_params(node: Any) -> bool:
        return isinstance(node, dict)

    moments = jax.tree.map(lambda x: flat(x) if is_like_params(x) else x, state.optimizer, is_leaf=is_like_params)
    return state._replace(variables=state.variables | model, optimizer=moments)


def unflattened(state: Any) -> Any:
    """Returns a copy of `state` on the host, with each `Flat` turned back into a nested dict of arrays."""

    def is_flat(node: Any) -> bool:
        return isinstance(node, Flat)

    return jax.tree.map(lambda x: x.tree() if is_flat(x) else x, jax.tree.map(np.array, state), is_leaf=is_flat)


def initial_state(variables: Variables, optimizer: optax.GradientTransformation) -> TrainState:
    zero = jnp.zeros((), jnp.int32)
    return TrainState(zero, variables, optimizer.init(variables["params"]), zero, zero)


def make_step(loss_function: LossFunction, optimizer: optax.GradientTransformation, mesh: Mesh) -> jax.stages.Wrapped:
    """Returns the jitted function `step(state, batch, key, learning_rate, loss_scale) -> (state, metrics)`.

    The state must be flattened. The key and the step count decide the step's randomness. Runs that differ only in seed,
    epochs or learning rate share one compiled program. `loss_scale` is None unless the activations are float16.
    """
    whole = replicated(mesh)

    @functools.partial(
        jax.jit,
        donate_argnums=0,
        in_shardings=(whole, batch_shardings(mesh), whole, whole, whole),
        out_shardings=whole,
        compiler_options=compiler_options(mesh),
    )
    def step(
        state: TrainState, batch: Batch, key: Array, learning_rate: Array, loss_scale: Array | None
    ) -> tuple[TrainState, dict[str, Array]]:
        params, statistics = (state.variables[name] for name in MODEL)
        scale = 1.0 if loss_scale is None else loss_scale

        def objective(params: Flat) -> tuple[Array, Any]:
            params = params.by_rate(lambda x, rate: x if rate else jax.lax.stop_gradient(x))
            variables = state.variables | {"params": params.tree(), "batch_stats": statistics.tree()}
            loss, (updated, parts) = loss_function(variables, batch, jax.random.fold_in(key, state.step))
            return scale * loss, (Flat.of(updated), {"loss": loss, **parts})

        with tracing_for(mesh):
            gradients, (updated, metrics) = jax.grad(objective, has_aux=True)(params)
        # Without the barrier, XLA would gather the vectors anew in each kernel that reads them.
        gradients, updated = jax.lax.optimization_barrier((gradients, updated))
        gradients = jax.tree.map(lambda x: x / scale, gradients)
        updates, moments = optimizer.update(gradients, state.optimizer, params)
        updates = updates.by_rate(lambda x, rate: learning_rate * rate * x)
        changed = {"params": optax.apply_updates(params, updates), "batch_stats": updated}

        metrics["gradient_norm"] = optax.tree.norm(gradients)
        finite = jnp.isfinite(metrics["loss"] + metrics["gradient_norm"] + optax.tree.norm(updated))
        unchanged = {"params": params, "batch_stats": statistics}
        model, moments = optax.tree.where(finite, (changed, moments), (unchanged, state.optimizer))
        if loss_scale is not None:
            metrics[LOSS_SCALE] = next_loss_scale(loss_scale, finite)
        in_a_row = jnp.where(finite, 0, state.skipped_in_a_row + 1)
        return TrainState(state.step + 1, state.variables | model, moments, state.skipped + ~finite, in_a_row), metrics

    return step
