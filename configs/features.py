"""The paper's Conformer on precomputed features: signjoey's files, or the output of `consign features`.

consign --config features --config.data.root=PATH
"""

from ml_collections import ConfigDict

from consign_jax.configs._full_size import full_size_config


def get_config() -> ConfigDict:
    config = full_size_config()
    config.model.streams = ("features",)
    config.stages.pretrain.epochs = 0
    return config
