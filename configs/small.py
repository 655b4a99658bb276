"""A CPU recipe for your own corpus that also reads the pixels: the ISL model, with the keypoints stream.

consign --config small --config.data.root=PATH
"""

from ml_collections import ConfigDict

from consign_jax.configs import isl


def get_config() -> ConfigDict:
    config = isl.get_config()
    config.model.streams = ("rgb", "keypoints")
    config.augment.update(uneven_stretch=True, mirror=0.5)
    # A row holds a sentence of 15 seconds at 25 frames/s.
    config.batch.update(row_frames=384, max_clips=8)
    return config
