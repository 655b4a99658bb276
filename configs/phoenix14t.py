"""ConSignformer on RWTH-PHOENIX-Weather 2014T, with the paper's architecture. It needs a GPU or TPU.

    consign --config phoenix14t --config.data.root=PATH

docs/method.md says where the paper is silent, and where our optimiser departs from its Table I.
"""

from ml_collections import ConfigDict

from consign_jax.configs._full_size import full_size_config


def get_config() -> ConfigDict:
    config = full_size_config()
    config.protocol = config.data.corpus = "phoenix14t"
    config.weights.s3d = "kinetics400"
    # MediaPipe often loses a fast hand for a few frames. HRNet leaves no gaps.
    config.model.longest_gap = 0.2
    config.data.how_to_get = (
        "RWTH Aachen University publishes PHOENIX-2014T for research, as phoenix-2014-T.v3.tar.gz (about 42 GB):\n"
        "  https://www-i6.informatik.rwth-aachen.de/ftp/pub/rwth-phoenix/2016/\n"
        "Unpack it; it is read as it is."
    )
    return config
