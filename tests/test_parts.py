"""Streams and text decoders by name, from inside the package and from outside it."""

import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from helpers import as_planes, configure, run

import consign_jax
from consign_jax import UserError
from consign_jax.config import ModelConfig, Preprocessing
from consign_jax.config_file import load_parts
from consign_jax.models.consignformer import build_front_end
from consign_jax.models.inputs import model_inputs
from consign_jax.parts import STREAMS
from consign_jax.storage.model_folder import load_model
from consign_jax.training.data import open_corpora, prepare_corpora
from consign_jax.training.stages import list_stages
from consign_jax.types import Batch

QUICK = {"stages.pretrain.epochs": 0, "decoding.beam_widths": 0, "decoding.text_beam_widths": 2}
OWN_INPUT = """
import jax.numpy as jnp, consign_jax

@consign_jax.register_input("speed")
class Speed(consign_jax.InputKind):
    source = "points"

    def __call__(self, x, scene):
        points = scene.points(x)
        return jnp.linalg.norm(points - jnp.roll(points, -1, axis=1), axis=-1)
"""
OWN_STREAM = """
import flax.linen as nn, jax.numpy as jnp, consign_jax

@consign_jax.register_stream("{name}")
class Strided(consign_jax.FrontEnd):
    reads = "keypoints"
    dropout: float = 0.5
    every: int = 4
    sizes: tuple[int, ...] = (8,)

    @nn.compact
    def __call__(self, x, slots, *, train):
        x = nn.Dense(self.sizes[0], name="fixed")(jnp.nan_to_num(x[:, :: self.every]))
        return nn.Dense(self.width, name="learnt")(x)

    def frozen_modules(self):
        return [("fixed",)]

    def starting_variables(self, config):
        return {{("params", "fixed", "bias"): jnp.full(self.sizes[0], 7.0)}}
"""


@pytest.fixture
def own(tmp_path):
    file = tmp_path / "own.py"
    file.write_text("".join(OWN_STREAM.format(name=name) for name in ("first", "second")))
    load_parts([file])
    return file


def test_three_streams_train_and_their_model_needs_its_parts_and_imports_nothing(own, small_corpus, tmp_path):
    settings = {**QUICK, "model.streams": "first,keypoints,second", "model.options.second.sizes": "3,"}
    results = consign_jax.train(configure(small_corpus, settings), tmp_path / "run")
    assert list(results["stages"]) == ["first", "keypoints", "second", "joint"]
    assert list(results["test"]["heads"]) == ["first", "keypoints", "second", "fusion"]
    card, variables, _ = load_model(tmp_path / "run")
    assert card.architecture.model_dump()["options"]["first"] == {"every": 4, "sizes": (8,)}
    second = variables["params"]["second_front_end"]
    assert second["fixed"]["bias"].tolist() == [7] * 3 and second["learnt"]["bias"].any()

    command = ["evaluate", tmp_path / "run", small_corpus, "--json"]
    assert "There is no stream 'first'" in run(*command, status=2).stderr
    assert json.loads(run(*command, "--parts", own).stdout)["wer"] == results["test"]["wer"]


def test_an_installed_package_brings_its_parts(tmp_path):
    (tmp_path / "plugin.py").write_text(OWN_STREAM.format(name="plugged"))
    (tmp_path / "plugin-1.dist-info").mkdir()
    (tmp_path / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (tmp_path / "plugin-1.dist-info/entry_points.txt").write_text("[consign_jax.parts]\nplugin = plugin\n")
    flags = ["--config", "small", "--config.model.streams=plugged", "--config.model.options.plugged.depth=1"]
    refused = run(*flags, status=2, env={"PYTHONPATH": str(tmp_path)})
    assert "The stream plugged has no option depth. It has: every, sizes." in refused.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.streams": "rbg"}, "There is no stream 'rbg', only features, "),
        ({"model.streams": "first", "model.options.first.every": "often"}, "first.every: Input should be a valid int"),
        ({"model.options.first.every": "2"}, "model.options.first would be ignored"),
        ({"model.options.keypoints.every": "2"}, "has no option every. It has: none"),
        ({"model.translator": "consignformer", "model.decoder.kind": "lstm"}, "There is no text decoder 'lstm'"),
    ],
)
def test_a_wrong_part_or_option_is_refused(own, settings, message):
    with pytest.raises(UserError, match=message):
        configure(None, settings)


def test_a_field_that_is_named_like_a_setting_takes_it_and_a_wrong_stride_is_named(own):
    model = configure(None, model__streams="first", model__dropout=0.25, model__options__first__every=2).model
    assert (build_front_end(model, "first").dropout, build_front_end(model, "first").every) == (0.25, 2)
    inputs = consign_jax.Inputs(np.zeros((1, 8), int), {"keypoints": np.zeros((1, 8, 5))})
    with pytest.raises(UserError, match=r"first gave \(1, 4, 16\), and must give .*\(1, 2, 16\)"):
        jax.eval_shape(
            lambda key: consign_jax.ConSignformer(3, model).init(key, inputs, train=False), jax.random.key(0)
        )


@pytest.mark.parametrize("name", ["rgb", "fusion", "my_apn", "My stream"])
def test_a_name_that_is_taken_or_malformed_is_refused(name):
    with pytest.raises(UserError, match="cannot be named"):
        consign_jax.register_stream(name)(type("Own", (consign_jax.FrontEnd,), {}))


@pytest.mark.parametrize("stream", STREAMS.built_in)
def test_every_module_that_a_stream_names_exists(stream):
    model = ModelConfig(**configure(None).model.model_dump() | {"streams": (stream,), "frozen_stem": True})
    old, new = (
        Preprocessing(fps=1, frame_size=(8, 8), stored_size=None, keypoint_count=n, feature_count=n) for n in (2, 3)
    )
    one, frames = np.ones((1, 1), int), as_planes(np.zeros((1, 4, 8, 8, 3), np.uint8))
    arrays = {"points": np.zeros((1, 4, 2, 2)), "joints": np.zeros((1, 4, 2, 3)), "features": np.zeros((1, 4, 2))}
    batch = Batch(0 * one, 4 * one, arrays | {"frames": frames})
    front_end = build_front_end(model, stream)

    def initialize(key, batch):
        inputs = model_inputs(batch, model, old, np.float32)
        return front_end.init(key, inputs.arrays[front_end.reads], inputs.slots, train=False)

    paths = flatten_dict(jax.eval_shape(initialize, jax.random.key(0), batch))
    named = [*front_end.frozen_modules(), *front_end.unfit_modules(old, new)]
    # The skeleton also names the parts of other layouts, and its optional graph blocks.
    named = [x for x in named if stream != "skeleton" or (x[0].startswith("tracks") and x != ("tracks_graph",))]
    assert named and all(any(path[1 : 1 + len(module)] == module for path in paths) for module in named)


def test_a_card_holds_the_defaults_of_a_built_in_part_so_that_they_may_change(small_corpus):
    config = configure(small_corpus, QUICK, model__streams="skeleton")
    [stage] = list_stages(config, prepare_corpora(config, open_corpora(config)))
    assert set(stage.task.card.architecture.options_of("skeleton")) == {"part_width", "graph"}


def test_an_own_kind_of_input_is_one_class(small_corpus, tmp_path):
    (tmp_path / "speed.py").write_text(OWN_INPUT + OWN_STREAM.format(name="mover").replace('"keypoints"', '"speed"'))
    load_parts([tmp_path / "speed.py"])
    config = configure(small_corpus, QUICK, model__streams="mover")
    [(name, speeds)] = next(consign_jax.Dataset(config).batches("dev")).inputs.arrays.items()
    assert (name, speeds.shape) == ("speed", (2, 96, 79)) and np.nanmin(speeds) >= 0
    assert "mover" in consign_jax.train(config, tmp_path / "run")["test"]["heads"]


def test_an_own_decoder_trains_searches_and_is_reported(small_corpus, tmp_path):
    @consign_jax.register_decoder("bigram")
    class Bigram(consign_jax.TextDecoder):
        hidden: int = 8

        def setup(self):
            super().setup()
            self.mix = nn.Dense(self.hidden)

        def empty_state(self, batch, texts, length):
            return jnp.zeros((batch, texts))

        def remember(self, memory):
            return memory

        def proceed(self, x, first, state, memory, visible, train):
            return self.mix(x + (visible / memory.shape[1] @ memory)[:, :, None]), state

    settings = {**QUICK, "model.translator": "consignformer", "model.decoder.kind": "bigram", "logging.report": "full"}
    settings |= {"model.options.bigram.hidden": 5, "model.glosses": False}
    assert "bleu4" in consign_jax.train(configure(small_corpus, settings), tmp_path)["test"]
    assert load_model(tmp_path).variables["params"]["decoder"]["mix"]["bias"].shape == (5,)
    model, clip = consign_jax.load(tmp_path), small_corpus.parent / "keypoints/synthetic_00000.npy"
    transcript = model.transcribe(clip, alternatives=2)
    assert transcript.alternatives[0].text == transcript.text
    assert len(transcript.alternatives) == 2
