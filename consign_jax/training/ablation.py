"""Trains the variants of an ablation table over several seeds.

Variants share the stages that they have in common.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from consign_jax.config import Config
from consign_jax.config_file import resolve_config
from consign_jax.errors import UserError
from consign_jax.progress import log
from consign_jax.training.recipe import train

Changes = Mapping[str, str]

_NO_ATTENTION, _NO_FEED_FORWARD = ({f"model.encoder.{part}_2d": "False"} for part in ("attention", "feed_forward"))
_NO_ORDER = {"model.encoder.temporal_positions": "False"}


def variants(config: Config) -> dict[str, Changes]:
    """Returns the changes of settings that make each variant. The others are compared with the first variant.

    The variants are those of ConSignformer's Table III, those of the spatio-temporal Transformer's Tables 1 to 4, or
    the skeleton recipe without each of its parts.
    """
    if config.final_stage == "skeleton":
        return _skeleton_variants(config)
    if config.model.translator == "spatio_temporal":
        other = "rgb" if config.model.encoder.input == "flow" else "flow"
        return {
            "full": {},
            "no_2d_positions": {"model.encoder.positions_2d": "False"},
            "no_2d_attention": _NO_ATTENTION,
            "no_2d_feed_forward": _NO_FEED_FORWARD,
            "neither": _NO_ATTENTION | _NO_FEED_FORWARD,
            "no_glosses": {"model.glosses": "False"},
            "no_temporal_positions": _NO_ORDER,
            other: {"model.encoder.input": other},
            "transformer": {"model.translator": "transformer"},
            "transformer_no_positions": {"model.translator": "transformer", **_NO_ORDER},
            "rnn": {"model.translator": "rnn"},
        }
    model = config.model
    if config.final_stage != "joint" or not (config.pretrains and model.cmra and model.pyramid_streams):
        raise UserError(
            "An ablation starts from a whole model: the skeleton recipe, the spatio_temporal translator, "
            "or a two-stream recogniser with pretraining, model.cmra and model.apn."
        )
    plain = {"model.cmra": "False", "model.apn": "False"}
    return {
        "baseline": {**plain, "stages.pretrain.epochs": "0"},
        "pretraining": plain,
        "pretraining_cmra": {"model.apn": "False"},
        "pretraining_cmra_pyramids": {},
    }


def _skeleton_variants(config: Config) -> dict[str, Changes]:
    same_stage = {f"stages.keypoints.{name}": str(value) for name, value in config.stages.skeleton}
    faults = ("hand_distortion", "hand_swap", "part_dropout")
    return {
        "full": {},
        "keypoints_stream": {"model.streams": "keypoints", **same_stage},
        "no_consistency": {"loss.consistency": "0"},
        "one_plain_classifier": {"model.front_end_ctc": "False", "model.cosine_classifier": "False"},
        "no_tracker_faults": {f"augment.{fault}": "0" for fault in faults} | {"model.longest_gap": "0"},
        "no_mirror": {"augment.mirror": "0"},
        "graph_blocks": {"model.options.skeleton.graph": "32,32"},
    }


def ablate(config: Config, folder: Path, seeds: int, only: Sequence[str] = ()) -> dict[str, list[Path]]:
    """Trains or resumes `folder/<variant>/seed<n>`, and returns the workdirs by variant."""
    table = variants(config)
    if unknown := [name for name in only if name not in table]:
        raise UserError(f"There is no variant {unknown[0]}. This config has: {', '.join(table)}.")
    workdirs: dict[str, list[Path]] = {name: [] for name in table if name in only or not only}
    for seed in range(config.seed, config.seed + seeds):
        for name, runs in workdirs.items():
            log.info(f"variant {name}, seed {seed}")
            siblings = [record.parent for record in sorted(folder.glob(f"*/seed{seed}/config.json"))]
            runs.append(folder / name / f"seed{seed}")
            train(resolve_config(config, {**table[name], "seed": str(seed)}), runs[-1], siblings)
    return workdirs
