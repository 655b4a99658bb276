"""A trained model, ready to use."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import Corpus
from consign_jax.errors import UserError, first_few
from consign_jax.files.locations import cache_folder
from consign_jax.files.video import Span
from consign_jax.inference.attention import Attention, trace_attention
from consign_jax.inference.continuous import ContinuousReader, Passage, live_delay
from consign_jax.inference.intake import Crop, Intake
from consign_jax.inference.network import Network
from consign_jax.inference.passages import RecordingReader
from consign_jax.inference.transcript import Sentence, TimedGloss, Transcript, find_spikes, time_glosses
from consign_jax.ops.precision import inference_dtype
from consign_jax.pipeline.cache import PreparedClips, prepare
from consign_jax.pipeline.extraction import with_landmarks
from consign_jax.progress import log, progress_bar
from consign_jax.recordings.frames import Frame, record_of
from consign_jax.recordings.motion import REST_MARGIN
from consign_jax.recordings.records import Record
from consign_jax.recordings.sources import ClipFiles
from consign_jax.recordings.timing import within_limit
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import StoredModel, load_model
from consign_jax.text.vocabulary import split_glosses
from consign_jax.types import BLANK, FEATURES, HOLISTIC, steps_needed

File = str | Path


class Reading(TypedDict, total=False):
    """How a file is read."""

    crop: Crop
    fps: float | None  # of a frame folder or an array
    frame_size: tuple[int, int] | None  # of keypoints with no video


# Steps times glosses, for one forced alignment: about an hour of signing.
MAX_ALIGNMENT = 250_000_000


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
        segments: Sequence[tuple[float, float]] | None = None,
        **reading: Unpack[Reading],
    ) -> Transcript:
        """A translator reads a long recording sentence by sentence: between pauses, or in the given `segments`."""
        card, frames = self.card, self._intake.file(file, keypoints, **reading)
        translates = card.architecture.translator is not None
        if segments is not None and not translates:
            raise UserError("Segments are for translators. This model is a recogniser, and reads on without them.")
        reader = RecordingReader(self.network, card.search_heads, translates)
        spans = None if segments is None else [Span(*segment) for segment in segments]
        glosses: list[TimedGloss] = []
        sentences = []
        for passage in reader.passages(progress_bar(iterable=frames, unit=" frames", leave=False), spans):
            glosses += self._glosses(passage) if passage.outputs.keys() - {FEATURES} else ()
            sentences += [self._sentence(passage)] if FEATURES in passage.outputs else []
        for note in (notes := reader.notes()):
            log.warning(f"{file}: {note}")
        sentences.sort(key=lambda sentence: sentence.start)
        return Transcript(str(file), tuple(glosses), tuple(sentences) if translates else None, notes)

    def align(
        self, file: File, glosses: str | Sequence[str], keypoints: File | None = None, **reading: Unpack[Reading]
    ) -> Transcript:
        """Times for glosses that are known."""
        labels = self._labels(split_glosses(glosses if isinstance(glosses, str) else " ".join(glosses)))
        classes = sorted({BLANK, *labels})
        columns = ContinuousReader(self.network, self._intake.file(file, keypoints, **reading)).columns(classes)
        return Transcript(str(file), self._aligned(labels, classes, *columns))

    def align_corpus(self, corpus: Corpus, data: DataConfig) -> Iterator[Transcript | UserError]:
        """A transcript for each clip, timed in its whole recording, or else what is wrong with that clip."""
        self._need_glosses()
        prepared = self.prepare(corpus.needing_glosses(), data)
        for part in prepared.in_parts(self.network.frames_at_once(self.card.timing_heads)):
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
        bouts = self.card.stillness.bouts(
            self._intake.live(frames, fps, keypoints, crop), self.card.preprocessing.fps, True
        )
        return (gloss for is_signing, bout in bouts if is_signing for gloss in self._streamed(bout))

    @property
    def stream_delay(self) -> float:
        return live_delay(self.card)

    def features(self, file: File, keypoints: File | None = None, **reading: Unpack[Reading]) -> np.ndarray:
        """The encoder's output, `[steps, width]`."""
        record = self._record(self._intake.file(file, keypoints, **reading))
        return self.network.outputs([record], [record.length], [FEATURES])[FEATURES][0]

    def attention(self, file: File, keypoints: File | None = None, **reading: Unpack[Reading]) -> Attention:
        """What a translator attends to, reading the file as one sentence."""
        if not self.card.architecture.translator:
            raise UserError("This model is a recogniser. Attention pictures are for translators.")
        record = self._record(self._intake.file(file, keypoints, **reading))
        if not self.card.preprocessing.flow:
            return trace_attention(self.network, record, record)
        plain = self.card.model_copy(
            update={"preprocessing": self.card.preprocessing.model_copy(update={"flow": None})}
        )
        return trace_attention(self.network, record, self._record(Intake(plain, None).file(file, None, **reading)))

    def prepare(self, corpus: Corpus, data: DataConfig) -> PreparedClips:
        """The corpus as this model reads it."""
        if self.card.preprocessing.keypoint_count == HOLISTIC and not corpus.has("keypoints"):
            corpus = with_landmarks(corpus, data)
        prepared = prepare(corpus, self.card.preprocessing, cache_folder(data.cache), data.workers)
        self._intake.say_assumptions(ClipFiles(corpus.clips[0], self.card.preprocessing))
        return prepared

    def _record(self, frames: Iterable[Frame]) -> Record:
        return record_of(list(within_limit(frames)), self.card.preprocessing)

    def _glosses(self, passage: Passage) -> tuple[TimedGloss, ...]:
        decoding = self.card.decoding
        assert decoding is not None
        decoder = self.network.gloss_decoder({head: [passage.outputs[head]] for head in self.card.search_heads})
        [labels], [log_probs] = decoder.decode(decoding), decoder.log_probs(decoding.rule)
        return time_glosses(find_spikes(labels, log_probs), self.card, passage.start, passage.frames)

    def _sentence(self, passage: Passage) -> Sentence:
        card, start, encoded = self.card, passage.start, passage.outputs[FEATURES]
        times = round(start, 3), round(start + passage.frames / card.preprocessing.fps, 3)
        if not len(encoded):
            return Sentence("", *times)
        [found] = self.network.text_search([encoded]).decode(card.text_decoding)
        if found.cut:
            log.warning(f"the translation at {start:.1f} s was cut at {card.token_limit} tokens, the model's limit")
        return Sentence(found.text, *times, found.cut)

    def _streamed(self, bout: Iterable[Frame]) -> Iterator[TimedGloss]:
        """A gloss that comes after the signer stopped waits until the stillness proves to be a hold, and not a rest."""
        moved_at = seen = 0.0

        def watched() -> Iterator[Frame]:
            nonlocal moved_at, seen
            for frame in bout:
                moved_at, seen = frame.time if frame.motion >= self.card.least_motion else moved_at, frame.time
                yield frame

        def is_signed(gloss: TimedGloss) -> bool:
            spike = min((gloss.start + gloss.end) / 2, gloss.start + self.card.sign_reach)
            return spike <= moved_at + REST_MARGIN

        waiting: deque[TimedGloss] = deque()
        for gloss in ContinuousReader(self.network, watched()).stream():
            waiting.append(gloss)
            while waiting and is_signed(waiting[0]):
                yield waiting.popleft()
        ends_in_rest = seen - moved_at + 1.5 / self.card.preprocessing.fps > self.card.stillness.longest_hold
        yield from (gloss for gloss in waiting if is_signed(gloss) or not ends_in_rest)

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
