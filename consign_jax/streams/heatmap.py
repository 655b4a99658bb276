"""The stream of keypoints that are drawn as heatmaps."""

from typing import ClassVar

import flax.linen as nn

from consign_jax.config import Config, Preprocessing
from consign_jax.models.front_ends import VideoFrontEnd
from consign_jax.models.s3d import STEM
from consign_jax.parts import register_stream
from consign_jax.storage.pretrained import configured_s3d
from consign_jax.types import HOLISTIC, WHOLEBODY, FlatVariables, ModulePath

# This unit has an input channel for each heatmap.
_FIRST_UNIT = (VideoFrontEnd.backbone, STEM, "space")


@register_stream("heatmap")
class HeatmapFrontEnd(VideoFrontEnd):
    reads: ClassVar[str] = "heatmap"

    @nn.nowrap
    def starting_variables(self, config: Config) -> FlatVariables:
        variables, _ = configured_s3d(config, self.backbone)
        return {key: value for key, value in variables.items() if key[1:4] != _FIRST_UNIT}

    @nn.nowrap
    def unfit_modules(self, old: Preprocessing, new: Preprocessing) -> list[ModulePath]:
        """Returns the first unit if the keypoint layout changes.

        The two whole-body layouts give the same channels, so a change between them does not count.
        """
        layouts = {old.keypoint_count, new.keypoint_count}
        return [_FIRST_UNIT] if len(layouts) > 1 and layouts != {HOLISTIC, WHOLEBODY} else []
