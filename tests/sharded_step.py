"""A step in an accelerator's forms, with two rows over eight devices, against the same step on one."""

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 8)

if __name__ == "__main__":
    import optax
    from helpers import assert_trees_close, plain_card, random_variables
    from test_models import PACKED, PREPROCESSING, SMALL, make_batch

    from consign_jax.config import AugmentConfig, ModelConfig, TranslationConfig
    from consign_jax.devices import mesh as meshes
    from consign_jax.training import state as training
    from consign_jax.training.tasks.translation import Translation

    meshes.platform_of = training.platform_of = lambda mesh: "gpu"
    training.compiler_options = lambda mesh: {}
    config = ModelConfig(**SMALL, translator="consignformer")
    card = plain_card(config, PREPROCESSING, glosses=tuple("ABC"), tokens=tuple("xyz"))
    task = Translation(card, AugmentConfig(keypoint_noise=0.01), np.float32, TranslationConfig(), list)
    batch = jax.tree.map(lambda x: x[:2], make_batch([*PACKED[:2], (1, 0, 8)], config))
    batch, key = batch._replace(tokens=batch.labels, token_lengths=batch.label_lengths), training.random_key(0)
    # With this optimiser, the state holds the gradients.
    optimizer, results = optax.sgd(1.0, momentum=0.5), []
    start = training.initial_state(random_variables(lambda key: task.initialize(key, batch)), optimizer)
    for count in (1, 8):
        mesh = meshes.mesh_for(2, jax.devices()[:count])
        arguments = (training.flattened(jax.device_get(start), task.rate, mesh), batch, key, 0.0, None)
        step = training.make_step(task.loss, optimizer, mesh)
        state = training.unflattened(step(*arguments)[0])
        results.append((state.optimizer, state.variables["batch_stats"]))
    assert not state.skipped
    assert_trees_close(*results, 5e-3)
