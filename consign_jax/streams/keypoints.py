"""The stream of features that are computed from keypoints."""

from typing import ClassVar

import flax.linen as nn

from consign_jax.config import Preprocessing
from consign_jax.models.front_ends import VectorFrontEnd
from consign_jax.parts import register_stream
from consign_jax.types import SKELETON_LAYOUTS, ModulePath


@register_stream("keypoints")
class KeypointFrontEnd(VectorFrontEnd):
    reads: ClassVar[str] = "keypoints"

    @nn.nowrap
    def unfit_modules(self, old: Preprocessing, new: Preprocessing) -> list[ModulePath]:
        """Returns the input modules if the keypoint layout changes.

        All known layouts give the same features, so a change between them does not count.
        """
        layouts = {old.keypoint_count, new.keypoint_count}
        return self.input_modules if len(layouts) > 1 and not layouts <= set(SKELETON_LAYOUTS) else []
