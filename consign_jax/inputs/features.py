"""The vectors that a corpus brings in its `features` column, as they are."""

from jaxtyping import Array, Float

from consign_jax.models.inputs import InputKind, Scene
from consign_jax.ops.sharding import whole_rows
from consign_jax.parts import register_input


@register_input("features")
class Features(InputKind):
    source = "features"

    def __call__(self, x: Float[Array, "R T F"], scene: Scene) -> Float[Array, "R T F"]:
        return whole_rows(x)
