"""The recipe for your own corpus. It reads keypoints, and trains in minutes on a CPU.

    consign --config skeleton --config.data.root=PATH

The configs copycat, include50 and boston104 are this one with other data settings and another number of epochs.
"""

from ml_collections import ConfigDict

from consign_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.model.update(streams=("skeleton",), front_end_ctc=True, cosine_classifier=True, longest_gap=0.3)
    config.model.update(width=96, layers=2, heads=4, expansion=2, kernel_size=3)
    config.augment.update(stretch=(0.7, 1.3), crop_area=(0.8, 1.2), crop_aspect=(0.8, 1.25), rotation=12.0, shift=0.03)
    config.augment.update(
        uneven_stretch=True, join=3, mirror=0.5, hand_distortion=0.2, hand_swap=0.03, part_dropout=0.08
    )
    config.loss.consistency = 0.5
    # The row holds a sentence of 16 seconds at 30 frames/s.
    config.batch.update(rows=1, row_frames=496, max_clips=16)
    config.optimizer.update(betas=(0.9, 0.98), weight_decay=0.1, decoupled_decay=True, warmup=0.05, clip_norm=5.0)
    config.stages.pretrain.epochs = 0
    config.stages.skeleton.update(epochs=40, learning_rate=3e-3, validate_every=10)
    config.decoding.update(beam_widths=(16,), length_penalties=(1.0,), lm_order=5)
    config.decoding.update(lm_weights=(0.3, 0.7, 1.2), lm_margin=3)
    return config
