"""The heavy operations in a CPU's forms and in an accelerator's, against plain ones, with XLA's optimisations on."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import OPTIMISED, assert_trees_close, normal, random_variables
from jax import lax

import consign_jax
from consign_jax.config import ModelConfig
from consign_jax.models.units import HALVING, ConvUnit, pooled_relu
from consign_jax.ops import cpu
from consign_jax.ops.forms import forms, forms_for
from consign_jax.ops.heatmaps import gaussian_heatmaps
from consign_jax.ops.normalization import Normalized
from consign_jax.ops.packing import clip_windows
from consign_jax.ops.patch_moments import output_moments
from consign_jax.ops.pooling import Window, max_pool

MASK = np.array([[True] * 4 + [False] * 2 + [True] * 2, [True] * 6 + [False] * 2])
WINDOWS = [HALVING, Window((3, 3, 3), (1, 1, 1), rectified=True), Window((3, 3, 3), (2, 2, 2))]


@pytest.fixture(params=["cpu", "gpu"])
def chosen(request):
    with forms_for(request.param):
        yield forms()


def assert_same(fast, plain, *inputs, tolerance=1e-5):
    """In values, in gradients and in forward derivatives."""

    def with_derivatives(function, inputs):
        output, pull_back = jax.vjp(function, *inputs)
        forward = jax.jvp(function, inputs, jax.tree.map(lambda x: normal(*x.shape), inputs))[1]
        return output, pull_back(normal(*output.shape)), forward

    run = jax.jit(with_derivatives, static_argnums=0, compiler_options=OPTIMISED)
    assert_trees_close(run(fast, inputs), run(plain, inputs), tolerance)


def conv3d(x, kernel, stride):
    padding = [(size // 2, size // 2) for size in kernel.shape[:3]]
    return lax.conv_general_dilated(x, kernel, stride, padding, dimension_numbers=("NDHWC", "DHWIO", "NDHWC"))


def plain_pool(x, window):
    padding = [(size // 2, size // 2) for size in (1, *window.size, 1)]
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, *window.size, 1), (1, *window.stride, 1), padding)


def masked(x):
    return x * MASK[..., None, None, None]


def plain_unit(variables, x, stride):
    """Convolution, batch norm over the real frames, and ReLU."""
    y, norm = conv3d(x, variables["kernel"][None], (1, stride, stride)), variables["norm"]
    real = y[MASK]
    unit = (y - real.mean((0, 1, 2))) / jnp.sqrt(real.var((0, 1, 2)) + 1e-3)
    return masked(jax.nn.relu(unit * norm["scale"] + norm["bias"]))


def unit_variables(size):
    norm = {"scale": np.float32([1.5, -0.7, 0.4, -2]), "bias": normal(4)}
    return {"kernel": normal(size, size, 3, 4), "norm": norm}


def in_training(unit, params, *inputs, method=None):
    statistics = {"norm": {"mean": np.zeros(4, np.float32), "var": np.ones(4, np.float32)}}
    return unit.apply({"params": params, "batch_stats": statistics}, *inputs, train=True, mutable=True, method=method)[
        0
    ]


@pytest.mark.parametrize(
    ("size", "stride", "channels", "block_pixels"), [(3, 1, 3, 40), (3, 2, 8, 4096), (7, 2, 3, 40)]
)
def test_convolutions_equal_3d_ones(chosen, size, stride, channels, block_pixels, monkeypatch):
    monkeypatch.setattr(cpu, "_BLOCK_PIXELS", block_pixels)
    x = normal(2, 8, 9, 6, channels)
    for form in (chosen.spatial_conv, chosen.pixel_conv):
        assert_same(
            lambda x, w, form=form: form(x, w, stride),
            lambda x, w: conv3d(x, w[None], (1, stride, stride)),
            *(x, normal(size, size, channels, 4)),
        )
    assert_same(
        lambda x, w: chosen.temporal_conv(x, w, stride),
        lambda x, w: conv3d(x, w[:, None, None], (stride, 1, 1)),
        *(x, normal(size, channels, 4)),
    )
    assert_same(chosen.pointwise_conv, jnp.matmul, x, normal(channels, 4))


@pytest.mark.parametrize("frame", [(7, 7), (12, 9)])
def test_a_wide_convolution_in_winograds_form_equals_a_3d_one(frame):
    x, kernel = normal(2, 3, *frame, 48), normal(3, 3, 48, 56)
    assert "conv_general" not in str(jax.make_jaxpr(cpu.spatial_conv)(x, kernel))
    assert_same(cpu.spatial_conv, lambda x, w: conv3d(x, w[None], (1, 1, 1)), x, kernel, tolerance=5e-5)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_weight_gradients_run_in_half_precision(chosen, dtype):
    def loss(x, space, time):
        return chosen.temporal_conv(chosen.spatial_conv(x, space), time).astype(jnp.float32).sum()

    exact = normal(2, 4, 5, 5, 3), normal(3, 3, 3, 4), normal(3, 4, 2)
    gradient = jax.jit(jax.grad(loss, (1, 2)))
    rounded = gradient(*(jnp.asarray(x, dtype) for x in exact))
    assert_trees_close(jax.tree.map(np.float32, rounded), gradient(*exact), 0.03)


@pytest.mark.parametrize("cached_values", [1, 10**9])
def test_the_heatmap_stem_equals_a_convolution_of_drawn_heatmaps(chosen, cached_values, monkeypatch):
    monkeypatch.setattr(cpu, "_CACHED_VALUES", cached_values)
    maps = gaussian_heatmaps(normal(2, 12, 5, 2) / 2, 17, 0.08, jnp.float32)
    assert_same(
        lambda w: chosen.heatmap_conv(maps, w, 2), lambda w: conv3d(maps.draw(), w[None], (1, 2, 2)), normal(7, 7, 5, 4)
    )


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_max_pool_equals_reduce_window(window):
    x = np.abs(normal(2, 6, 7, 8, 3)) if window.rectified else normal(2, 6, 7, 8, 3) - 1
    assert_same(lambda x: max_pool(x, window), lambda x: plain_pool(x, window), x)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_max_pool_in_half_precision_picks_what_float32_picks_even_among_ties(window, dtype):
    x = np.random.default_rng(0).integers(0 if window.rectified else -9, 5, (2, 8, 5, 6, 3)) / 4

    def pooled(x):
        y, pull_back = jax.vjp(lambda x: max_pool(x, window, MASK)[MASK[:, :: window.stride[0]]], x)
        return jax.tree.map(jnp.float32, (y, pull_back(jnp.ones_like(y))))

    run = jax.jit(pooled, compiler_options=OPTIMISED)
    assert_trees_close(run(jnp.asarray(x, dtype)), run(jnp.asarray(x, jnp.float32)), 0)


@pytest.mark.parametrize("windows", [(), (HALVING,), (HALVING, Window((3, 1, 1), (2, 1, 1)))], ids=len)
def test_a_unit_that_pools_before_its_norm_equals_one_that_pools_after_it(chosen, windows):
    def fast(params, x):
        return pooled_relu(in_training(ConvUnit(4, "space", pooled=bool(windows)), params, x, MASK), *windows)

    def plain(params, x):
        y = plain_unit(params, x, 1)
        for window in windows:
            y = plain_pool(y, window) * MASK[:, :: window.stride[0], None, None, None]
        return y

    assert_same(fast, plain, unit_variables(3), normal(2, 8, 6, 4, 3), tolerance=1e-4)


@pytest.mark.parametrize("frame", [(32, 16), (8, 12), (9, 6)])
def test_the_folded_first_unit_equals_convolution_norm_and_relu(frame):
    def fast(params, x):
        return in_training(ConvUnit(4, "space", 7, 2), params, masked(x), MASK, method="folded")

    with forms_for("gpu"):
        x = 1 + normal(2, 8, *frame, 3)
        assert_same(fast, lambda params, x: plain_unit(params, x, 2), unit_variables(7), x, tolerance=1e-4)


def test_moments_from_half_precision_pixels_hold_for_an_edge_filter_on_a_smooth_image():
    """Its variance is a ten-thousandth of the sums that it is found from."""
    ramp = np.linspace(0.5, 2, 64)[:, None, None] + 0.01 * normal(2, 8, 64, 64, 3)
    x, kernel = jnp.asarray(masked(ramp), jnp.bfloat16), np.zeros((7, 7, 3, 1), np.float32)
    kernel[3, 3:5, 0, 0] = 1, -1
    y = np.float64(conv3d(x.astype(np.float32), kernel[None], (1, 2, 2))[MASK])
    assert output_moments(x, MASK, kernel, 2).mean_square == pytest.approx((y**2).mean(), rel=0.02)


def test_the_end_of_a_residual_block_equals_the_plain_sum():
    assert_same(
        lambda y, gain, shift, skip: Normalized(y, gain, shift, MASK).added_relu(skip),
        lambda y, gain, shift, skip: masked(jax.nn.relu(y * gain + shift + skip)),
        *(normal(2, 8, 3, 2, 4), normal(4), normal(4) + 0.5, normal(2, 8, 3, 2, 4)[::-1]),
    )


def test_windows_over_a_row_treat_each_clip_alone():
    slots = np.array([[0] * 5 + [-1] + [1] * 2 + [2] * 7 + [-1]])

    def clip_by_clip(x, kernel):
        y, layout = jnp.zeros_like(x), ("NWC", "WIO", "NWC")
        for clip in (slice(0, 5), slice(6, 8), slice(8, 15)):
            alone = lax.conv_general_dilated(x[:, clip], kernel[:, None], (1,), "SAME", None, None, layout, 3)
            y = y.at[:, clip].set(alone)
        return y

    assert_same(lambda x, w: (clip_windows(x, slots, 9) * w).sum(2), clip_by_clip, normal(1, 16, 3), normal(9, 3))


class Lossy(nn.Module):
    """Every public module that has its own derivatives, and the CTC loss."""

    @nn.compact
    def __call__(self, video, *, train):
        slots = np.zeros((1, 2), int)
        maps = consign_jax.S3D(0.03, (1, 1), remat=True)(video, train=train)
        x = consign_jax.AttentionalPyramid(8)(maps, slots, train=train)
        x += consign_jax.ResNet18(0.125, 2)(video[:, :2], train=train).mean((2, 3))[..., :8]
        config = ModelConfig(width=8, layers=1, heads=2, kernel_size=3, dropout=0)
        logits = consign_jax.Conformer(config)(x, train=train)
        return consign_jax.ctc_loss(logits, np.array([2]), np.array([[3]]), np.array([1]))[0]


@pytest.mark.long
def test_jvp_through_the_public_modules_agrees_with_their_gradient(chosen):
    video = normal(1, 8, 32, 32, 3)
    variables = random_variables(lambda key: Lossy().init(key, video, train=False))
    direction = jax.tree.map(lambda x: normal(*x.shape), (variables["params"], video))

    def loss(params, video):
        return Lossy().apply({**variables, "params": params}, video, train=True, mutable="batch_stats")[0]

    forward = jax.jit(lambda *x: jax.jvp(loss, x, direction)[1])(variables["params"], video)
    gradient = jax.jit(jax.grad(loss, (0, 1)))(variables["params"], video)
    expected = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
    assert abs(expected) > 1e-3 and forward == pytest.approx(expected, rel=1e-2)
