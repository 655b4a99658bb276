"""The skeleton recipe on CopyCat's sentences of American Sign Language. It takes minutes on a CPU.

    consign --config copycat --config.data.root=PATH

docs/results.md has its scores and its running time.
"""

from ml_collections import ConfigDict

from consign_jax.configs import skeleton


def get_config() -> ConfigDict:
    config = skeleton.get_config()
    # A sign lasts over a second here, so half of the frames are enough.
    config.data.update(file_fps=30, fps=15, frame_size=(1920, 1080), dev_share=0.05)
    config.stages.skeleton.update(epochs=20, validate_every=20)
    return config
