"""The paper's Conformer on precomputed features: signjoey's files, or the output of `consign features`.

consign --config features --config.data.root=PATH
"""

from ml_collections import ConfigDict

from consign_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.streams = ("features",)
    config.stages.pretrain.epochs = 0
    return config
