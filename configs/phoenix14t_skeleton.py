"""The skeleton recipe at full size, on RWTH-PHOENIX-Weather 2014T. It reads keypoints alone.

consign --config phoenix14t_skeleton --config.data.root=PATH --config.data.keypoints=phoenix-2014t-keypoints.pkl
"""

from ml_collections import ConfigDict

from consign_jax.configs import phoenix14t, skeleton


def get_config() -> ConfigDict:
    config, paper = skeleton.get_config(), phoenix14t.get_config()
    config.protocol, config.data = paper.protocol, paper.data
    config.model.update(width=384, layers=3, heads=6, expansion=4, kernel_size=5, dropout=0.2, norm_momentum=0.99)
    config.model.options = {"skeleton": {"part_width": 512, "graph": (64, 64, 128)}}
    # In a weather forecast, the mirror image of east is west.
    config.augment.mirror = 0.0
    config.batch.update(paper.batch)
    config.stages.skeleton.update(epochs=60, learning_rate=8e-4, validate_every=2)
    config.decoding.update(paper.decoding)
    return config
