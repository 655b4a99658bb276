"""The skeleton recipe on the hand and nose tracks of RWTH-BOSTON-104. It takes minutes on a CPU.

    consign --config boston104 --config.data.root=PATH

docs/results.md has its scores and its running time.
"""

from ml_collections import ConfigDict

from consign_jax.configs import skeleton


def get_config() -> ConfigDict:
    config = skeleton.get_config()
    # Its signs last only twelve frames, so the frames are repeated to give each sign more steps. Little is held out as
    # dev, because the corpus is tiny.
    config.data.update(file_fps=30, fps=45, frame_size=(312, 242), dev_share=0.05)
    config.stages.skeleton.update(epochs=160, validate_every=160)
    return config
