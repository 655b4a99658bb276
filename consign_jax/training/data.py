"""Finds, checks and prepares the corpora that a config names. Nothing here needs JAX."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from consign_jax.config import Config, DataConfig
from consign_jax.corpora.corpus import SPLITS, Corpus
from consign_jax.corpora.source import open_corpus
from consign_jax.corpora.synthetic.corpus import demo_corpus
from consign_jax.errors import UserError
from consign_jax.files.locations import cache_folder
from consign_jax.pipeline.cache import PreparedClips, prepare
from consign_jax.pipeline.landmarks import EXTRACTOR, with_landmarks
from consign_jax.pipeline.survey import survey
from consign_jax.progress import log
from consign_jax.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Corpora:
    main: Corpus
    other: Corpus | None  # for pretraining, if that has a corpus of its own


@dataclass(frozen=True)
class TrainingData:
    main: PreparedClips
    for_pretraining: PreparedClips | None  # None if pretraining is off
    vocabulary: Vocabulary
    keypoint_extractor: str | None  # None if the corpus brought its own keypoints

    def fingerprint(self) -> dict[str, Any]:
        other = self.for_pretraining if self.for_pretraining is not self.main else None
        return {"corpus": self.main.fingerprint(), "pretraining corpus": other.fingerprint() if other else {}}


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
    """Reads the labels, and refuses a corpus that lacks what the streams or stages read."""
    data, pretrains = config.data, config.stages.pretrain.epochs > 0
    main = open_corpus(corpus_path(config), data)
    main = main.needing_glosses() if config.trains_recogniser else main.only("train", "dev")
    main = main.with_dev_split(data.dev_share, config.seed)
    if is_synthetic(config):
        log.info(
            "This corpus is synthetic: a drawn signer with invented signs. Its scores say nothing of real signing."
        )
    inputs = _inputs(config)
    if "frames" in inputs:
        _require(main, ["video"], "the rgb stream", "--config.model.streams without rgb")
    if "features" in inputs:
        _require(main, ["features"], "the features stream", "--config.model.streams without features")
    if inputs & {"points", "joints"}:
        _require(main, ["keypoints", "video"], "this config", "keypoints as --config.data.keypoints=PATH")
    other = None
    if pretrains and config.trains_recogniser and data.pretrain_root:
        other = open_corpus(data.pretrain_root, _for_other_corpus(data))
        other = other.only("train", "dev").with_dev_split(data.dev_share, config.seed)
    if pretrains:
        remedy = "--config.stages.pretrain.epochs=0, or another corpus as --config.data.pretrain_root=PATH"
        _require(other or main, ["keypoints", "video"], "pretraining", remedy)
    return Corpora(main, other)


def prepare_corpora(config: Config, corpora: Corpora) -> TrainingData:
    inputs = _inputs(config)
    image_size = config.model.image_size if "frames" in inputs else None
    with_keypoints = bool(inputs & {"points", "joints"})
    main = _prepare(corpora.main, config.data, image_size, with_keypoints, "features" in inputs)

    for_pretraining = None
    if config.stages.pretrain.epochs and corpora.other:
        for_pretraining = _prepare(corpora.other, _for_other_corpus(config.data))
    elif config.stages.pretrain.epochs:
        for_pretraining = main if with_keypoints else _prepare(corpora.main.only("train", "dev"), config.data)
    vocabulary = Vocabulary.from_sentences(clip.glosses for clip in corpora.main.split("train"))
    counts = ", ".join(f"{len(main.split(name))} {name}" for name in SPLITS)
    frames = f"{sum(main.lengths):,} frames at {main.preprocessing.fps:g}/s"
    log.info(f"clips: {counts}; {len(vocabulary.glosses)} glosses; {frames}")
    extractor = EXTRACTOR if with_keypoints and not corpora.main.has("keypoints") else None
    return TrainingData(main, for_pretraining, vocabulary, extractor)


def _inputs(config: Config) -> frozenset[str]:
    return config.model.inputs if config.trains_recogniser else frozenset({"joints"})


def _prepare(
    corpus: Corpus, data: DataConfig, image_size: int | None = None, keypoints: bool = True, features: bool = False
) -> PreparedClips:
    if keypoints and not corpus.has("keypoints"):
        corpus = with_landmarks(corpus, data)
    return prepare(
        corpus, survey(corpus, data, image_size, keypoints, features), cache_folder(data.cache), data.workers
    )


def _for_other_corpus(data: DataConfig) -> DataConfig:
    """Without the settings that describe the main corpus."""
    return DataConfig(cache=data.cache, workers=data.workers, landmarker=data.landmarker)


def _require(corpus: Corpus, any_of: list[str], reader: str, remedy: str) -> None:
    if not any(map(corpus.has, any_of)):
        raise UserError(f"{corpus.source} has no {' or '.join(any_of)}, which {reader} needs. Give {remedy}.")
