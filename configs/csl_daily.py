"""ConSignformer on CSL-Daily, with the settings of phoenix14t.

consign --config csl_daily --config.data.root=PATH
"""

from ml_collections import ConfigDict

from consign_jax.configs import phoenix14t


def get_config() -> ConfigDict:
    config = phoenix14t.get_config()
    config.protocol, config.data.corpus = "sclite", "csl_daily"
    config.data.how_to_get = (
        "The University of Science and Technology of China gives out CSL-Daily (20,654 clips) for research, "
        "under a signed agreement.\nUnpack its sentence_label and frames_512x512 archives into one folder."
    )
    return config
