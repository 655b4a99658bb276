"""The skeleton recipe on INCLUDE-50's isolated signs of Indian Sign Language. It takes minutes on a CPU.

    consign --config include50 --config.data.root=PATH

docs/results.md has its scores and its running time.
"""

from ml_collections import ConfigDict

from consign_jax.configs import skeleton


def get_config() -> ConfigDict:
    config = skeleton.get_config()
    # A sign lasts over a second here, so half of the frames are enough.
    config.data.update(file_fps=25, fps=12.5, frame_size=(1920, 1080))
    config.stages.skeleton.update(epochs=50, validate_every=50)
    return config
