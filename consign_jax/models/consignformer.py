"""ConSignformer: any number of stream encoders, their fusion network and their pyramids."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from consign_jax.config import ModelConfig
from consign_jax.errors import UserError
from consign_jax.models.conformer import Conformer, encode_together
from consign_jax.models.front_ends import FrontEnd
from consign_jax.models.inputs import Inputs
from consign_jax.models.lateral import Lateral
from consign_jax.models.layers import CosineClassifier, dense
from consign_jax.models.pyramid import AttentionalPyramid
from consign_jax.models.s3d import BLOCKS
from consign_jax.ops.packing import PADDING
from consign_jax.parts import STREAMS
from consign_jax.types import FEATURES, STRIDE, ModulePath


def front_end_name(stream: str) -> str:
    return f"{stream}_front_end"


def conformer_name(branch: str) -> str:
    return f"{branch}_conformer"


def build_front_end(config: ModelConfig, stream: str, **given: Any) -> FrontEnd:
    return STREAMS.build(stream, dict(config), config.options_of(stream), **given)


class ConSignformer(nn.Module):
    """Returns float32 logits `[R, T/4, classes]` for each head in `config.all_heads`.

    A stream's variables have the same names whether it is alone or one of several, which is how a joint model
    starts from single-stream ones.
    """

    classes: int  # the number of glosses, plus one for the blank at class 0
    config: ModelConfig = ModelConfig()
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, inputs: Inputs, *, train: bool, outputs: Sequence[str] | None = None
    ) -> dict[str, Float[Array, "R S V"]]:
        """Returns the heads that `outputs` names. It may also name FEATURES, which is the encoder's output."""
        config, slots = self.config, inputs.slots[:, ::STRIDE]
        embedded, encoded = {}, {}
        front_ends = {s: build_front_end(config, s, dtype=self.dtype, name=front_end_name(s)) for s in config.streams}
        connected = self._connected({stream: front_ends[stream] for stream in config.lateral_streams}, inputs, train)
        for stream, front_end in front_ends.items():
            found: Any = connected.get(stream) or front_end(inputs.arrays[front_end.reads], inputs.slots, train=train)
            embedded[stream], maps = found if front_end.gives_maps else (found, ())
            if (shape := embedded[stream].shape) != (expected := (*slots.shape, config.width)):
                raise UserError(
                    f"The stream {stream} gave {shape}, and must give [rows, frames / 4, width]: {expected}."
                )
            if stream in config.pyramid_streams:
                pyramid = AttentionalPyramid(config.width, config.norm_momentum, self.dtype, name=f"{stream}_apn")
                encoded[f"{stream}_apn"] = pyramid(maps, slots, train=train)

        conformers = {head: Conformer(config, self.dtype, name=conformer_name(head)) for head in config.branches}
        for group in [config.streams] if config.cmra else [(stream,) for stream in config.streams]:
            together = encode_together([conformers[s] for s in group], [embedded[s] for s in group], slots, train=train)
            encoded.update(zip(group, together, strict=True))
        if "fusion" in conformers:
            encoded["fusion"] = conformers["fusion"](functools.reduce(jnp.add, embedded.values()), slots, train=train)

        # A front end shares its stream's classifier, which ties the Conformer's spikes to the signs themselves.
        encoded |= {f"{stream}_front": embedded[stream] for stream in config.streams if config.front_end_ctc}
        outputs = config.all_heads if outputs is None else outputs
        owners = {head: head.removesuffix("_front") for head in outputs if head != FEATURES}
        classifier = CosineClassifier if config.cosine_classifier else functools.partial(dense, dtype=jnp.float32)
        classifiers = {name: classifier(self.classes, name=f"{name}_classifier") for name in set(owners.values())}
        return {
            name: encoded[config.branches[-1]] if name == FEATURES else classifiers[owners[name]](encoded[name])
            for name in outputs
        }

    @nn.nowrap
    def _connected(self, front_ends: Mapping[str, Any], inputs: Inputs, train: bool) -> dict[str, tuple[Array, Any]]:
        """Runs video front ends a block at a time, with lateral connections in between, and returns their results."""
        running = {stream: x.normalised(inputs.arrays[x.reads]) for stream, x in front_ends.items()}
        maps: dict[str, list[Array]] = {stream: [] for stream in front_ends}
        for number in BLOCKS:
            for stream, front_end in front_ends.items():
                running[stream], found = front_end.s3d.block(
                    number, running[stream], inputs.slots != PADDING, train=train
                )
                maps[stream] += found
            if number != BLOCKS[-1]:
                running = {stream: self._with_others(stream, number, running, inputs.slots) for stream in running}
        return {stream: (x.embed(running[stream]), tuple(maps[stream])) for stream, x in front_ends.items()}

    @nn.nowrap
    def _with_others(self, stream: str, block: int, running: Mapping[str, Array], slots: Array) -> Array:
        own = running[stream]
        slots = slots[:, :: slots.shape[1] // own.shape[1]]
        others = (other for other in running if other != stream)
        return nn.relu(
            own + sum(Lateral(name=f"{other}_to_{stream}{block}")(running[other], own, slots) for other in others)
        )

    @nn.nowrap
    def frozen_modules(self) -> list[ModulePath]:
        """Returns the paths of the submodules that training must leave as they start."""
        front_ends = {stream: build_front_end(self.config, stream, parent=None) for stream in self.config.streams}
        return [(front_end_name(name), *path) for name, x in front_ends.items() for path in x.frozen_modules()]

    @nn.nowrap
    def is_backbone(self, path: ModulePath) -> bool:
        """Returns True for every path, because a translator treats all of ConSignformer as its backbone."""
        return True
