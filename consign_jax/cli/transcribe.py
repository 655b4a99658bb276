"""Runs the verbs that give timed glosses and text."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path

from consign_jax.cli.arguments import data_settings, reading_options
from consign_jax.corpora.segments import read_segments
from consign_jax.corpora.source import is_corpus, open_corpus
from consign_jax.errors import UserError
from consign_jax.files.atomic import write_text
from consign_jax.files.camera import camera_frames
from consign_jax.files.folders import KeypointFolder, recording_name, recordings_in, result_names
from consign_jax.files.keypoints import keypoint_frames
from consign_jax.inference.formats import render
from consign_jax.inference.recognizer import load
from consign_jax.inference.transcript import Transcript
from consign_jax.ops.cpu import keep_freed_memory
from consign_jax.progress import log

Outcome = Transcript | UserError

_LINE_FORMATS = ("text", "json")


def transcribe(arguments: Namespace) -> int:
    """Transcribes recordings or the camera. A bad file is reported, and the rest are still transcribed."""
    keep_freed_memory()
    if (arguments.camera is None) == (not arguments.files):
        raise UserError("Give either recordings or --camera.")
    if arguments.camera is not None:
        return _from_camera(arguments)
    found = {file: _recordings(file) for file in arguments.files}
    files = [recording for file in arguments.files for recording in found[file]]
    several = len(files) > 1 or files != arguments.files
    keypoints = arguments.keypoints and Path(arguments.keypoints)
    if several and ((keypoints and not _is_folder_of_clips(keypoints)) or arguments.segments):
        raise UserError(
            "For several videos, --keypoints must be a folder with a NAME.npy for each, and --segments cannot be given."
        )
    segments = arguments.segments and read_segments(Path(arguments.segments), data_settings(arguments), Path(files[0]))
    output = _Output(arguments, files, several, [Path(file) for file in found if found[file] != [file]])
    keypoints_of = _keypoint_finder(keypoints)
    model = load(arguments.model, arguments.landmarker)

    def run(file: str) -> Transcript:
        return model.transcribe(file, keypoints_of(file), segments=segments or None, **reading_options(arguments))

    return output.write(_attempts(run, files))


def align(arguments: Namespace) -> int:
    keep_freed_memory()
    file, keypoints = arguments.file, arguments.keypoints and Path(arguments.keypoints)
    if arguments.gloss is not None:
        output, model = _Output(arguments, [file], False), load(arguments.model, arguments.landmarker)
        options = {"keypoints": _keypoint_finder(keypoints)(file), **reading_options(arguments)}
        return output.write(_attempts(lambda file: model.align(file, arguments.gloss, **options), [file]))
    if not is_corpus(Path(file)) or arguments.crop:
        raise UserError('Give a recording with its glosses as --gloss "A B C", or a manifest with no --crop.')
    data = data_settings(arguments)
    corpus = open_corpus(file, data)
    files = list(dict.fromkeys(str(clip.video or clip.keypoints or clip.features) for clip in corpus.clips))
    output, outcomes = _Output(arguments, files, len(files) > 1), load(arguments.model).align_corpus(corpus, data)
    return output.write(outcomes if arguments.format in _LINE_FORMATS else _by_recording(outcomes))


class _Output:
    """Writes transcripts to files or to stdout. It checks the output paths before any work is done."""

    def __init__(self, arguments: Namespace, files: Sequence[str], several: bool, folders: Sequence[Path] = ()) -> None:
        """The output files mirror the layout of the `folders` in which the input files were found."""
        self._format, self._several, self._overwrite = arguments.format, several, arguments.overwrite
        self._times = arguments.verb == "align"
        self._out = out = Path(arguments.out).expanduser() if arguments.out else None
        self._targets: dict[str, Path] = {}
        if self._format not in _LINE_FORMATS:
            if several and (out is None or out.is_file()):
                raise UserError(f"Each recording gets its own .{self._format} file: give a folder as --out.")
            if out is not None:
                each = several or out.is_dir()
                names = zip(files, result_names(list(map(Path, files)), folders), strict=True)
                self._targets = {file: out / f"{name}.{self._format}" if each else out for file, name in names}
        elif out is not None and out.is_dir():
            raise UserError(f"{out} is a folder. For {self._format}, --out names one file.")
        owners: dict[Path, str] = {}
        for file, target in self._targets.items():
            if owners.setdefault(target, file) != file:
                raise UserError(f"{owners[target]} and {file} would both be {target}. Give each its own --out.")
        inputs = {Path(file).resolve() for file in (*files, arguments.keypoints or "")}
        for target in owners or ([out] if out else []):
            if target.resolve() in inputs:
                raise UserError(f"{target} is an input. Give another --out.")
            self._check_free(target)

    def write(self, outcomes: Iterable[Outcome]) -> int:
        status, lines = 0, None if self._out else sys.stdout
        with ExitStack() as stack:
            for outcome in outcomes:
                if isinstance(outcome, UserError):
                    print(f"error: {outcome}", file=sys.stderr)
                    status = 2
                elif target := self._targets.get(outcome.file):
                    self._check_free(target)
                    write_text(target, render(outcome, self._format, target.parent))
                    print(target)
                else:
                    if lines is None and self._out:
                        self._out.parent.mkdir(parents=True, exist_ok=True)
                        lines = stack.enter_context(self._out.open("w" if self._overwrite else "x", encoding="utf-8"))
                    print(self._lines(outcome), end="", file=lines, flush=True)
        return status

    def _lines(self, transcript: Transcript) -> str:
        if self._format != "text":
            return render(transcript, self._format)
        name = f"{transcript.file}\t" * self._several
        if self._times:
            return "".join(
                f"{name}{g.start:.3f}\t{g.end:.3f}\t{g.gloss}\t{g.confidence:.2f}\n" for g in transcript.glosses
            )
        return name + render(transcript, "text")

    def _check_free(self, target: Path) -> None:
        if target.exists() and not self._overwrite:
            raise UserError(f"{target} exists. Give another --out, or --overwrite.")


def _from_camera(arguments: Namespace) -> int:
    if arguments.format not in _LINE_FORMATS or arguments.out or arguments.keypoints or arguments.segments:
        raise UserError("--camera prints text or JSON as it goes, and takes no --out, --keypoints or --segments.")
    model = load(arguments.model, arguments.landmarker)
    glosses = model.stream(camera_frames(arguments.camera), crop=arguments.crop)
    log.info(f"Glosses come up to {model.stream_delay:.1f} s after their signs. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        for gloss in glosses:
            print(render(Transcript(f"camera {arguments.camera}", (gloss,)), arguments.format), end="", flush=True)
    return 0


def _attempts(run: Callable[[str], Transcript], files: Iterable[str]) -> Iterator[Outcome]:
    for file in files:
        try:
            yield run(file)
        except (UserError, OSError) as error:
            yield UserError(str(error) if file in str(error) else f"{file}: {error}")


def _by_recording(outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
    """Merges the transcripts of each recording's clips, so that the recording gets one document."""
    parts: dict[str, list[Transcript]] = {}
    for outcome in outcomes:
        if isinstance(outcome, UserError):
            yield outcome
        else:
            parts.setdefault(outcome.file, []).append(outcome)
    for file, clips in parts.items():
        yield Transcript(file, tuple(sorted(chain(*(clip.glosses for clip in clips)), key=lambda gloss: gloss.start)))


def _recordings(file: str) -> list[str]:
    """Returns the recordings in a folder. A file or a folder of frames is one recording itself."""
    found = recordings_in(Path(file), or_keypoints=True)
    return [file] if found == [Path(file)] else list(map(str, found))


def _is_folder_of_clips(keypoints: Path) -> bool:
    return keypoints.is_dir() and not keypoint_frames(keypoints)


def _keypoint_finder(given: Path | None) -> Callable[[str], Path | None]:
    if not given or not _is_folder_of_clips(given):
        return lambda video: given
    folder = KeypointFolder(given)
    return lambda video: folder.of(Path(video)) or given / f"{recording_name(Path(video))}.npy"
