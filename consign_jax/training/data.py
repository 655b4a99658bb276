"""Finds, checks and prepares the corpora that a config names. Nothing here needs JAX."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from consign_jax.batching.cache import PreparedClips, prepare
from consign_jax.config import Config, DataConfig, FlowMethod, TextConfig
from consign_jax.corpora.corpus import SPLITS, Corpus
from consign_jax.corpora.folds import with_fold
from consign_jax.corpora.leaks import refuse_leaks, without_dev_leaks
from consign_jax.corpora.source import open_corpus
from consign_jax.corpora.synthetic.corpus import demo_corpus
from consign_jax.errors import UserError
from consign_jax.files.locations import cache_folder, cache_key
from consign_jax.preparation.extraction import with_landmarks
from consign_jax.preparation.survey import survey
from consign_jax.progress import log
from consign_jax.recordings.landmarks import EXTRACTOR
from consign_jax.recordings.layouts import detection_rates, detection_summary
from consign_jax.text.tokens import Splitter, learn_splitter
from consign_jax.text.vocabulary import Vocabulary

_RGB_ONLY = ", or train on RGB only (--config.model.streams=rgb --config.stages.pretrain.epochs=0)"


@dataclass(frozen=True)
class Corpora:
    main: Corpus
    other: Corpus | None  # This is the corpus for pretraining, if pretraining has one of its own.
    split_text: Splitter | None  # Only a translator has a splitter, which is learnt from the train split.
    glosses: Vocabulary
    tokens: Vocabulary
    longest_text: int  # This is the length of the longest train text, in tokens.

    def knowing(self, glosses: Sequence[str], tokens: Sequence[str]) -> "Corpora":
        """Returns a copy with a starting model's glosses and tokens added. An empty vocabulary stays empty."""
        merged = (
            Vocabulary.from_sentences([own.entries, more]) if own.entries else own
            for own, more in ((self.glosses, glosses), (self.tokens, tokens))
        )
        return replace(self, glosses=next(merged), tokens=next(merged))


@dataclass(frozen=True)
class TrainingData:
    main: PreparedClips
    for_pretraining: PreparedClips | None  # This is None if pretraining is off.
    glosses: Vocabulary
    tokens: Vocabulary
    longest_text: int  # This is the length of the longest train text, in tokens.
    split_text: Splitter | None
    keypoint_extractor: str | None  # This is None if the corpus brought its own keypoints.

    def fingerprint(self) -> dict[str, Any]:
        other = self.for_pretraining if self.for_pretraining is not self.main else None
        text = {"text": cache_key([self.tokens.entries, [c.text for c in self.main.clips]])} if self.split_text else {}
        return {"corpus": self.main.fingerprint() | text, "pretraining corpus": other.fingerprint() if other else {}}

    def with_glosses(self) -> PreparedClips:
        """Returns the clips that have glosses, which are those that a recognition stage can use."""
        glossed = self.main.select([index for index, clip in enumerate(self.main.clips) if clip.glosses])
        if not glossed.split("dev"):
            raise UserError(
                "The recognition stages need dev clips with glosses, and only train has any. "
                "Gloss some, or train on the text alone with --config.model.glosses=False."
            )
        return glossed


def is_synthetic(config: Config) -> bool:
    return config.data.root is None and any(config.data.synthetic.clips)


def corpus_path(config: Config) -> Path:
    """Returns the path of the corpus. A synthetic corpus is drawn first, if it is not yet in the cache."""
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


def labelled_corpus(config: Config) -> Corpus:
    """Reads the config's corpus, and checks that it has the labels that the model is to learn."""
    corpus = open_corpus(corpus_path(config), config.data)
    if config.model.translator:
        return corpus.needing_text()
    return corpus.needing_glosses() if config.trains_model else corpus.only("train", "dev")


def open_corpora(config: Config) -> Corpora:
    """Reads the labels, and refuses a corpus that lacks what the streams or stages read."""
    data, pretrains = config.data, config.pretrains
    main, split_text = _with_separate_splits(with_fold(labelled_corpus(config), data.fold), config), None
    if config.model.translator:
        main, split_text = _with_tokens(main, config.text)
    if is_synthetic(config):
        log.info(
            "This corpus is synthetic: a drawn signer with invented signs. Its scores say nothing of real signing."
        )
    inputs = _inputs(config)
    if config.model.reads_single_frames:
        remedy = "--config.model.translator=consignformer with other streams"
        _require(main, ["video"], f"the {config.model.translator} translator", remedy)
    elif "frames" in inputs:
        _require(main, ["video"], "the rgb stream", "--config.model.streams without rgb")
    if "features" in inputs:
        _require(main, ["features"], "the features stream", "--config.model.streams without features")
    if inputs & {"points", "joints"}:
        _require(main, ["keypoints", "video"], "this config", "keypoints as --config.data.keypoints=PATH")
    other = None
    if pretrains and config.trains_model and data.pretrain_root:
        other = open_corpus(data.pretrain_root, _for_other_corpus(data))
        other = other.only("train", "dev").with_dev_split(data.dev_share, config.seed)
    if pretrains:
        remedy = "--config.stages.pretrain.epochs=0, or another corpus as --config.data.pretrain_root=PATH"
        _require(other or main, ["keypoints", "video"], "pretraining", remedy)
    train = main.split("train")
    glosses = Vocabulary.from_sentences(clip.glosses for clip in train if config.model.glosses)
    texts = [split_text(clip.text) for clip in train] if split_text else []
    return Corpora(main, other, split_text, glosses, Vocabulary.from_sentences(texts), max(map(len, texts), default=0))


def prepare_corpora(config: Config, corpora: Corpora, landmark_cache: Path | None = None) -> TrainingData:
    """Prepares and caches the clips of each corpus as the inputs that the stages read.

    Extracted keypoints go to `landmark_cache`, which is the config's cache by default.
    """
    prepared = functools.partial(_prepare, landmark_cache)
    inputs = _inputs(config)
    sizes_read = [config.model.image_size] if config.model.inputs & inputs & {"frames", "flow"} else []
    image_size = max(sizes_read + [config.student.image_size] * config.student.enabled, default=None)
    with_keypoints = bool(inputs & {"points", "joints"})
    flow = config.model.encoder.flow_method if "flow" in inputs else None
    main = prepared(corpora.main, config.data, image_size, with_keypoints, "features" in inputs, flow)

    for_pretraining = None
    if config.pretrains and corpora.other:
        for_pretraining = prepared(corpora.other, _for_other_corpus(config.data))
    elif config.pretrains:
        for_pretraining = main if with_keypoints else prepared(corpora.main.only("train", "dev"), config.data)
    glosses, tokens = corpora.glosses, corpora.tokens
    sizes = f"{len(glosses.entries)} glosses" + f", {len(tokens.entries)} tokens of text" * bool(tokens.entries)
    counts = ", ".join(f"{len(main.split(name))} {name}" for name in SPLITS)
    frames = f"{sum(main.lengths):,} frames at {main.preprocessing.fps:g}/s"
    log.info(f"clips: {counts}; {sizes}; {frames}")
    if rates := detection_rates([(entry.length, entry.detected) for entry in main.entries]):
        log.info(detection_summary(rates))
    extractor = EXTRACTOR if with_keypoints and not corpora.main.has("keypoints") else None
    return TrainingData(main, for_pretraining, glosses, tokens, corpora.longest_text, corpora.split_text, extractor)


def _with_separate_splits(corpus: Corpus, config: Config) -> Corpus:
    """Returns the corpus with a dev split, and refuses it if two splits share a recording.

    The check is skipped with `data.allow_leaks`, and for a known corpus, whose official splits are taken as they are.
    """
    split = corpus.with_dev_split(config.data.dev_share, config.seed)
    if config.data.allow_leaks or corpus.protocol:
        return split
    split = split if corpus.split("dev") else without_dev_leaks(split)
    refuse_leaks(split)
    return split


def _with_tokens(corpus: Corpus, config: TextConfig) -> tuple[Corpus, Splitter]:
    """Learns the tokens from the train split, and marks every text that has too many tokens as a problem."""
    texts = [clip.text for clip in corpus.split("train") if clip.text]
    if not texts:
        corpus.raise_problems()
    split_text = learn_splitter(texts, config)
    too_long = [
        clip.problem(f"the text has {count} tokens, and the limit is {config.max_tokens} (text.max_tokens)")
        for clip in corpus.clips
        if (count := len(split_text(clip.text))) > config.max_tokens
    ]
    return corpus.with_problems(too_long), split_text


def _inputs(config: Config) -> frozenset[str]:
    if not config.trains_model:
        return frozenset({"joints"})
    return config.model.inputs | ({"frames"} if config.student.enabled else set())


def _prepare(
    landmark_cache: Path | None,
    corpus: Corpus,
    data: DataConfig,
    image_size: int | None = None,
    keypoints: bool = True,
    features: bool = False,
    flow: FlowMethod | None = None,
) -> PreparedClips:
    if keypoints and not corpus.has("keypoints"):
        corpus = with_landmarks(corpus, data, landmark_cache, _RGB_ONLY)
    settings = survey(corpus, data, image_size, keypoints, features).model_copy(update={"flow": flow})
    return prepare(corpus, settings, cache_folder(data.cache), data.workers)


def _for_other_corpus(data: DataConfig) -> DataConfig:
    """Returns the data settings for the pretraining corpus, which leave out those that describe the main corpus."""
    return DataConfig(
        cache=data.cache, workers=data.workers, landmarker=data.landmarker, convert_keypoints=data.convert_keypoints
    )


def _require(corpus: Corpus, any_of: list[str], reader: str, remedy: str) -> None:
    if not any(map(corpus.has, any_of)):
        raise UserError(f"{corpus.source} has no {' or '.join(any_of)}, which {reader} needs. Give {remedy}.")
