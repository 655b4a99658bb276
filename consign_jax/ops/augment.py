"""Augments and resizes clips inside the jitted step. A clip's pixels and keypoints get the same geometric change."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, UInt8

from consign_jax.config import AugmentConfig
from consign_jax.ops.body_parts import PointOrder
from consign_jax.ops.packing import per_position
from consign_jax.ops.resampling import Geometry, sample_colours, sample_values
from consign_jax.types import FLOW_LEVELS, Planes

_LUMA = (0.299, 0.587, 0.114)


class View(NamedTuple):
    """The geometric change and the colour change that augmentation applies to each frame."""

    geometry: Geometry
    # The four values are factors for brightness, contrast and saturation, and a rotation of the hue in radians.
    colour: Float[Array, "R T 4"]
    mirrored: Bool[Array, "R T"] | None = None  # This is None if no clip may be mirrored.


def random_view(key: Array, slots: Int[Array, "R T"], clips: int, aspect: float, config: AugmentConfig) -> View:
    """Draws one view for each of the `clips` slots in a row."""
    draws = jnp.moveaxis(jax.random.uniform(key, (len(slots), clips, 10)), -1, 0)
    area = config.crop_area[0] + draws[0] * (config.crop_area[1] - config.crop_area[0])
    shape = config.crop_aspect[0] * (config.crop_aspect[1] / config.crop_aspect[0]) ** draws[1]
    extent = jnp.stack([jnp.sqrt(area * shape), jnp.sqrt(area / shape)], -1)
    extent = jnp.minimum(extent, max(1.0, config.crop_area[1] ** 0.5))
    signed = 2 * draws - 1
    centre = jnp.stack(list(signed[2:4]), -1) * (jnp.abs(1 - extent) + 2 * config.shift)
    angle = signed[4] * jnp.radians(config.rotation)
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    # This is a true rotation in pixels, written for axes that span -1 to 1 whatever the frame's aspect ratio.
    rotation = jnp.stack([jnp.stack([cos, -sin / aspect], -1), jnp.stack([sin * aspect, cos], -1)], -2)
    strength = jnp.where(draws[5] < config.colour_probability, config.colour_strength, 0)
    colour = jnp.stack(list(signed[6:10] * strength), -1) * jnp.array([1, 1, 1, jnp.pi / 2]) + jnp.array([1, 1, 1, 0])
    matrix, centre, colour = (per_position(x, slots) for x in (rotation * extent[..., None, :], centre, colour))
    mirrored = None
    if config.mirror:
        mirrored = per_position(jax.random.bernoulli(jax.random.fold_in(key, 1), config.mirror, area.shape), slots)
        matrix = jnp.where(mirrored[..., None, None], matrix * jnp.array([-1, 1]), matrix)
    return View(Geometry(matrix, centre, turns=config.rotation > 0), colour, mirrored)


def view_frames(frames: Planes, view: View | None, size: int, dtype: DTypeLike) -> Array:
    """Returns the frames as `[R, T, size, size, 3]`, with values from 0 to 1. With no view, they are only resized."""
    pixels = sample_colours(frames, view and view.geometry, size, dtype) / 255
    return pixels if view is None else _recolour(pixels, view.colour)


def view_flow(
    flow: UInt8[Array, "R T H W 2"], view: View | None, size: int, rates: Float[Array, "R T"], dtype: DTypeLike
) -> Array:
    """Returns the stored flow as `[R, T, size, size, 3]`: the x and y of the velocity in the view, and its magnitude.

    `rates` is the number of stored frames that pass in a second of the view.
    """

    def expand(levels: Array) -> Array:
        root = (levels - FLOW_LEVELS) / FLOW_LEVELS
        return root * jnp.abs(root)

    motion = sample_values(flow, view and view.geometry, size, dtype, expand) * rates[..., None, None, None]
    if view is not None:
        # A displacement turns and scales as a point does, and does not shift.
        unshifted = view._replace(geometry=view.geometry._replace(centre=jnp.zeros_like(view.geometry.centre)))
        motion = view_points(motion.reshape(*motion.shape[:2], -1, 2), unshifted).reshape(motion.shape)
    return jnp.concatenate([motion, jnp.linalg.norm(motion, axis=-1, keepdims=True)], -1)


def view_points(points: Float[Array, "R T C 2"], view: View) -> Array:
    """Returns the positions at which points of the input frame appear in the view."""
    a, b, c, d = (view.geometry.matrix[:, :, None, i, j] for i in (0, 1) for j in (0, 1))
    x, y = jnp.moveaxis(points - view.geometry.centre[:, :, None], -1, 0)
    return jnp.stack([d * x - b * y, a * y - c * x], -1) / (a * d - b * c)[..., None]


def view_joints(joints: Float[Array, "R T J 3"], view: View, aspect: float) -> Array:
    """Does what `view_points` does, for joints, whose axes all have the same unit. Depth is scaled with the zoom."""
    half_frame = jnp.array([aspect, 1])
    flat = view_points(joints[..., :2] / half_frame, view) * half_frame
    matrix = view.geometry.matrix
    area = matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]
    return jnp.concatenate([flat, joints[..., 2:] / jnp.sqrt(jnp.abs(area))[..., None, None]], -1)


def swap_sides(points: Float[Array, "R T K axes"], view: View, order: PointOrder) -> Array:
    """Renames the points of mirrored clips, in which what was the left hand is now the right."""
    if view.mirrored is None:
        return points
    return jnp.where(view.mirrored[..., None, None], points[:, :, order.mirrored], points)


def _recolour(pixels: Array, colour: Float[Array, "R T 4"]) -> Array:
    """Applies the changes of brightness, contrast, saturation and hue as one affine map of RGB for each frame."""
    brightness, contrast, saturation, hue = (colour[..., i, None, None] for i in range(4))
    to_grey = jnp.broadcast_to(jnp.array(_LUMA), (3, 3))
    quarter_turn = jnp.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / 3**0.5
    chroma = jnp.eye(3) - to_grey
    turned = jnp.cos(hue) * chroma + jnp.sin(hue) * quarter_turn
    matrix = (brightness * contrast * (to_grey + saturation * turned))[:, :, None, None]
    offset = ((1 - contrast) / 2)[..., None]
    return jnp.clip(sum(matrix[..., i] * pixels[..., i, None] for i in range(3)) + offset, 0, 1)
