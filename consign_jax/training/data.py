"""Finds, checks and prepares the corpora that a config names. Nothing here needs JAX."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from consign_jax.config import Config, DataConfig
from consign_jax.corpora.corpus import Corpus
from consign_jax.corpora.source import open_corpus
from consign_jax.corpora.synthetic.corpus import demo_corpus
from consign_jax.errors import UserError
from consign_jax.files.locations import cache_folder
from consign_jax.pipeline.cache import PreparedClips, prepare
from consign_jax.pipeline.survey import survey
from consign_jax.progress import log
from consign_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Corpora:
    labelled: Corpus
    other: Corpus | None  # for pretraining, if that has a corpus of its own


@dataclass(frozen=True)
class TrainingData:
    labelled: PreparedClips
    unlabelled: PreparedClips | None  # None if pretraining is off
    vocabulary: Vocabulary

    def fingerprint(self) -> dict[str, Any]:
        other = self.unlabelled if self.unlabelled is not self.labelled else None
        return {"corpus": self.labelled.fingerprint(), "pretraining corpus": other.fingerprint() if other else {}}


def is_synthetic(config: Config) -> bool:
    return config.data.root is None and any(config.data.synthetic.clips)


def corpus_path(config: Config) -> Path:
    """Where the corpus is. A synthetic one is drawn first."""
    data = config.data
    if is_synthetic(config):
        return demo_corpus(cache_folder(data.cache) / "synthetic", data.synthetic)
    if data.root is not None and Path(data.root).expanduser().exists():
        return Path(data.root)
    cause = f"The config '{config.name}' needs a corpus." if data.root is None else f"{data.root} does not exist."
    lines = [
        cause,
        data.how_to_get,
        "Point at the corpus with --config.data.root=PATH.",
        "To try everything with no download, run: make demo (or: consign --config demo)",
    ]
    raise UserError("\n".join(filter(None, lines)))


def open_corpora(config: Config) -> Corpora:
    """Reads the manifests, and refuses a corpus that lacks what the streams or stages read."""
    data, pretrains = config.data, config.stages.pretrain.epochs > 0
    labelled = open_corpus(corpus_path(config)).needing_glosses().with_dev_split(data.dev_share, config.seed)
    if is_synthetic(config):
        log.info(
            "This corpus is synthetic: a drawn signer with invented signs. Its scores say nothing of real signing."
        )
    if "rgb" in config.model.streams:
        _require(labelled, "video", "the rgb stream", "--config.model.streams=keypoints")
    if config.model.streams != ("rgb",):
        _require(labelled, "keypoints", "this model", "--config.model.streams=rgb --config.stages.pretrain.epochs=0")
    other = None
    if pretrains and data.pretrain_root:
        other = open_corpus(data.pretrain_root).only("train", "dev").with_dev_split(data.dev_share, config.seed)
    if pretrains:
        remedy = "--config.stages.pretrain.epochs=0, or another corpus as --config.data.pretrain_root=PATH"
        _require(other or labelled, "keypoints", "pretraining", remedy)
    return Corpora(labelled, other)


def prepare_corpora(config: Config, corpora: Corpora) -> TrainingData:
    data, model = config.data, config.model
    cache = cache_folder(data.cache)
    image_size = model.image_size if "rgb" in model.streams else None
    settings = survey(corpora.labelled, data, image_size, with_keypoints=model.streams != ("rgb",))
    labelled = prepare(corpora.labelled, settings, cache, data.workers)

    unlabelled = None
    if config.stages.pretrain.epochs:
        unlabelled = labelled
        if corpora.other or not settings.keypoint_count:
            corpus = corpora.other or corpora.labelled.only("train", "dev")
            # The stated rate and size describe the labelled corpus alone.
            stated = DataConfig() if corpora.other else data
            unlabelled = prepare(corpus, survey(corpus, stated, None, with_keypoints=True), cache, data.workers)
    vocabulary = Vocabulary.from_sentences(clip.glosses for clip in corpora.labelled.split("train"))
    counts = ", ".join(f"{len(labelled.split(name))} {name}" for name in ("train", "dev", "test"))
    log.info(
        f"clips: {counts}; {len(vocabulary.glosses)} glosses; {sum(labelled.lengths):,} frames at {settings.fps:g}/s"
    )
    return TrainingData(labelled, unlabelled, vocabulary)


def _require(corpus: Corpus, column: str, reader: str, remedy: str) -> None:
    if not any(getattr(clip, column) for clip in corpus.clips):
        raise UserError(
            f"{corpus.source} has no {column}, which {reader} needs. Add a '{column}' column, or give {remedy}."
        )
