"""Puts the report together."""

import base64
import functools
import importlib.metadata
import json
import platform
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from pathlib import PureWindowsPath
from typing import Any

import jax
import jinja2

from consign_jax.batching.cache import PreparedClips
from consign_jax.config import Config
from consign_jax.config_file import flatten
from consign_jax.corpora.corpus import SPLITS
from consign_jax.devices.mesh import is_one_host
from consign_jax.devices.precision import training_dtype
from consign_jax.evaluation.report import charts
from consign_jax.evaluation.report.attention_pictures import attention_pictures
from consign_jax.evaluation.report.augmented import augmented_clips
from consign_jax.evaluation.report.errors import analyse
from consign_jax.evaluation.tables import TEXT_SCORES
from consign_jax.files.text import read_lines
from consign_jax.inference.attention import trace_attention
from consign_jax.inference.network import Network
from consign_jax.recordings.sources import extract
from consign_jax.storage.curves import read_curves
from consign_jax.storage.model_folder import ModelCard, load_model
from consign_jax.storage.workdir import PATH_SETTINGS, Workdir
from consign_jax.workers import worker_count

_PACKAGES = ("consign-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "sacrebleu")


def render_report(
    results: Mapping[str, Any],
    config: Config,
    clips: PreparedClips,
    card: ModelCard,
    inputs: Collection[str],
    workdir: Workdir,
) -> str:
    """Returns the report as HTML. `inputs` names the batch fields that the last stage read."""
    splits = {split: results[split] for split in SPLITS if split in results}
    with_wer, train = {split: scores for split, scores in splits.items() if "wer" in scores}, clips.split("train")
    stored = {split: list(map(json.loads, read_lines(workdir.hypotheses / f"{split}.jsonl"))) for split in splits}
    shows_frames = config.logging.report == "full"
    strips = augmented_clips(train, card, config.augment, inputs) if shows_frames else {}
    sweeps = (("sweep", "wer", "dev WER %"), ("text_sweep", "bleu4", "dev BLEU-4"))
    return _template().render(
        name=config.name,
        shown_id=_shown_ids([clip.id for clip in clips.clips]),
        results=results,
        splits=splits,
        text_scores=TEXT_SCORES,
        edit_rates=with_wer and charts.edit_rates(with_wer),
        analyses={split: analyse(rows, config.protocol) for split, rows in stored.items()},
        curves={
            stage: charts.stage_curves(read_curves(workdir.stages / stage / "events")) for stage in results["stages"]
        },
        lengths=_length_charts(clips),
        sweeps=[charts.sweep(results[key], *labels) for key, *labels in sweeps if results.get(key)],
        attention=_attention(config, clips.split("dev"), workdir) if card.tokens and is_one_host() else {},
        augmented=[(train.clips[index], strip) for index, strip in strips.items()],
        settings={key: value for key, value in flatten(config.model_dump()) if key not in PATH_SETTINGS},
        machine=_machine(config),
    )


def _shown_ids(ids: Sequence[str]) -> dict[str, str]:
    """Maps each clip id to the form in which the report shows it.

    An id may be a path on this machine. Such ids keep only as many of their last parts as are needed to tell them
    apart.
    """
    # A Windows path splits at slashes of both kinds.
    paths = {x: PureWindowsPath(x).parts for x in ids if x.startswith(("/", "~", "..")) or PureWindowsPath(x).drive}
    depth = max(map(len, paths.values()), default=1)
    kept = next((n for n in range(1, depth) if len({parts[-n:] for parts in paths.values()}) == len(paths)), 1)
    return {x: "/".join(paths[x][-kept:]) if x in paths else x for x in ids}


def _length_charts(clips: PreparedClips) -> list[str]:
    found = []
    for unit, count in (("glosses", lambda clip: len(clip.glosses)), ("words", lambda clip: len(clip.text.split()))):
        lengths = {split: list(filter(None, map(count, clips.split(split).clips))) for split in SPLITS}
        if lengths := {split: counts for split, counts in lengths.items() if counts}:
            found.append(charts.length_histograms(lengths, unit))
    return found


def _attention(config: Config, dev: PreparedClips, workdir: Workdir) -> dict[str, str]:
    """Returns the pictures of the model's attention on the dev clip of median length."""
    index = sorted(range(len(dev)), key=dev.lengths.__getitem__)[len(dev) // 2]
    network, settings = Network(load_model(workdir.model), training_dtype(config.precision)), dev.preprocessing
    images = extract(dev.clips[index], settings.model_copy(update={"flow": None})) if settings.flow else dev[index]
    attention = trace_attention(network, dev[index], images)
    return attention_pictures(attention if config.logging.report == "full" else attention._replace(frames={}))


def _machine(config: Config) -> dict[str, str]:
    return {
        "devices": f"{jax.device_count()} x {jax.devices()[0].device_kind}, on {jax.process_count()} host(s)",
        "processor": f"{platform.machine()}, {worker_count(None)} core(s) in use, {platform.system()}",
        "precision": str(training_dtype(config.precision)),
        "python": platform.python_version(),
        **{package: importlib.metadata.version(package) for package in _PACKAGES},
    }


@functools.cache
def _template() -> jinja2.Template:
    def data_url(content: str | bytes) -> str:
        kind, data = ("svg+xml", content.encode()) if isinstance(content, str) else ("jpeg", content)
        return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["data_url"] = data_url
    return environment.from_string(resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
