"""The stream that reads each part of the signer's skeleton with weights of its own."""

import functools
from collections.abc import Mapping
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from pydantic import PositiveInt

from consign_jax.config import Preprocessing
from consign_jax.models.front_ends import StridedFrontEnd
from consign_jax.models.graph import GraphBlocks
from consign_jax.models.layers import dense
from consign_jax.models.norm import Standardize
from consign_jax.ops.packing import PADDING
from consign_jax.ops.skeleton import BONES, Part
from consign_jax.parts import register_stream
from consign_jax.types import HOLISTIC, TWO_HANDS, WHOLEBODY, ModulePath

_LAYERS = ("standardize", "graph", "embed", "mix", "project")


@register_stream("skeleton")
class SkeletonFrontEnd(StridedFrontEnd):
    """Encodes each part in each frame, adds the parts up, and passes the sum through the temporal convolutions."""

    part_width: PositiveInt = 192
    graph: tuple[PositiveInt, ...] = ()  # These are the widths of the graph blocks, which are left out by default.

    reads: ClassVar[str] = "skeleton"

    @nn.compact
    def __call__(self, parts: Mapping[str, Part], slots: Int[Array, "R T"], *, train: bool) -> Array:
        encoded = (self._encode(name, part, slots, train) for name, part in parts.items())
        return self.over_time(functools.reduce(jnp.add, encoded), slots, train)

    @nn.nowrap
    def _encode(self, name: str, part: Part, slots: Int[Array, "R T"], train: bool) -> Float[Array, "R T W"]:
        values, points = jnp.concatenate([*part.by_point, *part.whole], -1), part.by_point[0].shape[-1] // 2
        valid = jnp.isfinite(values) & (slots != PADDING)[..., None, None]
        # The copies of a part are laid end to end, so that they share their statistics too.
        in_rows = (x.reshape(len(x), -1, x.shape[-1]) for x in (values, valid))
        x = Standardize(name=f"{name}_standardize")(*in_rows, train=train).reshape(values.shape)
        *by_point, whole = jnp.split(x, np.cumsum([x.shape[-1] for x in part.by_point]), -1)
        pieces = [x, valid[..., : 2 * points : 2], valid[..., x.shape[-1] - whole.shape[-1] :]]
        if self.graph:
            nodes = jnp.concatenate([piece.reshape(*piece.shape[:3], points, -1) for piece in by_point], -1)
            pieces.append(GraphBlocks(self.graph, BONES.get(name, ()), self.dtype, name=f"{name}_graph")(nodes))
        x = nn.relu(dense(self.part_width, self.dtype, name=f"{name}_embed")(jnp.concatenate(pieces, -1)))
        x = nn.relu(dense(max(1, self.part_width // 2), self.dtype, name=f"{name}_mix")(x))
        return dense(self.width, self.dtype, name=f"{name}_project")(x.reshape(*slots.shape, -1))

    @nn.nowrap
    def unfit_modules(self, old: Preprocessing, new: Preprocessing) -> list[ModulePath]:
        """Returns the layers of the parts that the new layout lacks. The hands carry over between known layouts."""
        if old.keypoint_count == new.keypoint_count:
            return []
        kept = {HOLISTIC: [*BONES], WHOLEBODY: [*BONES], TWO_HANDS: ["hands"]}.get(new.keypoint_count or 0, [])
        return [(f"{part}_{layer}",) for part in (*BONES, "tracks") if part not in kept for layer in _LAYERS]
