"""Loads a trained model as a `Recognizer`, which transcribes, aligns and streams recordings."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from consign_jax.batching.cache import PreparedClips, prepare
from consign_jax.config import DataConfig
from consign_jax.config_file import load_parts
from consign_jax.corpora.corpus import Corpus
from consign_jax.devices.precision import inference_dtype
from consign_jax.errors import UserError, first_few
from consign_jax.files.locations import cache_folder
from consign_jax.files.video import Span
from consign_jax.inference.attention import AttentionTrace, trace_attention
from consign_jax.inference.continuous import ContinuousReader, live_delay
from consign_jax.inference.intake import Crop, Intake, Source, source_name
from consign_jax.inference.network import Network
from consign_jax.inference.passages import RecordingReader, is_read_whole, read_whole
from consign_jax.inference.streaming import stream_glosses
from consign_jax.inference.transcriber import Transcriber
from consign_jax.inference.transcript import TimedGloss, Transcript, find_spikes, time_glosses
from consign_jax.preparation.extraction import with_landmarks
from consign_jax.progress import log, progress_bar
from consign_jax.recordings.frames import Frame, record_of
from consign_jax.recordings.motion import Activity
from consign_jax.recordings.records import Record
from consign_jax.recordings.sources import ClipFiles
from consign_jax.recordings.timing import within_limit
from consign_jax.storage.compilation import keep_compiled_programs
from consign_jax.storage.model_folder import StoredModel, load_model
from consign_jax.text.vocabulary import split_glosses
from consign_jax.types import BLANK, FEATURES, HOLISTIC, steps_needed

File = str | Path

# This limits the steps times the glosses of one forced alignment. It allows about an hour of signing.
MAX_ALIGNMENT = 250_000_000
MAX_ALTERNATIVES = 64
# `transcribe_batch` holds about this many frames at a time.
_BATCH_FRAMES = 8192


class ReadOptions(TypedDict, total=False):
    """The keyword arguments that say how a recording is read."""

    crop: Crop  # left, top, width and height in pixels, or "pose"
    fps: float | None  # the frame rate of a frame folder or an array; by default the same as in training
    frame_size: tuple[int, int] | None  # width and height, for keypoints with no video; by default the model's


def load(path: File, landmarker: File | None = None, *, parts: File | Sequence[File] = ()) -> "Recognizer":
    """Opens a trained model.

    Args:
        path: A model folder, the workdir that holds one, or a folder that `export` wrote.
        landmarker: MediaPipe's model file. By default it is downloaded when it is first needed.
        parts: Python files to run first, because they define the model's own streams or decoder.
    """
    load_parts([parts] if isinstance(parts, str | Path) else parts)
    recognizer = Recognizer(load_model(path), landmarker)
    keep_compiled_programs(cache_folder())
    return recognizer


class Recognizer:
    """A trained model, as `load` returns it.

    Its methods take a recording as `file`: a video, a frame folder, or uint8 RGB frames `[T, height, width, 3]`.
    `keypoints` are a file or an array `[T, points, 2 or 3]`. A model that reads no frames also takes its keypoints,
    or its features `[T, values]`, as the `file`. The keyword arguments `crop`, `fps` and `frame_size` are those of
    `consign transcribe`.

    Attributes:
        glosses: The model's vocabulary. Class n is `glosses[n - 1]`, and class 0 is the blank.
        card: All that `model.json` holds.
    """

    def __init__(self, stored: StoredModel, landmarker: File | None = None) -> None:
        self.card, self.glosses = stored.card, stored.card.glosses
        self.network = Network(stored, inference_dtype(stored.card.precision))
        self._intake = Intake(stored.card, landmarker)
        self._translates = stored.card.architecture.translator is not None

    def transcribe(
        self,
        file: Source | None = None,
        keypoints: Source | None = None,
        *,
        segments: Sequence[tuple[float, float]] | None = None,
        alternatives: int = 0,
        **reading: Unpack[ReadOptions],
    ) -> Transcript:
        """Returns the timed glosses of a recording of any length, and a translator's sentences.

        Args:
            segments: The start and end of each sentence, in seconds. By default a translator cuts at pauses.
            alternatives: The length of the n-best list in `Transcript.alternatives`. The search is made at least this
                wide, and the transcript is the list's first entry.
        """
        if segments is not None and not self._translates:
            raise UserError("Segments are for translators. This model is a recogniser, and reads on without them.")
        name, frames = source_name(keypoints if file is None else file), self._intake.file(file, keypoints, **reading)
        spans = None if segments is None else [Span(*segment) for segment in segments]
        return self._transcript(name, progress_bar(iterable=frames, unit=" frames", leave=False), alternatives, spans)

    def transcribe_batch(
        self,
        files: Sequence[Source | None],
        keypoints: Sequence[Source | None] | None = None,
        *,
        alternatives: int = 0,
        **reading: Unpack[ReadOptions],
    ) -> list[Transcript]:
        """Returns what `transcribe` gives for each of the `files`. Short clips share the network's batches."""
        if isinstance(files, str | Path) or len(files) != len(files if keypoints is None else keypoints):
            raise UserError("transcribe_batch takes a list of recordings, and perhaps as long a list of keypoints.")
        card, done = self.card, dict[int, Transcript]()
        short: dict[int, tuple[str, float, Record]] = {}

        def read_short() -> None:
            records = [record for *_, record in short.values()]
            heads = [*card.search_heads, *[FEATURES] * self._translates]
            passages = read_whole(self.network, records, [record.length for record in records], heads)
            for (index, (name, start, _)), passage in zip(short.items(), passages, strict=True):
                done[index] = self._transcriber(alternatives).add([passage._replace(start=start)]).transcript(name)
            short.clear()

        for index, file in enumerate(files):
            points = None if keypoints is None else keypoints[index]
            name, frames = source_name(points if file is None else file), self._intake.file(file, points, **reading)
            first = list(itertools.islice(frames, card.longest_sentence + 1))
            if is_read_whole(card, len(first), Activity.of(np.array([frame.motion for frame in first]))):
                short[index] = (name, first[0].time, record_of(first, card.preprocessing))
            else:
                done[index] = self._transcript(name, itertools.chain(first, frames), alternatives)
            if sum(record.length for *_, record in short.values()) >= _BATCH_FRAMES:
                read_short()
        read_short()
        return [done[index] for index in range(len(files))]

    def log_probs(
        self, file: Source | None = None, keypoints: Source | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """Returns a whole recording's log-probabilities `[steps, classes]`, from which the glosses get their times."""
        self._need_glosses()
        reader = ContinuousReader(self.network, self._intake.file(file, keypoints, **reading))
        return reader.columns(range(len(self.glosses) + 1))[0]

    def align(
        self,
        file: Source,
        glosses: str | Sequence[str],
        keypoints: Source | None = None,
        **reading: Unpack[ReadOptions],
    ) -> Transcript:
        """Returns the times of `glosses` that you already know. Give them as a list, or as a string with spaces."""
        labels = self._labels(split_glosses(glosses if isinstance(glosses, str) else " ".join(glosses)))
        classes = sorted({BLANK, *labels})
        columns = ContinuousReader(self.network, self._intake.file(file, keypoints, **reading)).columns(classes)
        return Transcript(source_name(file), self._aligned(labels, classes, *columns))

    def align_corpus(self, corpus: Corpus, data: DataConfig) -> Iterator[Transcript | UserError]:
        """Yields an aligned transcript for each clip, or an error that says what is wrong with that clip.

        The times count from the start of the clip's whole recording.
        """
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
        frames: Iterable[Any] | None = None,
        fps: float | None = None,
        keypoints: Iterable[Any] | None = None,
        *,
        crop: Crop = None,
        frame_size: tuple[int, int] | None = None,
    ) -> Iterator[TimedGloss]:
        """Yields each gloss once, at most `stream_delay` seconds of video after it was signed.

        Args:
            frames: uint8 RGB images, or pairs of a time in seconds and an image. A model that reads only keypoints
                needs none if it is given `keypoints`.
            fps: The rate of frames that have no times. The default is the model's.
            keypoints: An array `[points, 2 or 3]` for each frame.
        """
        self._need_glosses()
        return stream_glosses(self.network, self._intake.live(frames, keypoints, crop, fps, frame_size))

    @property
    def stream_delay(self) -> float:
        return live_delay(self.card)

    def features(
        self, file: Source | None = None, keypoints: Source | None = None, **reading: Unpack[ReadOptions]
    ) -> np.ndarray:
        """Returns the encoder's output `[steps, width]`."""
        record = self._record(self._intake.file(file, keypoints, **reading))
        return self.network.outputs([record], [record.length], [FEATURES])[FEATURES][0]

    def attention(
        self, file: Source, keypoints: Source | None = None, **reading: Unpack[ReadOptions]
    ) -> AttentionTrace:
        """Returns what a translator attends to when it reads the file as one sentence."""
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
        """Returns the corpus's clips, preprocessed for this model."""
        if self.card.preprocessing.keypoint_count == HOLISTIC and not corpus.has("keypoints"):
            corpus = with_landmarks(corpus, data)
        prepared = prepare(corpus, self.card.preprocessing, cache_folder(data.cache), data.workers)
        self._intake.say_assumptions(ClipFiles(corpus.clips[0], self.card.preprocessing))
        return prepared

    def _record(self, frames: Iterable[Frame]) -> Record:
        return record_of(list(within_limit(frames)), self.card.preprocessing)

    def _transcriber(self, alternatives: int) -> Transcriber:
        if not 0 <= alternatives <= MAX_ALTERNATIVES:
            raise UserError(f"alternatives must be from 0 to {MAX_ALTERNATIVES}, not {alternatives}.")
        return Transcriber(self.network, alternatives)

    def _transcript(
        self, name: str, frames: Iterable[Frame], alternatives: int, segments: Sequence[Span] | None = None
    ) -> Transcript:
        reader = RecordingReader(self.network, self.card.search_heads, self._translates)
        transcriber = self._transcriber(alternatives).add(reader.passages(frames, segments))
        for note in reader.notes():
            log.warning(f"{name}: {note}")
        return transcriber.transcript(name, reader.notes())

    def _aligned(
        self, labels: Sequence[int], classes: Sequence[int], log_probs: np.ndarray, start: float, frames: int
    ) -> tuple[TimedGloss, ...]:
        """Returns `labels` as timed glosses. `log_probs` has a column for each of `classes`, which must be sorted."""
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
            raise UserError(
                "This model was trained without glosses, so it has none to align, stream or give probabilities for."
            )
