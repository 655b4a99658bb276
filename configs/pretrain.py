"""Stage 1 alone, at the paper's size: a Conformer learns to denoise the keypoints of any corpus, with no labels.

consign --config pretrain --config.data.root=PATH
consign --config phoenix14t --config.data.root=OTHER --config.weights.start_from=runs/pretrain
"""

from ml_collections import ConfigDict

from consign_jax.configs._full_size import full_size_config


def get_config() -> ConfigDict:
    config = full_size_config()
    for name, stage in config.stages.items():
        if name != "pretrain":
            stage.epochs = 0
    return config
