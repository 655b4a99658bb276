import re
from pathlib import Path

import pytest
from helpers import REPOSITORY, run

from consign_jax import UserError, default_config
from consign_jax.cli.arguments import parse_arguments
from consign_jax.config import Config
from consign_jax.config_file import flatten, resolve_config
from consign_jax.training.ablation import variants


@pytest.mark.parametrize("file", sorted((REPOSITORY / "configs").glob("[!_]*.py")), ids=lambda file: file.stem)
def test_a_bundled_config_is_found_by_name_or_path(file):
    assert resolve_config(file) == resolve_config(file.stem)
    assert resolve_config(file).name == file.stem


def test_the_corpus_configs_of_the_skeleton_recipe_differ_only_in_data_and_length():
    def tuning(name):
        free = ("name", "data.", "stages.skeleton.epochs", "stages.skeleton.validate_every")
        return {key: x for key, x in flatten(resolve_config(name).model_dump()) if not key.startswith(free)}

    assert all(tuning(name) == tuning("skeleton") for name in ("copycat", "include50", "boston104"))


def test_every_variant_of_the_skeleton_recipe_is_a_valid_and_different_config():
    config = resolve_config("copycat")
    assert len({resolve_config(config, changes) for changes in variants(config).values()}) == 7


def test_the_defaults_are_table_1_and_the_phoenix_config_keeps_their_architecture():
    config = Config()
    assert (
        resolve_config("phoenix14t").model.model_copy(update={"norm_momentum": 0.9, "longest_gap": 0}) == config.model
    )
    model, joint = config.model, config.stages.joint
    assert (model.layers, model.heads, model.width, model.expansion, model.kernel_size) == (3, 8, 512, 4, 31)
    assert (model.dropout, joint.learning_rate, joint.epochs, config.optimizer.weight_decay) == (0.1, 1e-3, 40, 1e-3)


def test_overrides_take_the_type_of_their_setting():
    words = [
        "--config=demo",
        "--config.model.streams=('rgb',)",
        "--config.model.cmra=False",
        "--config.batch.rows",
        "4",
    ]
    words += ["--config.data.frame_size=320,240", "--config.data.root=2014", "--config.optimizer.clip_norm=None"]
    arguments = parse_arguments(words)
    config = resolve_config(arguments.config, arguments.overrides)
    assert (arguments.verb, config.model.streams, config.model.cmra, config.batch.rows) == ("train", ("rgb",), False, 4)
    assert (config.data.frame_size, config.data.root, config.optimizer.clip_norm) == ((320, 240), "2014", None)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("model.widht", "8", "Did you mean --config.model.width"),
        ("rows", "8", "Did you mean --config.batch.rows"),
        ("model.width", "wide", "config.model.width: Input should be a valid integer"),
        ("model.heads", "7", "must be a multiple of heads"),
        ("model.streams", "rgb,rgb", "streams must differ"),
        ("batch.row_frames", "99", "multiple of 4"),
        ("augment.stretch", "2,1", "lower bound must come first"),
        ("model.lateral", "True", "model.lateral would be ignored"),
        ("stages.joint.epochs", "0", "trains the final model"),
    ],
)
def test_a_wrong_setting_is_named(key, value, message):
    with pytest.raises(UserError, match=message):
        resolve_config("demo", {key: value})


def test_a_config_in_python_takes_paths_and_refuses_unknown_keys():
    config = default_config()
    config.data.root = Path("corpus")
    assert resolve_config(config).data.root == "corpus"
    with pytest.raises(AttributeError):
        config.model.depth = 3


def test_the_manual_lists_every_setting():
    documented = set(re.findall(r"`([\w.*]+)`", (REPOSITORY / "docs" / "configuration.md").read_text()))
    keys = [key for key, _ in flatten(Config().model_dump())]
    assert [key for key in keys if not {key, re.sub(r"^stages\.\w+", "stages.*", key)} & documented] == []


def test_phoenix_without_data_explains_and_creates_nothing(tmp_path):
    config = REPOSITORY / "configs" / "phoenix14t.py"
    result = run("--config", config, status=2, cwd=tmp_path, env={"CONSIGN_CACHE": str(tmp_path / "cache")})
    for fact in ("rwth-aachen.de", "42 GB", "--config.data.root=", "make demo"):
        assert fact in result.stderr
    assert list(tmp_path.iterdir()) == []
