"""ConSignformer on RWTH-PHOENIX-Weather 2014T, with the settings of the paper's Table I. It needs a GPU or TPU.

    consign --config phoenix14t --config.data.root=PATH

The defaults are the paper's settings; docs/method.md says where the paper is silent and what we chose.
"""

from ml_collections import ConfigDict

from consign_jax import default_config


def get_config() -> ConfigDict:
    config = default_config()
    config.protocol = config.data.corpus = "phoenix14t"
    config.weights.s3d = "kinetics400"
    config.data.how_to_get = (
        "RWTH Aachen University publishes PHOENIX-2014T for research, as phoenix-2014-T.v3.tar.gz (about 42 GB):\n"
        "  https://www-i6.informatik.rwth-aachen.de/ftp/pub/rwth-phoenix/2016/\n"
        "Unpack it; it is read as it is."
    )
    return config
