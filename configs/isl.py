"""A reduced RGB + heatmap ConSignformer for a small corpus on a CPU, sized for the ISL sentences.

    consign --config isl --config.data.root=PATH

docs/results.md has its scores and its running time.
"""

from ml_collections import ConfigDict

from consign_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.update(
        image_size=64,
        heatmap_size=48,
        heatmap_sigma=0.025,
        s3d_width=0.25,
        s3d_depth=(1, 2),
        width=96,
        layers=1,
        heads=4,
        kernel_size=5,
    )
    config.augment.update(
        stretch=(0.8, 1.3),
        crop_area=(0.55, 1.2),
        crop_aspect=(0.85, 1.18),
        shift=0.05,
        rotation=15.0,
        colour_probability=0.8,
        keypoint_noise=0.004,
    )
    config.batch.update(row_frames=100, max_clips=4)
    config.optimizer.update(betas=(0.9, 0.98), weight_decay=0.05, decoupled_decay=True, warmup=0.05, clip_norm=5.0)
    config.stages.pretrain.update(epochs=6, learning_rate=3e-3, validate_every=2)
    config.stages.rgb.update(epochs=28, learning_rate=3e-3, validate_every=2)
    config.stages.heatmap.update(epochs=16, learning_rate=3e-3, validate_every=2)
    config.stages.keypoints.update(epochs=16, learning_rate=3e-3, validate_every=2)
    config.stages.joint.update(epochs=12, learning_rate=1.5e-3)
    config.decoding.beam_widths = (0, 4, 10)
    return config
