"""The PHOENIX-2014T recipe, with TwoStream-SLR's lateral connections and self-distillation. It needs a GPU or TPU.

    consign --config phoenix14t_extended --config.data.root=PATH

ConSignformer's paper describes neither, but its scores probably rest on them. docs/method.md says why.
"""

from ml_collections import ConfigDict

from consign_jax.configs import phoenix14t


def get_config() -> ConfigDict:
    config = phoenix14t.get_config()
    config.model.lateral = True
    config.loss.self_distillation = 1.0
    return config
