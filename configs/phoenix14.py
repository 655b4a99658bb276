"""ConSignformer on RWTH-PHOENIX-Weather 2014 (multisigner), with the settings of phoenix14t.

consign --config phoenix14 --config.data.root=PATH
"""

from ml_collections import ConfigDict

from consign_jax.configs import phoenix14t


def get_config() -> ConfigDict:
    config = phoenix14t.get_config()
    config.protocol = config.data.corpus = "phoenix14"
    config.data.how_to_get = (
        "RWTH Aachen University publishes PHOENIX-2014 for research, as phoenix-2014.v3.tar.gz (tens of GB):\n"
        "  https://www-i6.informatik.rwth-aachen.de/ftp/pub/rwth-phoenix/2016/\n"
        "Unpack it; it is read as it is."
    )
    return config
