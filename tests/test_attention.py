"""Relative attention and CMRA against plain loops over their equations."""

import flax.linen as nn
import jax
import numpy as np
from helpers import random_variables

from consign_jax import Conformer
from consign_jax.config import ModelConfig
from consign_jax.models.attention import RelativeAttention
from consign_jax.models.conformer import encode_together

WIDTH, HEADS, STEPS = 12, 3, 7
CONFIG = ModelConfig(width=WIDTH, heads=HEADS, layers=2, kernel_size=5, expansion=2)
ONE_CLIP = np.zeros((1, STEPS), int)


def linear(p, x):
    return x @ p["kernel"] + p.get("bias", 0)


def layer_norm(p, x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * p["scale"] + p["bias"]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def attention(p, queries, x):
    """Transformer-XL: score(i, j) = ((q_i + u) . k_j + (q_i + v) . W r_(i-j)) / sqrt(d)."""
    size = WIDTH // HEADS
    keys, values, result = linear(p["key"], x), linear(p["value"], x), np.zeros(x.shape)
    for head in range(HEADS):
        part = slice(head * size, (head + 1) * size)
        for i in range(len(x)):
            scores = []
            for j in range(len(x)):
                angles = (i - j) / 10_000 ** (np.arange(0, WIDTH, 2) / WIDTH)
                position = linear(p["position"], np.concatenate([np.sin(angles), np.cos(angles)]))
                content = (queries[i, part] + p["content_bias"][head]) @ keys[j, part]
                scores.append((content + (queries[i, part] + p["position_bias"][head]) @ position[part]) / size**0.5)
            result[i, part] = np.exp(scores) / np.exp(scores).sum() @ values[:, part]
    return result


def feed_forward(p, x):
    hidden = linear(p["expand"], layer_norm(p["norm"], x))
    return linear(p["project"], hidden * sigmoid(hidden))


def convolution(p, statistics, x):
    value, gate = np.split(linear(p["expand"], layer_norm(p["norm"], x)), 2, axis=-1)
    padded = np.pad(value * sigmoid(gate), [(2, 2), (0, 0)])
    y = np.array([(padded[i : i + 5] * p["depthwise"]).sum(0) for i in range(len(x))])
    y = (y - statistics["mean"]) / np.sqrt(statistics["var"] + 1e-5) * p["batch_norm"]["scale"] + p["batch_norm"][
        "bias"
    ]
    return linear(p["project"], y * sigmoid(y))


def conformers(all_variables, streams):
    """Eqs. 3 and 4: a stream's keys and values answer its own queries and the other's, and the two are added."""
    for layer in ("layers_0", "layers_1"):
        params = [variables["params"][layer] for variables in all_variables]
        streams = [x + feed_forward(p["first_feed_forward"], x) / 2 for p, x in zip(params, streams, strict=True)]
        normed = [layer_norm(p["attention_norm"], x) for p, x in zip(params, streams, strict=True)]
        queries = [linear(p["attention"]["query"], x) for p, x in zip(params, normed, strict=True)]
        for index, p in enumerate(params):
            attended = sum(attention(p["attention"], q, normed[index]) for q in queries)
            x = streams[index] + linear(p["attention"]["output"], attended)
            x = x + convolution(
                p["convolution"], all_variables[index]["batch_stats"][layer]["convolution"]["batch_norm"], x
            )
            streams[index] = layer_norm(p["norm"], x + feed_forward(p["second_feed_forward"], x) / 2)
    return streams


def sequence(seed):
    return np.random.default_rng(seed).standard_normal((1, STEPS, WIDTH), np.float32)


def test_relative_attention_follows_its_equation_within_each_clip():
    module, x, slots = RelativeAttention(WIDTH, HEADS), sequence(0), np.array([[0, 0, -1, 1, 1, 1, 1]])
    variables = random_variables(lambda key: module.init(key, x, slots))
    output, p = jax.jit(module.apply)(variables, x, slots)[0], variables["params"]
    for clip in (slice(0, 2), slice(3, 7)):
        expected = linear(p["output"], attention(p, linear(p["query"], x[0, clip]), x[0, clip]))
        np.testing.assert_allclose(output[clip], expected, atol=1e-5)


def test_the_conformer_follows_its_equations():
    module, x = Conformer(CONFIG), sequence(1)
    variables = random_variables(lambda key: module.init(key, x, train=False))
    output = jax.jit(lambda: module.apply(variables, x, train=False))()
    np.testing.assert_allclose(output[0], conformers([variables], [x[0]])[0], atol=1e-4)


class Pair(nn.Module):
    @nn.compact
    def __call__(self, inputs):
        return encode_together([Conformer(CONFIG, name=name) for name in "ab"], inputs, ONE_CLIP, train=False)


def test_cmra_follows_equations_3_and_4():
    inputs = [sequence(2), sequence(3)]
    variables = random_variables(lambda key: Pair().init(key, inputs))
    each = [{collection: tree[name] for collection, tree in variables.items()} for name in "ab"]
    outputs = np.concatenate(jax.jit(Pair().apply)(variables, inputs))
    np.testing.assert_allclose(outputs, conformers(each, [x[0] for x in inputs]), atol=1e-4)
    assert np.abs(outputs[0] - conformers(each[:1], [inputs[0][0]])[0]).max() > 0.1
