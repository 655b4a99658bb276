"""The command line."""

import argparse
from collections.abc import Sequence

_OVERRIDE = "--config."
_OVERRIDE_HELP = "Change any setting with --config.KEY=VALUE, for example --config.data.root=corpus/manifest.csv."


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
    arguments = parser.parse_args(rest)
    if overrides and "config" not in arguments:
        parser.error(f"{arguments.verb} takes no --config settings")
    arguments.overrides = overrides
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="consign",
        description="Continuous sign language recognition. With no verb, it trains.",
        epilog="To try it with no download: consign --config demo",
    )
    verbs = parser.add_subparsers(dest="verb", required=True, metavar="VERB")

    def add(name: str, summary: str, *, takes_config: bool) -> argparse.ArgumentParser:
        verb = verbs.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if takes_config:
            verb.epilog = _OVERRIDE_HELP
            verb.add_argument("--config", required=True, help="a config file, or a bundled one's name such as demo")
        else:
            verb.add_argument("model", help="a model folder, or the workdir that holds one")
        return verb

    train = add("train", "run a config's whole recipe; the same command resumes it", takes_config=True)
    train.add_argument("--workdir", help="where the run is kept (default: runs/<config name>)")

    add("prepare", "only check the corpus and fill the cache", takes_config=True)

    evaluate = add("evaluate", "score a model on a corpus", takes_config=False)
    evaluate.add_argument("source", help="a manifest, or a folder that holds one")
    evaluate.add_argument("--split", help="train, dev or test (default: test, or the only split)")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")

    transcribe = add("transcribe", "recognise the glosses in recordings", takes_config=False)
    transcribe.add_argument("files", nargs="+", metavar="file", help="a video, a frame folder or .npy keypoints")
    transcribe.add_argument("--keypoints", help="the video's .npy file, or a folder with a NAME.npy for each video")
    transcribe.add_argument("--format", choices=("text", "json"), default="text", help="json adds times and confidence")
    transcribe.add_argument("--out", help="write to this new file instead of printing")
    return parser
