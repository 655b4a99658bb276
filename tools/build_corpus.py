"""Builds one of the corpora of docs/results.md from a local copy of its public source."""

import argparse
from pathlib import Path

from corpus_builders import copycat, include50, isl_sentences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    corpora = parser.add_subparsers(required=True, metavar="CORPUS")
    for builder in (copycat, include50, isl_sentences):
        corpus = corpora.add_parser(builder.__name__.rpartition(".")[2], description=builder.__doc__)
        corpus.set_defaults(build=builder.build)
        corpus.add_argument("source", type=Path)
        corpus.add_argument("out", type=Path, help="a new folder")
        if builder is isl_sentences:
            corpus.add_argument("splits", nargs="+", metavar="SPLIT:SIGNERS:SENTENCES", help="such as dev:17,18:20")
            corpus.add_argument("--keypoints", type=Path, help="a folder with a .npy file for each clip, from 0 to 1")
        else:
            corpus.add_argument("--commit", default=builder.COMMIT, help="default: the one that our results are from")
    arguments = vars(parser.parse_args())
    if arguments["out"].exists():
        parser.error(f"{arguments['out']} exists")
    arguments.pop("build")(**arguments)


if __name__ == "__main__":
    main()
