"""Defines and parses the command line's verbs and flags."""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, get_args

from consign_jax.files.locations import local_path
from consign_jax.types import ProtocolName, ScoreFormat

if TYPE_CHECKING:
    from consign_jax.config import DataConfig

_OVERRIDE = "--config."
_OVERRIDE_HELP = "Change any setting with --config.KEY=VALUE, for example --config.data.root=corpus/manifest.csv."
_PROTOCOLS = get_args(ProtocolName)
_RECORDING = "a video, a frame folder or a keypoint file"
_TABLES = ("text", "markdown", "latex", "csv")
_TABLE = ("--column", "--gloss-separator")
_CORPUS = ("--gloss-tier", "--text-tier", "--media", *_TABLE)
_UNSTATED = ("--fps", "--frame-size")
# Verbs that take no config accept these settings of `data` as flags.
_DATA_FLAGS = {
    **{name: f"--{name.replace('_', '-')}" for name in ("keypoints", "landmarker", "workers", "frame_size", "media")},
    **{name: f"--{name.replace('_', '-')}" for name in ("gloss_tier", "text_tier", "gloss_separator")},
    **{"columns": "--column", "file_fps": "--fps"},
}


def _box(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+(, ?\d+){3}", text):
        raise argparse.ArgumentTypeError("give LEFT,TOP,WIDTH,HEIGHT in pixels")
    return tuple(map(int, text.split(",")))


def _crop(text: str) -> str | tuple[int, ...]:
    return text if text == "pose" else _box(text)


def _frame_rate(text: str) -> float:
    if not 0 < float(text) <= 1000:
        raise argparse.ArgumentTypeError("must be above 0, and at most 1000")
    return float(text)


def _frame_size(text: str) -> tuple[int, ...]:
    if not (found := re.fullmatch(r"([1-9]\d*) ?[xX,] ?([1-9]\d*)", text)):
        raise argparse.ArgumentTypeError("give WIDTHxHEIGHT in pixels, as in 1280x720")
    return tuple(map(int, found.groups()))


def _pairs(text: str) -> list[str]:
    if "=" not in text:
        raise argparse.ArgumentTypeError("give NAME=VALUE")
    return re.split(r",(?=[^,=]+=)", text)


def _score_formats(text: str) -> tuple[str | None, str | None]:
    names = text.split(",")
    if len(names) > 2 or not set(names) <= {*get_args(ScoreFormat), ""}:
        raise argparse.ArgumentTypeError(f"give one or two of {', '.join(get_args(ScoreFormat))}")
    return names[0] or None, names[-1] or None


def _between(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}")
        return int(text)

    return number


_SHARED: dict[str, dict[str, Any]] = {
    "--parts": {"action": "append", "default": [], "metavar": "FILE", "help": "a Python file that defines own parts"},
    "--config": {"help": "a config file, or a bundled one's name such as demo"},
    "model": {"help": "a model folder, or the workdir that holds one"},
    "source": {"help": "a manifest or its folder, or a known corpus as unpacked"},
    "--keypoints": {"help": "a recording's keypoint file, a folder with one for each, or TwoStream's pickle"},
    "--landmarker": {"metavar": "FILE", "help": "MediaPipe's holistic_landmarker.task (default: download it once)"},
    "--crop": {"type": _crop, "help": "the signer's box as LEFT,TOP,WIDTH,HEIGHT in pixels, or pose to find it"},
    "--format": {"choices": ("text", "json", "srt", "vtt", "eaf"), "default": "text", "help": "default: text"},
    "--out": {"metavar": "PATH", "help": "a file; or a folder, for several recordings' srt, vtt or eaf"},
    "--overwrite": {"action": "store_true", "help": "replace output files that exist"},
    "--gloss-tier": {"help": "in ELAN files: a name, several with commas, or a pattern with * (default: by its words)"},
    "--text-tier": {"help": "the same, for the tier of sentences"},
    "--media": {"type": _pairs, "action": "extend", "metavar": "WHO=FILE", "help": "an ELAN participant's own video"},
    "--column": {"type": _pairs, "action": "extend", "metavar": "OURS=THEIRS", "help": "as in text=SENTENCE"},
    "--gloss-separator": {"metavar": "TEXT", "help": "between glosses: any characters, space, or whole for none"},
    "--fps": {"type": _frame_rate, "help": "of frame folders and arrays (default: as in training, or else 25)"},
    "--frame-size": {
        "type": _frame_size,
        "metavar": "WxH",
        "help": "of keypoints with no video (default: the model's)",
    },
    "--json": {"action": "store_true", "help": "print one JSON object"},
}


_SCORE_FORMATS: dict[str, Any] = {
    "type": _score_formats,
    "default": (None, None),
    "metavar": "REF[,HYP]",
    "help": f"of both files, or of each: {', '.join(get_args(ScoreFormat))} (default: by their content)",
}


def data_settings(arguments: argparse.Namespace) -> "DataConfig":
    # Pydantic takes a while to import, and `--help` does not need it.
    from consign_jax.config import DataConfig

    given = {name: getattr(arguments, flag[2:].replace("-", "_"), None) for name, flag in _DATA_FLAGS.items()}
    return DataConfig.model_validate({name: value for name, value in given.items() if value})


def reading_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns the keyword arguments that tell a model's methods how to read a file."""
    return {name: getattr(arguments, name) for name in ("crop", "fps", "frame_size")}


def option_spellings(arguments: argparse.Namespace) -> dict[str, str]:
    """Returns the flag by which this verb takes each setting of `data`."""
    return {name: f"{_OVERRIDE}data.{name}" for name in _DATA_FLAGS} if "config" in arguments else _DATA_FLAGS


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    if argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help"):
        argv = ["train", *argv]
    rest, overrides = [], {}
    words = iter(argv)
    for word in words:
        if word.startswith(_OVERRIDE):
            key, has_value, value = word.removeprefix(_OVERRIDE).partition("=")
            overrides[key] = value if has_value else next(words, "--")
            if not has_value and overrides[key].startswith("--"):
                parser.error(f"{word} needs a value, as in {word}=VALUE")
        else:
            rest.append(word)
    arguments, more = parser.parse_known_args(rest)
    # Before Python 3.12.7, argparse leaves the files that follow an option unparsed.
    if more and ("files" not in arguments or any(word.startswith("-") for word in more)):
        parser.error(f"unrecognized arguments: {' '.join(more)}")
    if more:
        arguments.files += more
    for place in (getattr(arguments, name, None) for name in ("out", "tfds", "manifest")):
        local_path(place or "")
    if overrides and "config" not in arguments:
        parser.error(f"{arguments.verb} takes no --config settings")
    arguments.overrides = overrides
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="consign",
        description="Continuous sign language recognition and translation. With no verb, it trains.",
        epilog="To try it with no download: consign --config demo",
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add(name: str, module: str, summary: str, *shared: str) -> argparse.ArgumentParser:
        verb = verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        verb.set_defaults(module=module)
        verb.epilog = _OVERRIDE_HELP if "--config" in shared else None
        for argument in shared:
            needed: dict[str, Any] = {"required": name != "train"} if argument == "--config" else {}
            verb.add_argument(argument, **_SHARED[argument] | needed)
        if {"model", "--config"} & set(shared):
            verb.add_argument("--parts", **_SHARED["--parts"])
        return verb

    train = add("train", "training", "run a config's whole recipe; the same command resumes it", "--config")
    train.add_argument(
        "--workdir", help="where the run is kept (default: runs/<config name>); with no --config, it resumes"
    )
    train.add_argument("--reuse", action="append", default=[], metavar="WORKDIR", help="copy stages that it shares")
    train.add_argument("--coordinator", metavar="HOST:PORT", help="for several hosts outside SLURM or a TPU pod")
    train.add_argument("--hosts", type=int, metavar="N", help="how many take part")
    train.add_argument("--host-index", type=int, metavar="I", help="this one's, from 0; host 0 is the coordinator")

    ablate = add("ablate", "training", "train a paper's ablation table over several seeds; it resumes", "--config")
    ablate.add_argument("--workdir", help="gets <variant>/seed<n> (default: runs/<config name>_ablation)")
    ablate.add_argument("--seeds", type=_between(1, 100), default=3, metavar="N", help="default: 3")
    ablate.add_argument("--only", nargs="+", default=[], metavar="VARIANT", help="just these rows")
    ablate.add_argument("--format", choices=_TABLES, default="text", help="default: text")

    folds = add("crossvalidate", "training", "train and test on each fold of a corpus; it resumes", "--config")
    folds.add_argument(
        "--by",
        choices=("signer", "sentence", "clip"),
        default="signer",
        help="what folds never share (default: signer)",
    )
    folds.add_argument("--folds", type=_between(2, 1000), metavar="N", help="default: one for each signer, or else 5")
    folds.add_argument("--workdir", help="gets fold<n> (default: runs/<config name>_folds)")

    read = ("source", "--keypoints", *_CORPUS, *_UNSTATED)
    check = add("check", "corpora", "audit a corpus without training", *read, "--json", "--overwrite")
    check.add_argument("--manifest", metavar="OUT.csv", help="write the corpus as it was understood")
    check.add_argument("--translation", action="store_true", help="require text in every row, and not glosses")

    prepare = add("prepare", "training", "only check the corpus and fill the cache", "--config")
    prepare.add_argument("--tfds", metavar="DIR", help="also publish it as a TFDS dataset in this new folder")

    keypoints = add(
        "keypoints", "corpora", "extract MediaPipe Holistic landmarks as .npy files", "--landmarker", "--overwrite"
    )
    keypoints.add_argument("videos", nargs="+", metavar="video", help="a video or a frame folder; or a folder of them")
    keypoints.add_argument("--crop", type=_box, help="the signer's box as LEFT,TOP,WIDTH,HEIGHT in pixels")
    keypoints.add_argument("--out", required=True, metavar="DIR", help="gets a NAME.npy for each video")
    keypoints.add_argument("--workers", type=_between(1, 256), metavar="N", help="default: one for each core")

    on_corpus = ("model", *read, "--landmarker")
    evaluate = add("evaluate", "models", "score a model on a corpus", *on_corpus, "--json")
    evaluate.add_argument("--split", help="train, dev or test (default: test, or the only split)")
    evaluate.add_argument("--protocol", choices=_PROTOCOLS, help="default: the corpus's official one, or the model's")

    score = add("score", "score", "score anyone's hypotheses against references", *_TABLE, "--json")
    score.add_argument("--format", **_SCORE_FORMATS)
    score.add_argument("--allow-empty", action="store_true", help="score a file that has no hypothesis at all")
    score.add_argument("--ref", required=True, help="the references")
    score.add_argument("--hyp", required=True, help="the hypotheses")
    score.add_argument("--metric", choices=("wer", "bleu"), default="wer", help="bleu adds chrF and ROUGE-L")
    score.add_argument("--protocol", choices=_PROTOCOLS, default="plain", help="default: plain")
    score.add_argument("--split", help="of a manifest of references (default: the one that the hypotheses are from)")

    compare = add("compare", "score", "runs, seeds or hypothesis files in one table, with significance", *_TABLE)
    compare.add_argument("--input-format", **_SCORE_FORMATS)
    compare.add_argument(
        "systems", nargs="+", metavar="system", help="a workdir, a folder of seeds, a file, or NAME=A,B"
    )
    compare.add_argument("--ref", help="the references, if no workdir brings them")
    compare.add_argument("--split", help="default: test")
    compare.add_argument("--metric", choices=("wer", "bleu"), help="default: bleu for translators' workdirs, else wer")
    compare.add_argument("--protocol", choices=_PROTOCOLS, help="default: the workdirs', or plain")
    compare.add_argument("--format", choices=_TABLES, default="text", help="default: text")

    recording = ("model", "--keypoints", "--landmarker", "--crop", *_UNSTATED)
    written = ("--format", "--out", "--overwrite")
    transcribe = add("transcribe", "transcribe", "timed glosses and text for recordings", *recording, *written)
    transcribe.add_argument("files", nargs="*", metavar="file", help=f"{_RECORDING}; or a folder of them")
    transcribe.add_argument(
        "--segments", help="a translator's sentences: .srt, .vtt, .eaf, or a table of start and end"
    )
    for flag in ("--text-tier", "--column"):
        options: dict[str, Any] = _SHARED[flag] | {"help": "as for check, in the file of --segments"}
        transcribe.add_argument(flag, **options)
    transcribe.add_argument("--camera", type=int, nargs="?", const=0, metavar="N", help="print glosses live instead")

    align = add("align", "transcribe", "times for glosses that are known", *recording, *written, *_CORPUS)
    align.add_argument("file", help=f"{_RECORDING}; or a manifest, with no --gloss")
    align.add_argument("--gloss", help='the glosses in order, as in "A B C"')

    attention = add("attention", "models", "draw what a translator attends to in a clip", *recording)
    attention.add_argument("file", help=_RECORDING)
    attention.add_argument("--out", required=True, metavar="DIR", help="a new folder for the SVG pictures")

    export = add("export", "models", "write safetensors, and a StableHLO function that runs alone", "model")
    export.add_argument("--out", required=True, metavar="DIR", help="a new folder")

    serve = add("serve", "models", "a local web page to upload or record clips", "model", "--landmarker")
    serve.add_argument("--port", type=_between(0, 65535), default=8000, help="default: 8000; 0 takes a free one")
    serve.add_argument("--host", default="127.0.0.1", help="default: 127.0.0.1, which only this machine can reach")
    serve.add_argument("--max-upload", type=_between(1, 100_000), default=500, metavar="MB", help="default: 500")

    features = add("features", "models", "write a model's per-step features for a corpus", *on_corpus)
    features.add_argument(
        "--out", required=True, metavar="DIR", help="a new folder for the features and their manifest"
    )
    return parser
