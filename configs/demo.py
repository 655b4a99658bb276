"""The whole recipe on a small synthetic corpus that it draws itself. Minutes on a CPU, with no download.

consign --config demo
"""

from ml_collections import ConfigDict

from consign_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.data.synthetic.clips = (240, 36, 36)
    config.model.update(
        streams=("rgb", "keypoints"),
        image_size=32,
        s3d_width=0.25,
        s3d_depth=(1, 1),
        width=64,
        layers=1,
        heads=4,
        kernel_size=5,
    )
    config.augment.update(stretch=(0.8, 1.2), crop_area=(0.8, 1.1), crop_aspect=(0.9, 1.1), colour_probability=0.8)
    config.batch.update(row_frames=120, max_clips=4)
    config.optimizer.update(betas=(0.9, 0.98), weight_decay=0.05, decoupled_decay=True, warmup=0.1, clip_norm=5.0)
    config.stages.pretrain.update(epochs=3, learning_rate=4e-3, validate_every=3)
    config.stages.rgb.update(epochs=8, learning_rate=4e-3, validate_every=2)
    config.stages.keypoints.update(epochs=4, learning_rate=4e-3, validate_every=2)
    config.stages.joint.update(epochs=4, learning_rate=3e-3, validate_every=2)
    config.decoding.beam_widths = (0, 5)
    return config
