"""A keypoints-only model with a gloss n-gram, for the hand and nose tracks of RWTH-BOSTON-104. Minutes on a CPU.

    consign --config boston104 --config.data.root=PATH

docs/results.md has its scores and its running time.
"""

from ml_collections import ConfigDict

from consign_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    # The corpus is tiny, so little is held out, and dev is too small to pick a checkpoint.
    config.data.update(fps=30, frame_size=(312, 242), dev_share=0.05)
    config.model.update(
        streams=("keypoints",), front_end_ctc=True, width=96, layers=1, heads=4, expansion=2, kernel_size=3, dropout=0.2
    )
    config.augment.update(
        stretch=(0.7, 1.5),
        crop_area=(0.8, 1.2),
        crop_aspect=(0.85, 1.18),
        rotation=8.0,
        shift=0.03,
        keypoint_noise=0.002,
        keypoint_dropout=0.05,
    )
    config.batch.update(row_frames=200)
    config.optimizer.update(betas=(0.9, 0.98), weight_decay=0.3, decoupled_decay=True, warmup=0.05, clip_norm=5.0)
    config.stages.pretrain.epochs = 0
    config.stages.keypoints.update(epochs=200, learning_rate=2e-3, validate_every=200)
    config.decoding.update(beam_widths=(32,), length_penalties=(1.0,), lm_order=5, lm_weights=(0.5, 1.0))
    return config
