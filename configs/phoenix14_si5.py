"""ConSignformer on the signer-independent part of PHOENIX-2014, which holds out signer 5.

consign --config phoenix14_si5 --config.data.root=PATH
"""

from ml_collections import ConfigDict

from consign_jax.configs import phoenix14


def get_config() -> ConfigDict:
    config = phoenix14.get_config()
    config.data.corpus = "phoenix14_si5"
    return config
