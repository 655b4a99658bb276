"""The stream of features that another model has computed."""

from typing import ClassVar

import flax.linen as nn

from consign_jax.config import Preprocessing
from consign_jax.models.front_ends import VectorFrontEnd
from consign_jax.parts import register_stream
from consign_jax.types import ModulePath


@register_stream("features")
class FeatureFrontEnd(VectorFrontEnd):
    reads: ClassVar[str] = "features"

    @nn.nowrap
    def unfit_modules(self, old: Preprocessing, new: Preprocessing) -> list[ModulePath]:
        return self.input_modules if new.feature_count != old.feature_count else []
