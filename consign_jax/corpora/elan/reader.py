"""Reads clips from one `.eaf` file, or from a folder of them."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from statistics import median

from consign_jax.config import DataConfig
from consign_jax.corpora.corpus import SPLIT_NAMES, Clip, Corpus
from consign_jax.corpora.elan.document import Annotation, Tier, open_document
from consign_jax.corpora.elan.tiers import Voice, other_hands, sentence_tier, voices
from consign_jax.corpora.gloss_cells import SPACE, WHOLE, GlossSplitter, splitter_for
from consign_jax.corpora.problems import Place, Problem
from consign_jax.errors import UserError, first_few, option
from consign_jax.files.finder import FileFinder
from consign_jax.files.keypoints import KEYPOINT_SUFFIXES
from consign_jax.files.video import Span

# Glosses outside any sentence form one clip, until a pause of `_PAUSE` or a length of `_LONGEST` seconds.
_PAUSE, _LONGEST = 1.0, 12.0
# Equal labels on the two hands are one sign if they overlap for this share of the shorter one's duration.
_SHARED_TIME = 1 / 3
# An annotation that lasts this many seconds is more than one sign.
_SENTENCE_SECONDS = 2.0


def documents(path: Path) -> list[Path]:
    """Returns the `.eaf` files in a folder and all its subfolders, or the path itself if it is such a file."""
    if not path.is_dir():
        return [path] if path.suffix.lower() == ".eaf" else []
    found = sorted(path.rglob("*.[eE][aA][fF]"), key=lambda file: (len(file.parts), file))
    return [file for file in found if not any(part.startswith(".") for part in file.relative_to(path).parts)]


def read(source: Path, data: DataConfig) -> Corpus:
    found: dict[str, list[Voice]] = {}
    problems, finder, left_out = [], FileFinder(), Counter[str]()
    for file in documents(source):
        name = file.relative_to(source).as_posix() if source.is_dir() else file.name
        try:
            document = open_document(file, finder)
            found[name] = voices(document, data)
        except UserError as error:
            problems.append(Problem(Place(0, name), str(error), (str(file),)))
        for tier in (tier for voice in found.get(name, ()) for tier in other_hands(document, voice)):
            left_out[tier.name] += len(tier.labelled)
    splitters = _splitters([tier for parts in found.values() for voice in parts for tier in voice.gloss_tiers], data)
    top = source if source.is_dir() else source.parent
    clips = [clip for name, parts in found.items() for clip in _clips(name, _split(top, name), parts, splitters)]
    choices = [_describe(name, voice) for name, parts in found.items() for voice in parts]
    notes = [
        f"{option('gloss_tier')} leaves out {sum(left_out.values())} signs of the other hand, on "
        f"{first_few(list(left_out))}. Name both tiers, with a comma between them, or neither"
    ] * bool(left_out)
    if not clips and not problems:
        raise UserError(f"{source} has no annotations on a gloss or text tier. Name one with {option('gloss_tier')}.")
    return Corpus(source, tuple(clips), tuple(problems), notes=tuple(notes), choices=tuple(choices), is_partial=True)


def sentence_spans(file: Path, data: DataConfig, recording: Path | None) -> list[Span]:
    """Returns the spans of a document's sentences.

    The times are those of the `recording` if the document links it, and otherwise those of its first video.
    """
    document = open_document(file, FileFinder())
    try:
        tier = sentence_tier(document, data.text_tier)
    except UserError as error:
        raise UserError(f"{file} {error}.") from error
    links = sorted(document.media, key=lambda link: not recording or link.file.stem != recording.stem)
    offset = links[0].offset if links else 0
    return [Span(start + offset, end + offset) for start, end, _ in tier.annotations]


def _split(top: Path, name: str) -> str:
    """Returns the split that the nearest enclosing folder is named after, or "train" if there is no such folder."""
    folders = [top.absolute().name, *PurePosixPath(name).parent.parts]
    return next((SPLIT_NAMES[x.lower()] for x in reversed(folders) if x.lower() in SPLIT_NAMES), "train")


def _describe(name: str, voice: Voice) -> str:
    glosses = " + ".join(repr(tier.name) for tier in voice.gloss_tiers) or "no tier"
    text = repr(voice.text_tier.name) if voice.text_tier else "no tier"
    offset = f", from {voice.media.offset:g} s" * bool(voice.media.offset)
    return f"{name}: glosses from {glosses}, text from {text}, on {voice.media.file.name}{offset}"


def _splitters(tiers: Sequence[Tier], data: DataConfig) -> dict[str, GlossSplitter]:
    """Returns a gloss splitter for each tier name, chosen from that tier's annotations in all documents.

    The annotations of a tier are either single signs or whole sentences of glosses.
    """
    by_name: dict[str, list[Annotation]] = defaultdict(list)
    for tier in tiers:
        by_name[tier.name] += tier.labelled
    return {
        name: splitter_for(data.gloss_separator or (SPACE if _are_sentences(annotations) else WHOLE))
        for name, annotations in by_name.items()
    }


def _are_sentences(annotations: Sequence[Annotation]) -> bool:
    spaced = [annotation for annotation in annotations if len(annotation.value.split()) > 1]
    if len(spaced) <= len(annotations) / 5:
        return False
    values, words = {annotation.value for annotation in annotations}, " ".join(x.value for x in spaced).split()
    return (
        len(spaced) > len(annotations) / 2
        or sum(word in values for word in words) > len(words) / 2
        or median(annotation.end - annotation.start for annotation in spaced) >= _SENTENCE_SECONDS
    )


def _clips(name: str, split: str, everyone: Sequence[Voice], splitters: Mapping[str, GlossSplitter]) -> Iterator[Clip]:
    number = 0
    for voice in everyone:
        file, offset = voice.media
        video, keypoints = (None, file) if file.suffix.lower() in KEYPOINT_SUFFIXES else (file, None)
        hands = [
            [sign._replace(value=" ".join(splitters[tier.name](sign.value))) for sign in tier.labelled]
            for tier in voice.gloss_tiers
        ]
        who = f"#{voice.names[0]}" if len(everyone) > 1 and voice.names else ""
        is_shared = sum(other.text_tier is voice.text_tier for other in everyone) > 1
        for sentence, signs in _group(_merged(hands), voice.text_tier.annotations if voice.text_tier else []):
            start, end = min(x.start for x in (sentence, *signs)), max(x.end for x in (sentence, *signs))
            labels = tuple(gloss for sign in signs for gloss in sign.value.split())
            if labels or (sentence.value and not is_shared):
                number += 1
                span, place = Span(round(start + offset, 3), round(end + offset, 3)), Place(number, name, start)
                facts = (labels, sentence.value, voice.signer, split, span, place)
                yield Clip(f"{name}{who}@{start:.3f}", video, keypoints, *facts)


def _merged(hands: Sequence[list[Annotation]]) -> list[Annotation]:
    """Returns the signs of all hands in order of time. A two-handed sign is listed only once."""
    signs: list[Annotation] = []
    for hand in sorted(hands, key=len, reverse=True):
        by_label = defaultdict(list)
        for sign in signs:
            by_label[sign.value.casefold()].append(sign)
        signs = sorted(
            [*signs, *(x for x in hand if not _is_among(x, by_label[x.value.casefold()]))], key=lambda x: x.start
        )
    return signs


def _is_among(sign: Annotation, others: Sequence[Annotation]) -> bool:
    first = bisect_right(others, sign.start, key=lambda other: other.end)
    return any(
        min(sign.end, other.end) - max(sign.start, other.start)
        >= _SHARED_TIME * min(sign.end - sign.start, other.end - other.start)
        for other in others[first : bisect_left(others, sign.end, key=lambda other: other.start)]
    )


def _group(glosses: Sequence[Annotation], sentences: Sequence[Annotation]) -> list[tuple[Annotation, list[Annotation]]]:
    """Pairs each sentence with the glosses whose midpoints lie within it.

    The remaining glosses are gathered into runs, and each run is paired with an empty sentence.
    """
    groups: list[tuple[Annotation, list[Annotation]]] = [(sentence, []) for sentence in sentences]
    starts, run = [sentence.start for sentence in sentences], list[Annotation]()
    for gloss in glosses:
        middle = (gloss.start + gloss.end) / 2
        index = bisect_right(starts, middle) - 1
        if index >= 0 and middle < sentences[index].end:
            groups[index][1].append(gloss)
            run = []
        elif run and gloss.start - run[-1].end < _PAUSE and gloss.end - run[0].start <= _LONGEST:
            run.append(gloss)
        else:
            run = [gloss]
            groups.append((gloss._replace(value=""), run))
    return sorted(groups)
