"""A trained model, ready to use."""

from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from consign_jax.corpora.corpus import Clip
from consign_jax.decoding.ensemble import Decoder
from consign_jax.errors import UserError
from consign_jax.files.locations import cache_folder
from consign_jax.inference.network import Network
from consign_jax.inference.transcript import Transcript, time_glosses
from consign_jax.models.consignformer import ConSignformer
from consign_jax.ops.devices import activation_dtype, replicated
from consign_jax.pipeline.extract import extract
from consign_jax.pipeline.loader import Records
from consign_jax.pipeline.plan import BatchShape
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import ModelCard, load_model
from consign_jax.text.vocabulary import Vocabulary
from consign_jax.types import GAP, STRIDE, Variables

_SHORTEST_ROW = 64


def load(path: str | Path) -> "Recognizer":
    """Opens a model folder, or the workdir that holds one."""
    recognizer = Recognizer(*load_model(path))
    keep_compiled_programs(cache_folder())
    return recognizer


class Recognizer:
    def __init__(self, card: ModelCard, variables: Variables) -> None:
        self.card = card
        self.vocabulary = Vocabulary(card.glosses)
        model = ConSignformer(self.vocabulary.classes, card.architecture, activation_dtype())
        self.network = Network(model, jax.device_put(variables, replicated()), card.preprocessing)

    def transcribe(self, file: str | Path, keypoints: str | Path | None = None) -> Transcript:
        """`file` is a video or a frame folder. For a model that reads no frames it may be the keypoints."""
        card = self.card
        record = extract(self._clip(Path(file), Path(keypoints) if keypoints else None), card.preprocessing)
        ensemble, rule = card.architecture.ensemble_heads, card.decoding.rule
        decoder = Decoder(self.log_probs([record], [record.length], [rule] if rule in ensemble else ensemble), ensemble)
        [labels], [log_probs] = decoder.decode(card.decoding), decoder.log_probs(rule)
        glosses = time_glosses(labels, log_probs, self.vocabulary, record.length, card.preprocessing.fps)
        return Transcript(str(file), glosses)

    def log_probs(self, records: Records, lengths: Sequence[int], heads: Sequence[str]) -> dict[str, list[np.ndarray]]:
        """Little input gets a short row, of one of a few lengths."""
        needed = sum(lengths) + (GAP + STRIDE) * (len(lengths) - 1)
        row_frames = min(self.card.row_frames, max(_SHORTEST_ROW, 1 << (needed - 1).bit_length()))
        shape = BatchShape(jax.device_count(), row_frames, row_frames // (GAP + STRIDE))
        return self.network.log_probs(records, lengths, shape, heads)

    def _clip(self, file: Path, keypoints: Path | None) -> Clip:
        settings = self.card.preprocessing
        if file.suffix.lower() == ".npy":
            if settings.stored_size:
                raise UserError(f"This model reads video: give the video, and {file} as --keypoints.")
            return Clip(str(file), keypoints=file)
        if settings.keypoint_count and keypoints is None:
            raise UserError(
                f"This model reads keypoints ({settings.keypoint_count} a frame): give those of {file} as --keypoints."
            )
        return Clip(str(file), file, keypoints)
