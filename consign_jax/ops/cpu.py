"""Code that exists only for speed on a CPU. Each convolution matches the one of the same name in `ops.convolution`.

XLA's weight gradients transpose the whole output gradient first, which misses the cache at every element. Ours
transpose a block of pixels at a time, and sum the blocks' products. Wide 3x3 convolutions take Winograd's form (Lavin
and Gray, 2016), which gives a square of 4x4 outputs from 36 products in place of 144.
"""

import ctypes
import functools
import itertools
import math
import platform
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

from consign_jax.ops import convolution
from consign_jax.ops.heatmaps import Heatmaps
from consign_jax.ops.normalization import widened

# A function that takes an input, a kernel and a stride, and returns the output.
Form = Callable[[Array, Array, int], Array]
# A function that takes an input, the output's gradient, the kernel's size and a stride. It returns the kernel's
# gradient.
WeightGradient = Callable[[Array, Array, int, int], Array]

# These option numbers come from glibc's malloc.h.
_TRIM_THRESHOLD, _MMAP_MAX = -1, -4
_BLOCK_PIXELS = 4096
# This many intermediate values fit in a core's cache.
_CACHED_VALUES = 2**19
# With fewer channels than this, Winograd's transforms cost more than they save.
_WINOGRAD_CHANNELS = 48
# Winograd's transforms along one axis, for the points 0, 1, -1, 2, -2 and infinity. The Kronecker product of each with
# itself transforms both axes.
_OF_INPUT, _OF_KERNEL, _OF_PRODUCTS = (
    np.kron(matrix, matrix)
    for matrix in (
        [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
         [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    )
)  # fmt: skip


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory for reuse. Call it before JAX first runs.

    It is meant for a process that ends with its job, and allocates the same gigabytes at every step. By default, glibc
    gives each large buffer back to the system, and faulting it in again takes a third of a step. Only the main thread's
    arena can keep such buffers, so steps are made to run on the thread that calls them. The loader's threads keep
    arenas of their own, and do not wait for each other.
    """
    if platform.libc_ver()[0] == "glibc":
        jax.config.update("jax_cpu_enable_async_dispatch", False)
        for option, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, -1)):
            ctypes.CDLL(None).mallopt(option, value)


def compiler_options() -> dict[str, int]:
    """Returns options that lower LLVM's optimisation level.

    Its higher levels take up to two thirds longer to compile, and give no faster code.
    """
    return {} if jax.config.values.get("jax_disable_most_optimizations") else {"xla_backend_optimization_level": 1}


@functools.partial(jax.jit, static_argnums=2)
def spatial_conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    if (len(kernel), stride) == (3, 1) and min(kernel.shape[2:]) >= _WINOGRAD_CHANNELS and min(x.shape[2:4]) >= 7:
        return _convolve(_winograd, _winograd_with_its_own_gradient, _winograd_weight_gradient, stride, x, kernel)
    plain = convolution.spatial_conv
    return _convolve(plain, plain, _spatial_weight_gradient, stride, x, kernel)


@functools.partial(jax.jit, static_argnums=2)
def temporal_conv(x: Array, kernel: Array, stride: int = 1) -> Array:
    plain = convolution.temporal_conv
    if stride > 1 and x.shape[1] % stride == 0:
        return _convolve(plain, _by_phases, _strided_weight_gradient, stride, x, kernel)
    return _convolve(plain, plain, _temporal_weight_gradient, stride, x, kernel)


@jax.jit
def pointwise_conv(x: Array, kernel: Array) -> Array:
    return _convolve(_matmul, _matmul, _temporal_weight_gradient, 1, x, kernel[None])


def heatmap_conv(maps: Heatmaps, kernel: Float[Array, "k k C O"], stride: int) -> Array:
    """Convolves the row and the column of each heatmap instead of the drawn map, a few frames at a time.

    For a kernel of size k, this takes 1/k of the arithmetic.
    """
    size = len(kernel)
    rows, frames, width, _ = maps.horizontal.shape

    def taps(profile: Array) -> Array:
        padded = jnp.pad(profile, [(0, 0), (0, 0), (size // 2, size // 2), (0, 0)])
        return jnp.stack([padded[:, :, i : i + profile.shape[2] : stride] for i in range(size)], axis=3)

    def at_once(maps: Heatmaps) -> Array:
        across = jnp.einsum("rtxjc,ijco->rticxo", taps(maps.horizontal), kernel)
        return jnp.einsum("rtyic,rticxo->rtyxo", taps(maps.vertical), across)

    if jax.export.is_symbolic_dim(frames):
        return at_once(maps)
    chunk = _largest_divisor(frames, _CACHED_VALUES // (rows * (width // stride) * kernel[0].size))
    return _joined(lax.map(at_once, Heatmaps(*(_in_chunks(profile, chunk) for profile in maps))))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2, 3))
def _convolve(plain: Form, for_input: Form, for_weights: WeightGradient, stride: int, x: Array, kernel: Array) -> Array:
    """Computes `plain`, with the input's gradient taken from `for_input` and the kernel's from `for_weights`."""
    return plain(x, kernel, stride)


@functools.partial(_convolve.defjvp, symbolic_zeros=True)
def _derivative(
    plain: Form, for_input: Form, for_weights: WeightGradient, stride: int, primals: tuple, tangents: tuple
) -> tuple[Array, Array]:
    """Gives the forward derivative of `_convolve`, since a `custom_vjp` would forbid `jax.jvp`.

    The kernel's term is the transpose of `for_weights`. The backward pass transposes it again, and so runs
    `for_weights` itself.
    """
    (x, kernel), (input_change, kernel_change) = primals, tangents
    y, changes = _convolve(plain, for_input, for_weights, stride, x, kernel), []
    if not isinstance(input_change, SymbolicZero):
        changes.append(for_input(input_change, kernel, stride))
    if not isinstance(kernel_change, SymbolicZero):
        changes += jax.linear_transpose(lambda g: for_weights(x, g, len(kernel), stride), y)(kernel_change)
    return y, functools.reduce(lax.add, changes)


def _temporal_taps(x: Float[Array, "R T ..."], size: int, stride: int) -> list[Array]:
    """Returns the frames that each tap of a temporal kernel reads."""
    padded = jnp.pad(x, [(0, 0), (size // 2, size // 2)] + [(0, 0)] * (x.ndim - 2))
    return [lax.slice_in_dim(padded, tap, tap + x.shape[1], stride, 1) for tap in range(size)]


def _matmul(x: Array, kernel: Array, stride: int) -> Array:
    return convolution.pointwise_conv(x, kernel[0])


def _phase_taps(size: int, stride: int) -> tuple[int, int]:
    """Returns how many strides of frames a temporal kernel reaches into, before and after its own stride."""
    return -(-(size // 2) // stride), size // 2 // stride


def _by_phases(x: Array, kernel: Array, stride: int) -> Array:
    """Computes a strided temporal convolution as a sum of unstrided ones, so that its gradient multiplies no zeros."""
    before, after = _phase_taps(len(kernel), stride)
    lead = before * stride - len(kernel) // 2
    padded = jnp.pad(kernel, [(lead, (before + 1 + after) * stride - lead - len(kernel)), (0, 0), (0, 0)])
    phases = jnp.unstack(x.reshape(len(x), -1, stride, x.shape[2] * x.shape[3], x.shape[4]), axis=2)
    convolve = functools.partial(
        lax.conv_general_dilated,
        window_strides=(1, 1),
        padding=[(before, after), (0, 0)],
        dimension_numbers=convolution.LAYOUT,
    )
    y = functools.reduce(
        lax.add, (convolve(frames, padded[phase::stride, None]) for phase, frames in enumerate(phases))
    )
    return y.reshape(*y.shape[:2], *x.shape[2:4], -1)


def _strided_weight_gradient(x: Array, cotangent: Array, size: int, stride: int) -> Float[Array, "k C O"]:
    """Returns the kernel's gradient for a strided temporal convolution.

    Each stride of input frames is read once, and multiplied by the gradients of all the outputs that it affects.
    """
    (before, after), (rows, steps, *_, outputs) = _phase_taps(size, stride), cotangent.shape
    taps, transposed = before + 1 + after, widened(cotangent).reshape(rows, steps, -1, outputs).swapaxes(2, 3)
    padded = jnp.pad(transposed, [(0, 0), (after, before), (0, 0), (0, 0)])

    @jax.checkpoint
    def add(total: Array, step: tuple[Array, Array]) -> tuple[Array, None]:
        index, frames = step
        gradients = lax.dynamic_slice_in_dim(padded, index, taps, 1).reshape(rows, taps * outputs, -1)
        return total + jnp.stack([gradients @ _in_blocks(frames[:, phase], rows) for phase in range(stride)], 1), None

    start = jnp.zeros((rows, stride, taps * outputs, x.shape[-1]), padded.dtype)
    total = lax.scan(add, start, (jnp.arange(steps), _in_chunks(x, stride)))[0].sum(0)
    by_tap = total.reshape(stride, taps, outputs, -1)[:, ::-1].transpose(1, 0, 3, 2).reshape(taps * stride, -1, outputs)
    return by_tap[before * stride - size // 2 :][:size].astype(x.dtype)


def _temporal_weight_gradient(x: Array, cotangent: Array, size: int, stride: int) -> Float[Array, "k C O"]:
    blocks = math.prod(cotangent.shape[:2]) // _block_frames(cotangent)
    transposed = _in_blocks(cotangent, blocks).swapaxes(1, 2)
    sums = [(transposed @ _in_blocks(frames, blocks)).sum(0).T for frames in _temporal_taps(x, size, stride)]
    return jnp.stack(sums).astype(x.dtype)


def _spatial_weight_gradient(x: Array, cotangent: Array, size: int, stride: int) -> Float[Array, "k k C O"]:
    """Returns the kernel's gradient for a spatial convolution, summed over blocks of frames.

    A block's patches are gathered just before they are used, because all patches together are k * k times the size of
    the input.
    """
    count, (rows, _, height, width, channels) = _block_frames(cotangent), x.shape
    corners = list(itertools.product(range(size), repeat=2))

    @jax.checkpoint
    def add(total: Array, block: tuple[Array, Array]) -> tuple[Array, None]:
        frames, gradient = widened(block[0]), _in_blocks(block[1], rows)
        padded = jnp.pad(frames, [(0, 0), (0, 0), *[(size // 2, size // 2)] * 2, (0, 0)])
        if channels >= convolution.CHANNEL_GROUP:
            taps = [padded[:, :, i : i + height : stride, j : j + width : stride] for i, j in corners]
            return total + gradient.swapaxes(1, 2) @ _in_blocks(jnp.concatenate(taps, -1), rows), None
        # When there are few channels, it is faster to copy them as separate planes.
        planes = jnp.moveaxis(padded, -1, 1)
        taps = [planes[..., i : i + height : stride, j : j + width : stride] for i, j in corners]
        return total + (jnp.concatenate(taps, 1).reshape(rows, total.shape[2], -1) @ gradient).swapaxes(1, 2), None

    # Rows keep their own sums to the end, because they may lie on different devices.
    start = widened(jnp.zeros((rows, cotangent.shape[-1], size * size * channels), x.dtype))
    total = lax.scan(add, start, (_in_chunks(x, count), _in_chunks(cotangent, count)))[0].sum(0)
    return total.T.reshape(size, size, channels, -1).astype(x.dtype)


def _winograd(x: Array, kernel: Array, stride: int) -> Array:
    inputs = _winograd_inputs(x)
    products = inputs.reshape(36, -1, x.shape[-1]) @ _transformed(
        _OF_KERNEL, widened(kernel).reshape(9, *kernel.shape[2:])
    )
    squares = _transformed(_OF_PRODUCTS, products).reshape(4, 4, *inputs.shape[1:5], -1).transpose(2, 3, 4, 0, 5, 1, 6)
    y = squares.reshape(*x.shape[:2], 4 * inputs.shape[3], 4 * inputs.shape[4], -1)
    return y[:, :, : x.shape[2], : x.shape[3]].astype(x.dtype)


def _winograd_with_its_own_gradient(x: Array, kernel: Array, stride: int) -> Array:
    """Computes `_winograd` in a form whose transpose is `_winograd` again, with the kernel flipped and transposed."""
    output = jax.ShapeDtypeStruct((*x.shape[:-1], kernel.shape[-1]), x.dtype)
    return jax.linear_transpose(lambda g: _winograd(g, kernel[::-1, ::-1].swapaxes(2, 3), stride), output)(x)[0]


def _winograd_weight_gradient(x: Array, cotangent: Array, size: int, stride: int) -> Float[Array, "3 3 C O"]:
    inputs = _winograd_inputs(x)
    padded = jnp.pad(widened(cotangent), [(0, 0), (0, 0), *((0, -length % 4) for length in x.shape[2:4]), (0, 0)])
    squares = padded.reshape(*inputs.shape[1:4], 4, inputs.shape[4], 4, -1).transpose(3, 5, 0, 1, 2, 4, 6)
    gradients = _transformed(_OF_PRODUCTS.T, squares.reshape(16, -1, squares.shape[-1]))
    sums = jnp.einsum("pnc,pno->pco", inputs.reshape(36, -1, x.shape[-1]), gradients)
    return _transformed(_OF_KERNEL.T, sums).reshape(3, 3, *sums.shape[1:]).astype(x.dtype)


def _winograd_inputs(x: Float[Array, "R T H W C"]) -> Float[Array, "36 R T h w C"]:
    padded = jnp.pad(widened(x), [(0, 0), (0, 0), *((1, 1 + -length % 4) for length in x.shape[2:4]), (0, 0)])
    high, wide = (length - 5 for length in padded.shape[2:4])
    places = [
        padded[:, :, down : down + high : 4, across : across + wide : 4] for down in range(6) for across in range(6)
    ]
    return _transformed(_OF_INPUT, jnp.stack(places))


def _transformed(matrix: np.ndarray, x: Array) -> Array:
    return (matrix.astype(x.dtype) @ x.reshape(len(x), -1)).reshape(len(matrix), *x.shape[1:])


def _block_frames(x: Float[Array, "R T ... C"]) -> int:
    return _largest_divisor(x.shape[1], _BLOCK_PIXELS // math.prod(x.shape[2:-1]))


def _largest_divisor(number: int, limit: int) -> int:
    return max(count for count in range(1, max(1, min(limit, number)) + 1) if number % count == 0)


def _in_blocks(x: Array, blocks: int) -> Array:
    return widened(x).reshape(blocks, -1, x.shape[-1])


def _in_chunks(x: Float[Array, "R T ..."], frames: int) -> Float[Array, "N R frames ..."]:
    return x.reshape(len(x), -1, frames, *x.shape[2:]).swapaxes(0, 1)


def _joined(chunks: Float[Array, "N R frames ..."]) -> Float[Array, "R T ..."]:
    return chunks.swapaxes(0, 1).reshape(chunks.shape[1], -1, *chunks.shape[3:])
