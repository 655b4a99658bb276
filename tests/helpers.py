import contextlib
import importlib.util
import itertools
import math
import os
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import cv2
import jax
import numpy as np
import pytest
from hypothesis import strategies as st

REPOSITORY = Path(__file__).parents[1]
TINY_CONFIG = Path(__file__).with_name("tiny_config.py")
# The tests switch XLA's optimisations off, to compile faster. These switch them on again for one program.
OPTIMISED = {"xla_backend_optimization_level": 3, "xla_llvm_disable_expensive_passes": False}
if jax.__version__.startswith("0.10."):
    OPTIMISED["xla_cpu_use_fusion_emitters"] = True


def need(present, what):
    """Skips a test whose optional tool is absent. CI installs them all, so there it fails."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")


def need_module(name):
    need(importlib.util.find_spec(name), name)
    return importlib.import_module(name)


@st.composite
def mangled(draw, data):
    """`data` with a few stretches cut out or replaced."""
    insertions = st.binary(max_size=3) | st.sampled_from([b'"', b"\n", b",", b"{", b" ", b"nan", b"\xff" * 4])
    for _ in range(draw(st.integers(0, 3))):
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(insertions) + data[at + draw(st.integers(0, 9)) :]
    return data


def configure(root, settings=(), **overrides):
    """The tiny config on a corpus. In a keyword, two underscores stand for a dot."""
    from consign_jax.config_file import resolve_config

    changes = {"data.root": root, **dict(settings), **{key.replace("__", "."): x for key, x in overrides.items()}}
    return resolve_config(TINY_CONFIG, {key: str(value) for key, value in changes.items()})


def start(*arguments, devices=1, **options):
    """Starts the command line in a process of its own."""
    command = [sys.executable, "-m", "consign_jax.main", *map(str, arguments)]
    env = {**os.environ, "JAX_NUM_CPU_DEVICES": str(devices), **options.pop("env", {})}
    return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def run(*arguments, status=0, **options):
    process = start(*arguments, **options)
    stdout, stderr = process.communicate()
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def curve(workdir, stage, name):
    from consign_jax.storage.curves import read_curves

    return list(read_curves(workdir / "stages" / stage / "events")[name].values())


def random_variables(initialize, seed=0):
    """Variables of the right shapes with nothing at zero or one, so that no layer is an identity."""
    random = np.random.default_rng(seed)

    def fill(path, leaf):
        if path[-1].key == "count":
            return np.full(leaf.shape, 10, np.float32)
        if path[-1].key in ("scale", "var"):
            return random.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        deviation = 0.2 if leaf.ndim == 1 else math.prod(leaf.shape[:-1]) ** -0.5
        return random.standard_normal(leaf.shape, np.float32) * np.float32(deviation)

    return jax.tree.map_with_path(fill, dict(jax.eval_shape(initialize, jax.random.key(0))))


def plain_card(architecture, preprocessing, **facts):
    from consign_jax.config import Decoding
    from consign_jax.storage.model_folder import ModelCard

    decoding = Decoding(rule=architecture.ensemble_heads[-1]) if architecture.glosses else None
    facts = {"row_frames": 64, "decoding": decoding, **facts}
    return ModelCard(architecture=architecture, preprocessing=preprocessing, **facts)


def assert_trees_close(actual, expected, tolerance):
    """Each array is compared on the scale of its own largest value."""
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, a), b in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        limit = tolerance * (np.abs(b).max() + 1e-2)
        np.testing.assert_allclose(a, b, rtol=0, atol=limit, equal_nan=False, err_msg=jax.tree_util.keystr(path))


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def as_planes(pixels):
    """Any bytes `[R, T, H, W, 3]`, read as luma and chroma of the same size."""
    from consign_jax.types import Planes

    return Planes(pixels[..., 0], np.moveaxis(pixels[..., 1:], -1, 2))


def log_softmax(logits):
    return (logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)).astype(np.float32)


def collapse(path):
    return tuple(label for label, _ in itertools.groupby(path) if label)


def sequence_probabilities(log_probs):
    """Every label sequence's probability, by summing over all paths."""
    steps, classes = log_probs.shape
    totals = defaultdict(float)
    for path in itertools.product(range(classes), repeat=steps):
        totals[collapse(path)] += math.exp(log_probs[np.arange(steps), list(path)].sum(dtype=np.float64))
    return dict(totals)


def ffmpeg(*arguments):
    """Returns the file that it wrote."""
    need(shutil.which("ffmpeg"), "ffmpeg")
    Path(arguments[-1]).parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ffmpeg", "-v", "error", *map(str, arguments)], check=True)
    return arguments[-1]


def write_counting_video(path, frames, fps=25, size=(32, 24)):
    """Frame i is a flat grey of 4 * i."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), fps, size)
    for index in range(frames):
        writer.write(np.full((size[1], size[0], 3), 4 * index, np.uint8))
    writer.release()
    return path


def untrained_model(folder, preprocessing, glosses=("A", "B"), tokens=(), **architecture):
    """Stores a tiny model with random weights, which never emits the blank."""
    from consign_jax.config import AugmentConfig, ModelConfig, TranslationConfig
    from consign_jax.storage.model_folder import StoredModel, save_model
    from consign_jax.training.tasks.recognition import Recognition
    from consign_jax.training.tasks.translation import Translation
    from consign_jax.types import Batch

    config = ModelConfig(**{**configure(None).model.model_dump(), "apn": False, **architecture})
    card = plain_card(config, preprocessing, glosses=glosses, tokens=tokens, token_limit=4 * bool(tokens))
    common, one = (card, AugmentConfig(), np.float32), np.ones((1, 1), int)
    task = Translation(*common, TranslationConfig(), list) if tokens else Recognition(*common)
    shapes = {"frames": ((8, 8, 3), np.uint8), "flow": ((8, 8, 2), np.uint8), "points": ((79, 2), float)}
    shapes["joints"] = ((64, 3), float)
    fields = {name: np.zeros((1, 4, *shapes[name][0]), shapes[name][1]) for name in config.inputs}
    if "frames" in fields:
        fields["frames"] = as_planes(fields["frames"])
    batch = Batch(0 * one, 4 * one, fields, tokens=one[None], token_lengths=one)
    variables = random_variables(lambda key: task.initialize(key, batch))
    for head in config.all_heads:
        variables["params"][f"{head}_classifier"]["bias"][0] = -20
    save_model(folder, StoredModel(card, variables, None))
    return folder


@contextlib.contextmanager
def chromium():
    """A page in the system's Chromium, with a made-up camera."""
    need_module("playwright")
    need(shutil.which("chromium"), "chromium")
    from playwright.sync_api import sync_playwright

    flags = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=shutil.which("chromium"), args=flags) as browser,
    ):
        page = browser.new_page()
        page.set_default_timeout(120_000)
        yield page
