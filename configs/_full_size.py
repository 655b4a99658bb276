"""The settings that the full-size recipes share."""

from ml_collections import ConfigDict

from consign_jax import default_config


def full_size_config() -> ConfigDict:
    """Returns the paper's settings, with the changes that make training steady. docs/method.md gives the evidence."""
    config = default_config()
    # Over a long run, batch norm's statistics should cover about a hundred batches, and not ten.
    config.model.norm_momentum = 0.99
    config.augment.uneven_stretch = True
    config.stages.pretrain.target = "pose"
    config.optimizer.warmup = 0.05
    return config
