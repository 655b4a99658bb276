"""A trained model, ready to use."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Clip, Corpus
from consign_jax.decoding.ensemble import Decoder
from consign_jax.errors import UserError
from consign_jax.files.arrays import KEYPOINT_SUFFIXES
from consign_jax.files.locations import cache_folder
from consign_jax.inference.network import FEATURES, Network
from consign_jax.inference.transcript import Transcript, time_glosses
from consign_jax.models.consignformer import ConSignformer
from consign_jax.ops.devices import activation_dtype, replicated
from consign_jax.pipeline.cache import PreparedClips, prepare
from consign_jax.pipeline.extract import extract
from consign_jax.pipeline.landmarks import with_landmarks
from consign_jax.pipeline.loader import Records
from consign_jax.pipeline.plan import BatchShape
from consign_jax.pipeline.records import Record
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import StoredModel, load_model
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.types import GAP, HOLISTIC, STRIDE

_SHORTEST_ROW = 64


def load(path: str | Path) -> "Recognizer":
    """Opens a model folder, or the workdir that holds one."""
    recognizer = Recognizer(load_model(path))
    keep_compiled_programs(cache_folder())
    return recognizer


class Recognizer:
    def __init__(self, stored: StoredModel) -> None:
        self.card = card = stored.card
        self.vocabulary = Vocabulary(card.glosses)
        model = ConSignformer(self.vocabulary.classes, card.architecture, activation_dtype())
        self._network = Network(model, jax.device_put(stored.variables, replicated()), card.preprocessing)
        self._language_model = jax.device_put(stored.language_model)

    def transcribe(self, file: str | Path, keypoints: str | Path | None = None) -> Transcript:
        """`file` is a video or a frame folder. For a model that reads no frames it may be keypoints or features."""
        card, record = self.card, self._record(file, keypoints)
        ensemble, rule = card.architecture.ensemble_heads, card.decoding.rule
        decoder = self.decoder([record], [record.length], [rule] if rule in ensemble else ensemble)
        [labels], [log_probs] = decoder.decode(card.decoding), decoder.log_probs(rule)
        glosses = time_glosses(labels, log_probs, self.vocabulary, record.length, card.preprocessing.fps)
        return Transcript(str(file), glosses)

    def features(self, file: str | Path, keypoints: str | Path | None = None) -> np.ndarray:
        """The last Conformer's output: `[steps, width]`, with a step for every four frames."""
        record = self._record(file, keypoints)
        return self.outputs([record], [record.length], [FEATURES])[FEATURES][0]

    def prepare(self, corpus: Corpus, data: DataConfig) -> PreparedClips:
        """The corpus as this model reads it."""
        if self.card.preprocessing.keypoint_count == HOLISTIC and not corpus.has("keypoints"):
            corpus = with_landmarks(corpus, data)
        return prepare(corpus, self.card.preprocessing, cache_folder(data.cache), data.workers)

    def decoder(self, records: Records, lengths: Sequence[int], heads: Sequence[str]) -> Decoder:
        ensemble = self.card.architecture.ensemble_heads
        return Decoder(self.outputs(records, lengths, heads), ensemble, self._language_model)

    def outputs(self, records: Records, lengths: Sequence[int], heads: Sequence[str]) -> dict[str, list[np.ndarray]]:
        """Little input gets a short row, of one of a few lengths."""
        needed = sum(lengths) + (GAP + STRIDE) * (len(lengths) - 1)
        row_frames = min(self.card.row_frames, max(_SHORTEST_ROW, 1 << (needed - 1).bit_length()))
        shape = BatchShape(jax.device_count(), row_frames, row_frames // (GAP + STRIDE))
        return self._network.outputs(records, lengths, shape, heads)

    def _record(self, file: str | Path, keypoints: str | Path | None) -> Record:
        settings, path, given = self.card.preprocessing, Path(file), Path(keypoints) if keypoints else None
        if path.suffix.lower() not in KEYPOINT_SUFFIXES:
            clip = Clip(str(file), path, given)
        elif settings.stored_size:
            raise UserError(f"This model reads video: give the video, and {file} as --keypoints.")
        elif settings.feature_count:
            clip = Clip(str(file), None, given, features=path, feature_stride=self.card.feature_stride)
        else:
            clip = Clip(str(file), None, path)
        if settings.keypoint_count and clip.keypoints is None:
            source = " `consign keypoints` extracts them." if settings.keypoint_count == HOLISTIC else ""
            count = settings.keypoint_count
            raise UserError(f"This model reads {count} keypoints a frame: give those of {file} as --keypoints.{source}")
        return extract(clip, settings)
