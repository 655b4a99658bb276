"""Windows, seams, streams, alignment and sentences."""

import itertools
import json
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import log_softmax, plain_card
from hypothesis import given
from hypothesis import strategies as st

import consign_jax
from consign_jax import UserError
from consign_jax.config import DataConfig, ModelConfig, Preprocessing
from consign_jax.corpora.source import open_corpus
from consign_jax.corpora.synthetic.corpus import Sentence, write_corpus
from consign_jax.decoding.ensemble import Decoder
from consign_jax.evaluation.scoring import Scorer
from consign_jax.files import video
from consign_jax.files.video import Span
from consign_jax.inference import continuous
from consign_jax.inference.continuous import ContinuousReader, live_delay
from consign_jax.inference.sentences import AtPauses, AtSegments
from consign_jax.inference.transcriber import Transcriber
from consign_jax.inference.transcript import Spike, time_glosses
from consign_jax.metrics.wer import word_error_rate
from consign_jax.recordings.frames import Frame

SIGNS = ["SUN", "RAIN", "COLD", "WIND", "SNOW"] * 6
FEATURES = Preprocessing(fps=20, frame_size=(1, 1), stored_size=None, keypoint_count=None, feature_count=1)
CARD = plain_card(ModelConfig(streams=("features",)), FEATURES, glosses=tuple("ABC"), row_frames=160, sign_reach=0.5)


class Wavering:
    """A network that puts each sign's spike up to a step early or late, anew in each window."""

    card, row_of = CARD, staticmethod(lambda frames: frames)

    def __init__(self, labels, seed):
        self.spikes, self.random = {3 + 5 * i: label for i, label in enumerate(labels)}, np.random.default_rng(seed)
        self.length = 4 * (5 * len(labels) + 3) - seed % 4

    def frames(self):
        for index in range(self.length):
            self.seen = index
            yield Frame(7 + index / 20, features=np.array([index]))

    def outputs(self, records, lengths, heads, row_frames):
        assert lengths[0] <= row_frames and records[0].features[0, 0] % 4 == 0
        first, logits = records[0].features[0, 0] // 4, np.tile([9.0, 0, 0, 0], (-(-lengths[0] // 4), 1))
        for step, label in self.spikes.items():
            if 0 <= (at := step - first + self.random.integers(-1, 2)) < len(logits):
                logits[at, label] = 18
        return {"features": [log_softmax(logits)]}

    def gloss_decoder(self, outputs):
        return Decoder(outputs, ["features"])


@given(st.lists(st.integers(1, 3), min_size=1, max_size=60), st.integers(0, 999))
def test_no_sign_is_lost_or_doubled_at_a_seam(labels, seed):
    network = Wavering(labels, seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(continuous, "_PIECE_STEPS", 50)
        pieces = list(ContinuousReader(network, network.frames()).pieces(["features"]))
    glosses = Transcriber(network).add(pieces).transcript("").glosses
    assert [timed.gloss for timed in glosses] == [CARD.glosses[label - 1] for label in labels]
    for timed, step in zip(glosses, network.spikes, strict=True):
        assert timed.start <= 7 + (step + 0.5) / 5 <= timed.end


@given(st.lists(st.integers(1, 3), min_size=1, max_size=30), st.integers(0, 999))
def test_a_stream_yields_each_sign_once_in_order_and_within_its_delay(labels, seed):
    network, found, end = Wavering(labels, seed), [], 0
    for timed, step in zip(ContinuousReader(network, network.frames()).stream(), network.spikes, strict=True):
        assert (network.seen - 4 * (step + 2) + 1.5) / 20 <= live_delay(CARD) < 3 and end <= timed.start < timed.end
        found.append(timed.gloss)
        end = timed.end
    assert found == [CARD.glosses[label - 1] for label in labels]


def test_spans_meet_between_spikes_and_reach_no_further_than_a_sign():
    spikes = [Spike(1, 1, 2, 0.9), Spike(2, 4, 5, 0.8), Spike(1, 20, 21, 0.7)]
    times = [(timed.start, timed.end) for timed in time_glosses(spikes, CARD, 10, 86)]
    assert times == [(10, 10.525), (10.525, 11.425), (13.425, 14.3)]


@pytest.fixture(scope="module")
def model(keypoint_run):
    return consign_jax.load(keypoint_run)


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = write_corpus(tmp_path_factory.mktemp("long") / "corpus", [Sentence(SIGNS)], (48, 40)).parent
    return folder / "videos/synthetic_00000.mp4", folder / "keypoints/synthetic_00000.npy"


def test_a_long_recording_is_read_to_its_end_offline_and_streamed(model, recording):
    keypoints = np.load(recording[1])
    assert len(keypoints) > 3 * model.card.row_frames
    frames = (image[..., ::-1] for _, image in video.timed_frames(recording[0], Span(), 25))
    for glosses in (model.transcribe(*recording).glosses, list(model.stream(frames, 25, keypoints))):
        assert word_error_rate([SIGNS], [[timed.gloss for timed in glosses]])["wer"] <= 20
        assert glosses[-1].end > len(keypoints) / 25 - 1


def test_memory_does_not_grow_with_the_recording(model, recording, tmp_path, monkeypatch):
    monkeypatch.setattr(continuous, "_PIECE_STEPS", 60)
    peaks = []
    for repeats in (2, 2, 10):
        np.save(tmp_path / "long.npy", np.tile(np.load(recording[1]), (repeats, 1, 1)))
        monkeypatch.setattr("consign_jax.files.keypoints._SAMPLE_FRAMES", 50)
        tracemalloc.start()
        model.transcribe(tmp_path / "long.npy")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # The eight further repeats would take this much as keypoints alone.
    assert peaks[2] - peaks[1] < 8 * recording[1].stat().st_size / 4


def test_align_times_the_given_glosses_and_names_one_that_the_model_lacks(model, recording, keypoint_run, consign):
    aligned = model.align(recording[1], SIGNS).glosses
    assert [timed.gloss for timed in aligned] == SIGNS
    duration = len(np.load(recording[1])) / 25
    np.testing.assert_allclose([(t.start + t.end) / 2 for t in aligned], np.linspace(0, duration, 61)[1::2], atol=0.6)
    lines = consign("align", keypoint_run, recording[1], "--gloss", " ".join(SIGNS)).out.splitlines()
    assert lines[1].split("\t")[:3] == [f"{aligned[1].start:.3f}", f"{aligned[1].end:.3f}", "RAIN"]
    error = consign("align", keypoint_run, recording[1], "--gloss", "SUN HAIL rain", status=2).err
    assert "no gloss HAIL, rain" in error and "it has RAIN" in error
    with pytest.raises(UserError, match="too short for 3000 glosses"):
        model.align(recording[1], SIGNS * 100)


def test_a_manifest_is_aligned_in_the_recordings_own_time_and_past_a_bad_row(
    keypoint_run, recording, consign, tmp_path
):
    rows = [f"{recording[1]},{gloss},{start},{start + 2}" for gloss, start in (("SUN", 5), ("HAIL", 3), ("RAIN", 0))]
    (tmp_path / "m.csv").write_text("\n".join(["keypoints,gloss,start,end", *rows]))
    output = consign("align", keypoint_run, tmp_path / "m.csv", "--format", "json", status=2)
    [[late], [early]] = [json.loads(line)["glosses"] for line in output.out.splitlines()]
    assert 5 <= late["start"] < late["end"] <= 7 and early["end"] <= 2 and "row 3" in output.err
    subtitles = consign("align", keypoint_run, tmp_path / "m.csv", "--format", "srt", status=2).out
    assert subtitles.split()[4::5] == ["RAIN", "SUN"]


@pytest.mark.parametrize(
    ("frames", "message"),
    [([np.zeros((4, 4))], "uint8 RGB"), ([(1, np.zeros((4, 4, 3), np.uint8))] * 2, "times must rise")],
)
def test_a_stream_of_something_else_is_refused(model, frames, message):
    with pytest.raises(UserError, match=message):
        list(model.stream(frames, keypoints=np.ones((2, 133, 2))))


def test_the_camera_prints_glosses_as_they_come(keypoint_run, recording, consign, monkeypatch):
    keypoints = iter(np.load(recording[1]))
    frames, clock = video.timed_frames(recording[0], Span(0, 4), 25), itertools.count()
    camera = SimpleNamespace(isOpened=lambda: True, release=lambda: None)
    camera.read = lambda: next(((True, image) for _, image in frames), (False, None))
    monkeypatch.setattr("consign_jax.files.camera.cv2", SimpleNamespace(VideoCapture=lambda number: camera))
    monkeypatch.setattr("consign_jax.files.camera.time", SimpleNamespace(perf_counter=lambda: next(clock) / 25))

    class Tracker:
        __call__, close = (lambda self, time, image, region: next(keypoints)), (lambda self: None)

    monkeypatch.setattr("consign_jax.inference.intake.Intake._tracker", lambda self: Tracker())
    assert consign("transcribe", keypoint_run, "--camera").out.split()[:4] == SIGNS[:4]


def sentences(splitter, motions):
    frames = [Frame(index / 10, motion=motion) for index, motion in enumerate(motions)]
    found = [*itertools.chain.from_iterable(map(splitter.push, frames)), *splitter.finish()]
    return [(round(10 * part[0].time), round(10 * part[-1].time) + 1) for part in found]


def test_sentences_end_at_pauses_and_stillness_is_left_out():
    motions = [0] * 30 + [5] * 10 + [0] * 4 + [5] * 6 + [0] * 40 + [5] + [0] * 20 + [5] * 9
    assert sentences(AtPauses(10, 50), motions) == [(28, 52), (109, 120)]


def test_the_pause_after_a_sentence_does_not_count_towards_its_length():
    assert sentences(AtPauses(10, 22), [5] * 14 + [0] * 2 + [5] * 4 + [0] * 20) == [(0, 22)]


def test_signing_without_a_pause_is_cut_at_its_quietest_and_none_is_lost():
    motions = [5.0] * 70
    motions[29:31] = [1.5, 1.5]
    assert sentences(AtPauses(10, 45), motions) == [(0, 30), (30, 70)]


def test_given_segments_may_overlap_and_must_lie_in_the_recording():
    assert sentences(AtSegments([Span(1, 3), Span(0.5, 1.5), Span(4, 9)], 10), [0] * 50) == [
        (5, 15),
        (10, 30),
        (40, 50),
    ]
    with pytest.raises(UserError, match="ends before the segment at 6 s"):
        sentences(AtSegments([Span(6, 7)], 10), [0] * 50)


@pytest.mark.parametrize("rest", [0, 150])
def test_evaluate_reads_a_long_clip_as_transcribe_does(model, recording, tmp_path, monkeypatch, rest):
    monkeypatch.setattr(continuous, "_PIECE_STEPS", 60)
    random, keypoints = np.random.default_rng(0), np.load(recording[1])
    # Shuffled stretches make the model unsure, so that other windows would give other glosses.
    parts = [keypoints[start : start + 5] for start in random.integers(0, len(keypoints) - 5, 150)]
    np.save(tmp_path / "a.npy", np.concatenate([*parts[:70], keypoints[:1].repeat(rest, 0), *parts[70:]]))
    heard = str(model.transcribe(tmp_path / "a.npy"))
    (tmp_path / "m.csv").write_text(f"keypoints,gloss\na.npy,{heard}\n")
    clips = model.prepare(open_corpus(tmp_path / "m.csv"), DataConfig())
    assert Scorer(model.network, clips, "plain").rows[0]["gloss"] == heard and len(heard.split()) > 10


def test_evaluate_holds_the_outputs_of_only_a_few_clips(model, small_corpus, monkeypatch):
    clips = model.prepare(open_corpus(small_corpus), DataConfig())
    whole, held, outputs = Scorer(model.network, clips, "plain").report(), [], model.network.outputs
    monkeypatch.setattr("consign_jax.inference.network._HELD_BYTES", 10_000)
    monkeypatch.setattr(model.network, "outputs", lambda x, *rest: held.append(len(x)) or outputs(x, *rest))
    assert Scorer(model.network, clips, "plain").report() == whole and max(held) < len(clips) / 3
