"""Converts published PyTorch weights to the variables of our modules, without using PyTorch."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict

from consign_jax.config import Config, ModelConfig
from consign_jax.errors import UserError, listing
from consign_jax.files.downloads import Download
from consign_jax.files.locations import cache_folder
from consign_jax.files.pickles import load_pickle
from consign_jax.models.resnet import ResNet18
from consign_jax.models.s3d import KINETICS_MEAN, KINETICS_STD, S3D
from consign_jax.types import FlatVariables, Variables

DOWNLOADS = {
    "kinetics400": Download("s3d-d76dad2f.pth", "https://download.pytorch.org/models/s3d-d76dad2f.pth", "d76dad2f"),
    # This file holds torchvision's ImageNet weights, under torchvision's names.
    "imagenet": Download(
        "resnet18-tv_in1k.safetensors",
        "https://huggingface.co/timm/resnet18.tv_in1k/resolve/main/model.safetensors",
        "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81",
    ),
}
_NORM_LEAVES = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
_S3D_INDEX = {"block1": 0, "block2_entry": 2, "block2": 3, "block3_0": 5, "block3_1": 6}
_S3D_INDEX |= {f"block4_{block}": 8 + block for block in range(5)}

# A function that maps the path of one of our units to the PyTorch names of the convolutions and norms that it joins.
Naming = Callable[[tuple[str, ...]], list[tuple[str, str]]]


def weights_file(source: str | Path, setting: str, cache: str | None = None) -> Path:
    """Returns the path of a weights file. `source` is a path, or the name of a download, which is fetched if needed."""
    if str(source) in DOWNLOADS:
        return DOWNLOADS[str(source)].fetch(cache_folder(cache), setting)
    if not Path(source).expanduser().is_file():
        raise UserError(f"There is no weights file {source}. Give {setting} a file's path, or a download's name.")
    return Path(source).expanduser()


def import_s3d(source: str | Path = "kinetics400") -> tuple[Variables, dict[str, np.ndarray]]:
    """Reads the variables of `S3D()` from torchvision's or kylemin's weights file.

    Returns the variables, and the pixel statistics that they expect.
    """
    path = weights_file(source, "--config.weights.s3d")
    state = _read_state(path)
    is_kylemin = any(name.startswith("base.") for name in state)
    prefix = "base" if is_kylemin else "features"
    unused = ("fc.", "classifier.", *(f"{prefix}.{index}." for index in (13, 14, 15)))
    variables = _convert(path, state, S3D(), functools.partial(_s3d_names, prefix), unused)
    mean, std = ((0.5,) * 3, (0.5,) * 3) if is_kylemin else (KINETICS_MEAN, KINETICS_STD)
    return variables, {"pixel_mean": np.array(mean, np.float32), "pixel_std": np.array(std, np.float32)}


def import_resnet18(source: str | Path = "imagenet") -> Variables:
    """Reads the variables of `ResNet18()` from torchvision's or timm's weights file."""
    path = weights_file(source, "--config.weights.resnet")
    return _convert(path, _read_state(path), ResNet18(), _resnet_names, ("fc.",))


def _s3d_names(prefix: str, unit: tuple[str, ...]) -> list[tuple[str, str]]:
    is_kylemin = prefix == "base"
    block, *rest = unit
    kind = rest.pop() if rest and rest[-1] in ("space", "time") else "point"
    branches = {None: [""], "entry": [".branch0.0" if is_kylemin else ".branch0", ".branch1.0", ".branch2.0"]}.get(
        rest[0] if rest else None
    ) or [f".{rest[0]}.1"]
    conv, norm = {
        "point": (("0", "1"), ("conv", "bn")),
        "space": (("0.0", "0.1"), ("conv_s", "bn_s")),
        "time": (("1.0", "1.1"), ("conv_t", "bn_t")),
    }[kind][is_kylemin]
    modules = [f"{prefix}.{_S3D_INDEX[block]}{branch}" for branch in branches]
    return [(f"{module}.{conv}", f"{module}.{norm}") for module in modules]


def _resnet_names(unit: tuple[str, ...]) -> list[tuple[str, str]]:
    if unit == ("stem",):
        return [("conv1", "bn1")]
    names = {"first": ("conv1", "bn1"), "second": ("conv2", "bn2"), "shortcut": ("downsample.0", "downsample.1")}
    block, (conv, norm) = unit[0].replace("_", "."), names[unit[1]]
    return [(f"{block}.{conv}", f"{block}.{norm}")]


def _read_state(path: Path) -> dict[str, np.ndarray]:
    state: Any
    if path.suffix == ".safetensors":
        try:
            state = safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError) as error:
            raise UserError(f"{path} cannot be read as safetensors: {error}") from error
    else:
        state = load_pickle(path)
    if isinstance(state, dict):
        # Training scripts often wrap the weights.
        state = next((state[key] for key in ("state_dict", "model") if isinstance(state.get(key), dict)), state)
    if not isinstance(state, dict) or not all(isinstance(value, np.ndarray) for value in state.values()):
        raise UserError(f"{path} is not a state dict: it does not map names to tensors.")
    return {str(name).removeprefix("module."): value for name, value in state.items()}


def _convert(
    path: Path, state: Mapping[str, np.ndarray], module: nn.Module, naming: Naming, unused: tuple[str, ...]
) -> Variables:
    """Converts a PyTorch state dict to the variables of `module`.

    It is an error unless every variable is filled, and every weight is used that is not under an `unused` prefix.
    """
    video = jax.ShapeDtypeStruct((1, 4, 32, 32, 3), np.float32)
    shapes = flatten_dict(jax.eval_shape(lambda x: module.init(jax.random.key(0), x, train=False), video))
    left = {name for name in state if not name.startswith(unused) and not name.endswith("num_batches_tracked")}
    variables, faults = {}, []
    for key, wanted in shapes.items():
        if key[-1] == "kernel":
            names = [f"{conv}.weight" for conv, _ in naming(key[1:-1])]
        else:
            names = [f"{norm}.{_NORM_LEAVES[key[-1]]}" for _, norm in naming(key[1:-2])]
        left -= set(names)
        if absent := [name for name in names if name not in state]:
            faults += [f"{name} is missing" for name in absent]
        elif (value := _channels_last([state[name] for name in names], wanted.shape)) is None:
            faults.append(f"{names[0]} has shape {state[names[0]].shape}, or is not finite")
        else:
            variables[key] = value
    faults += [f"{name} has no place" for name in sorted(left)]
    if faults:
        kind = type(module).__name__
        raise UserError(f"{path} does not hold {kind} weights:\n{listing(faults)}\nGive the published {kind} file.")
    return unflatten_dict(variables)


def _channels_last(parts: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray | None:
    """Joins PyTorch arrays along their output channels, and returns them in our layout and `shape`.

    A kernel [out, in, *window] becomes [*window, in, out], without the window's axes of size 1. Returns None if the
    arrays do not fit `shape`, or are not finite.
    """
    if len({part.shape[1:] for part in parts}) > 1 or not parts[0].ndim:
        return None
    value = np.concatenate(parts).astype(np.float32)
    if value.ndim > 1:
        value = np.moveaxis(value, (0, 1), (-1, -2))
    if [n for n in value.shape if n > 1] != [n for n in shape if n > 1] or not np.isfinite(value).all():
        return None
    return np.ascontiguousarray(value).reshape(shape)


def configured_s3d(config: Config, module: str) -> tuple[FlatVariables, dict[str, np.ndarray]]:
    """Returns the arrays of `weights.s3d` as those of `module`, and the pixel statistics that they expect."""
    if config.weights.s3d is None:
        return {}, {}
    full = ModelConfig()
    if (config.model.s3d_width, config.model.s3d_depth) != (full.s3d_width, full.s3d_depth):
        raise UserError(
            "Published S3D weights fit only the full-size S3D. "
            "To train a smaller one from a random start, give --config.weights.s3d=None."
        )
    variables, pixels = import_s3d(weights_file(config.weights.s3d, "--config.weights.s3d", config.data.cache))
    return {(key[0], module, *key[1:]): value for key, value in flatten_dict(variables).items()}, pixels
