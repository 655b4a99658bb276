"""A trained model, ready to use."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Corpus
from consign_jax.errors import UserError, first_few
from consign_jax.files.locations import cache_folder
from consign_jax.files.video import Span
from consign_jax.inference.attention import Attention, trace_attention
from consign_jax.inference.continuous import ContinuousReader, live_delay
from consign_jax.inference.intake import Crop, Intake
from consign_jax.inference.network import Network, Reading
from consign_jax.inference.sentences import AtPauses, AtSegments, Splitter
from consign_jax.inference.transcript import Sentence, TimedGloss, Transcript, find_spikes, time_glosses
from consign_jax.ops.precision import inference_dtype
from consign_jax.pipeline.cache import PreparedClips, prepare
from consign_jax.pipeline.feed import Frame, record_of
from consign_jax.pipeline.landmarks import with_landmarks
from consign_jax.pipeline.records import Record
from consign_jax.pipeline.timing import within_limit
from consign_jax.progress import log, progress_bar
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import StoredModel, load_model
from consign_jax.text.vocabulary import split_glosses
from consign_jax.types import BLANK, FEATURES, HOLISTIC, steps_needed

File = str | Path

# Steps times glosses, for one forced alignment: about an hour of signing.
MAX_ALIGNMENT = 250_000_000
_CLIPS_AT_ONCE = 512


def load(path: File, landmarker: File | None = None) -> "Recognizer":
    """Opens a model folder, or the workdir that holds one. `landmarker` is MediaPipe's model file."""
    recognizer = Recognizer(load_model(path), landmarker)
    keep_compiled_programs(cache_folder())
    return recognizer


class Recognizer:
    """A `file` is a video or a frame folder. For a model that reads no frames it may be keypoints or features."""

    def __init__(self, stored: StoredModel, landmarker: File | None = None) -> None:
        self.card = stored.card
        self.network = Network(stored, inference_dtype(stored.card.precision))
        self._intake = Intake(stored.card, landmarker)

    def transcribe(
        self,
        file: File,
        keypoints: File | None = None,
        *,
        crop: Crop = None,
        segments: Sequence[tuple[float, float]] | None = None,
    ) -> Transcript:
        """A translator reads a long recording sentence by sentence: between pauses, or in the given `segments`."""
        card, frames = self.card, self._intake.file(file, keypoints, crop)
        if segments is not None and not card.architecture.translator:
            raise UserError("Segments are for translators. This model is a recogniser, and reads on without them.")
        longest_clip = card.longest_clip or card.row_frames
        single = math.ceil(1.5 * longest_clip) if card.architecture.translator else card.row_frames
        head = list(itertools.islice(frames, single + 1))
        if len(head) <= single and segments is None:
            return self._one_sentence(str(file), head)

        rest: Iterable[Frame] = progress_bar(iterable=itertools.chain(head, frames), unit=" frames", leave=False)
        sentences: list[Sentence] = []
        if card.architecture.translator:
            fps = card.preprocessing.fps
            spans = [Span(*segment) for segment in segments or ()]
            rest = self._translating(
                rest, AtPauses(fps, single) if segments is None else AtSegments(spans, fps), sentences
            )
        glosses = ContinuousReader(self.network, rest).transcribe() if card.glosses else tuple(deque(rest, maxlen=0))
        ordered = tuple(sorted(sentences, key=lambda sentence: sentence.start))
        return Transcript(str(file), glosses, ordered if card.architecture.translator else None)  # type: ignore[arg-type]

    def align(
        self, file: File, glosses: str | Sequence[str], keypoints: File | None = None, *, crop: Crop = None
    ) -> Transcript:
        """Times for glosses that are known."""
        labels = self._labels(split_glosses(glosses if isinstance(glosses, str) else " ".join(glosses)))
        classes = sorted({BLANK, *labels})
        columns = ContinuousReader(self.network, self._intake.file(file, keypoints, crop)).columns(classes)
        return Transcript(str(file), self._aligned(labels, classes, *columns))

    def align_corpus(self, corpus: Corpus, data: DataConfig) -> Iterator[Transcript | UserError]:
        """A transcript for each clip, timed in its whole recording, or else what is wrong with that clip."""
        self._need_glosses()
        prepared = self.prepare(corpus.needing_glosses(), data)
        for part in prepared.in_parts(_CLIPS_AT_ONCE):
            decoder = self.network.gloss_decoder(self.network.outputs(part, part.lengths, self.card.timing_heads))
            assert self.card.decoding is not None
            for clip, frames, outputs in zip(
                part.clips, part.lengths, decoder.log_probs(self.card.decoding.rule), strict=True
            ):
                try:
                    glosses = self._aligned(
                        self._labels(clip.glosses), range(outputs.shape[1]), outputs, clip.span.start, frames
                    )
                    yield Transcript(str(clip.video or clip.keypoints or clip.features), glosses)
                except UserError as error:
                    yield UserError(f"{clip}: {error}")

    def stream(
        self,
        frames: Iterable[Any],
        fps: float | None = None,
        keypoints: Iterable[Any] | None = None,
        *,
        crop: Crop = None,
    ) -> Iterator[TimedGloss]:
        """Yields each gloss once, at most `stream_delay` seconds of video after it was signed.

        `frames` are uint8 RGB images at `fps`, by default the model's; or pairs of a time in seconds and an image.
        """
        self._need_glosses()
        return ContinuousReader(self.network, self._intake.live(frames, fps, keypoints, crop)).stream()

    @property
    def stream_delay(self) -> float:
        return live_delay(self.card)

    def features(self, file: File, keypoints: File | None = None, *, crop: Crop = None) -> np.ndarray:
        """The encoder's output, `[steps, width]`."""
        record = self._record(self._intake.file(file, keypoints, crop))
        return self.network.outputs([record], [record.length], [FEATURES])[FEATURES][0]

    def attention(self, file: File, keypoints: File | None = None, *, crop: Crop = None) -> Attention:
        """What a translator attends to, reading the file as one sentence."""
        if not self.card.architecture.translator:
            raise UserError("This model is a recogniser. Attention pictures are for translators.")
        record = self._record(self._intake.file(file, keypoints, crop))
        if not self.card.preprocessing.flow:
            return trace_attention(self.network, record, record)
        plain = self.card.model_copy(
            update={"preprocessing": self.card.preprocessing.model_copy(update={"flow": None})}
        )
        return trace_attention(self.network, record, self._record(Intake(plain, None).file(file, None, crop)))

    def prepare(self, corpus: Corpus, data: DataConfig) -> PreparedClips:
        """The corpus as this model reads it."""
        if self.card.preprocessing.keypoint_count == HOLISTIC and not corpus.has("keypoints"):
            corpus = with_landmarks(corpus, data)
        return prepare(corpus, self.card.preprocessing, cache_folder(data.cache), data.workers)

    def _record(self, frames: Iterable[Frame]) -> Record:
        return record_of(list(within_limit(frames)), self.card.preprocessing)

    def _one_sentence(self, file: str, frames: Sequence[Frame]) -> Transcript:
        card, record = self.card, record_of(frames, self.card.preprocessing)
        reading, glosses = self.network.read([record], [record.length], card.search_heads), []
        if reading.glosses and card.decoding:
            [labels], [log_probs] = reading.glosses.decode(card.decoding), reading.glosses.log_probs(card.decoding.rule)
            glosses = find_spikes(labels, log_probs)
        sentences = (self._sentence(reading, frames),) if reading.texts else None
        return Transcript(file, time_glosses(glosses, card, frames[0].time, record.length), sentences)

    def _translating(self, frames: Iterable[Frame], splitter: Splitter, sentences: list[Sentence]) -> Iterator[Frame]:
        """Passes the frames on, and adds each sentence to `sentences` as it ends."""

        def translate(found: Iterable[list[Frame]]) -> None:
            for part in found:
                record = record_of(part, self.card.preprocessing)
                sentences.append(self._sentence(self.network.read([record], [record.length], ()), part))

        for frame in frames:
            translate(splitter.push(frame))
            yield frame
        translate(splitter.finish())

    def _sentence(self, reading: Reading, frames: Sequence[Frame]) -> Sentence:
        assert reading.texts is not None
        [found], start = reading.texts.decode(self.card.text_decoding), frames[0].time
        if found.cut:
            log.warning(
                f"the translation at {start:.1f} s was cut at {self.card.token_limit} tokens, the model's limit"
            )
        end = frames[-1].time + 1 / self.card.preprocessing.fps
        return Sentence(found.text, round(start, 3), round(end, 3), found.cut)

    def _aligned(
        self, labels: Sequence[int], classes: Sequence[int], log_probs: np.ndarray, start: float, frames: int
    ) -> tuple[TimedGloss, ...]:
        """`log_probs` has a column for each of `classes`, which are in order."""
        if len(log_probs) < steps_needed(labels):
            raise UserError(f"{frames / self.card.preprocessing.fps:.1f} s are too short for {len(labels)} glosses")
        if len(log_probs) * len(labels) > MAX_ALIGNMENT:
            raise UserError("this is too much to align at once; list parts of it in a manifest, with start and end")
        spikes = find_spikes(np.searchsorted(classes, labels).tolist(), log_probs)
        return time_glosses([s._replace(label=classes[s.label]) for s in spikes], self.card, start, frames)

    def _labels(self, glosses: Sequence[str]) -> tuple[int, ...]:
        self._need_glosses()
        vocabulary = self.network.glosses
        if unknown := [gloss for gloss in dict.fromkeys(glosses) if gloss not in vocabulary.numbers]:
            by_case = {gloss.casefold(): gloss for gloss in vocabulary.entries}
            near = [by_case[gloss.casefold()] for gloss in unknown if gloss.casefold() in by_case]
            hint = f"; letter case matters, and it has {first_few(near)}" if near else ""
            raise UserError(f"the model has no gloss {first_few(unknown)}{hint}")
        if not glosses:
            raise UserError("there are no glosses to align")
        return vocabulary.encode(glosses)

    def _need_glosses(self) -> None:
        if not self.card.glosses:
            raise UserError("This model was trained without glosses, so it can neither align nor stream them.")
