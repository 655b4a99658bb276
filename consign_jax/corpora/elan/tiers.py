"""Works out which tiers hold each participant's glosses and text, and which video shows that participant."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from consign_jax.config import DataConfig, as_mapping
from consign_jax.corpora.elan.document import Document, Media, Tier
from consign_jax.errors import UserError, option
from consign_jax.text.names import name_words


def _words(text: str) -> frozenset[str]:
    return frozenset(name_words(text))


# Each kind of tier has two sets of words that name it. The second is used only if no tier matches the first.
_KIND_WORDS = {
    "gloss": (
        _words("gloss glosses glos glosa glosas glosor glose gloses glossa glosse glossen glosy glossi")
        | _words("глосс глосса глоссы グロス 글로스 转写"),
        _words("sign signs gebärde gebärden lexem lexeme signe signes seña señas signo sinal sinais segno gebaar"),
    ),
    "text": (
        _words("text translation translations transl übersetzung traduction traducción tradução traduzione vertaling")
        | _words("texte texto testo tekst översättning oversættelse oversettelse käännös tłumaczenie çeviri перевод")
        | _words("翻訳 翻译 번역"),
        _words("sentence sentences utterance trad satz phrase frase oración zin mening"),
    ),
}
_HAND_WORDS = _words(
    "r l rh lh right left hand hands dh ndh non dom nondom dominant nondominant strong weak both two "
    "rechts links rechte linke d g e md mg mi droite gauche main derecha izquierda direita esquerda mano mão "
    "destra sinistra oik vas пр лр"
)
_PLAIN_WORDS = _words("id free tier")
# This matches a participant's marker in a tier's name, such as S1, P02, Signer2, or a lone A or B.
_PERSON = re.compile(r"(?:[a-z]|signer|participant)?\d+|[abc]")
_GLUED = re.compile(r"(rh|lh|id|)(id|)(.+?)([rl]|)(\d*)")


class Voice(NamedTuple):
    """Holds the tiers and the video that belong to one participant of a document."""

    names: tuple[str, ...]  # These are the names that the tiers give the participant.
    gloss_tiers: list[Tier]
    text_tier: Tier | None
    media: Media

    @property
    def signer(self) -> str:
        return next((tier.participant for tier in (*self.gloss_tiers, self.text_tier) if tier and tier.participant), "")


def voices(document: Document, data: DataConfig) -> list[Voice]:
    glosses, texts = (_candidates(document, kind, getattr(data, f"{kind}_tier")) for kind in _KIND_WORDS)
    if not glosses and not texts:
        present = ", ".join(tier.name for tier in document.tiers)
        raise UserError(f"has no gloss or text tier among {present}. Name one with {option('gloss_tier')}")
    everyone = (
        [*_candidates(document, "gloss", None), *glosses] if glosses else _candidates(document, "text", None) + texts
    )
    person = _telling_people_apart(everyone)
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for tier in everyone:
        names[person(tier)] |= dict.fromkeys(filter(None, (tier.participant, _marker(tier))))
    # If the user names only one participant's text tier, the other participants' glosses are not wanted.
    wanted = {person(tier) for tier in texts if data.text_tier and not data.gloss_tier} & names.keys() or names.keys()
    chosen = {}
    for who in (who for who in names if who in wanted):
        own = [tier for tier in glosses if person(tier) == who]
        own_texts = [tier for tier in texts if person(tier) == who] or [t for t in texts if person(t) not in names]
        if any(tier.labelled for tier in (own if glosses else own_texts)) or len(names) == 1:
            chosen[who] = (own if data.gloss_tier else _plainest(own, "gloss"), _only(own_texts))
    others = {who: [name for other in names if other != who for name in names[other]] for who in chosen}
    return [
        Voice(tuple(names[who]), *tiers, _own_media(document.media, list(names[who]), others[who], len(chosen), data))
        for who, tiers in chosen.items()
    ]


def sentence_tier(document: Document, given: str | None) -> Tier:
    """Returns the tier that marks the sentences. Its annotations need not have any text yet."""
    in_use = document._replace(tiers=[tier for tier in document.tiers if tier.annotations or given])
    if tier := _only(_candidates(in_use, "text", given)):
        return tier
    names = ", ".join(tier.name for tier in document.tiers if tier.annotations)
    raise UserError(f"has no tier of sentences among {names}. Name one with {option('text_tier')}")


def other_hands(document: Document, voice: Voice) -> list[Tier]:
    """Returns the unused tiers that hold signs and differ from the voice's gloss tiers only in the hand they name."""
    chosen = {(tier.participant, *_beside_hands(tier)) for tier in voice.gloss_tiers}
    spare = [tier for tier in document.tiers if tier.labelled and tier not in voice.gloss_tiers]
    return [tier for tier in spare if (tier.participant, *_beside_hands(tier)) in chosen]


def _candidates(document: Document, kind: str, given: str | None) -> list[Tier]:
    if given:
        return _named(document.tiers, given)
    taken = set().union(*(sure for other, (sure, _) in _KIND_WORDS.items() if other != kind))
    sure, loose = (
        [tier for tier in document.tiers if words & set(_tier_words(tier)) and not taken & set(_tier_words(tier))]
        for words in _KIND_WORDS[kind]
    )
    return sure or [tier for tier in loose if not _further_words(tier, kind)]


def _named(tiers: Sequence[Tier], given: str) -> list[Tier]:
    """Returns the tiers that `given` names. Commas separate several names, and a `*` matches any text."""
    found = [tier for tier in tiers if tier.name == given]
    for pattern in () if found else map(str.strip, given.split(",")):
        matches = [tier for tier in tiers if tier.name == pattern or fnmatchcase(tier.name, pattern)]
        if not matches:
            raise UserError(f"has no tier {pattern!r}, only {', '.join(tier.name for tier in tiers)}")
        found += [tier for tier in matches if tier not in found]
    return found


def _tier_words(tier: Tier) -> list[str]:
    """Returns the words of a tier's name, and separates those that are joined, as in `RH-IDgloss` or `glossr1`."""
    known = frozenset().union(*_KIND_WORDS["gloss"], *_KIND_WORDS["text"])
    words: list[str] = []
    spaced = re.sub("(?i)(?<=[a-z])(?=gloss)", " ", tier.name)
    for word in name_words(re.sub(r"(?i)\b2h(?![a-z])", "both", spaced)):
        parts = _GLUED.fullmatch(word)
        words += filter(None, parts.groups()) if word not in known and parts and parts[3] in known else [word]
    return words


def _marker(tier: Tier) -> str:
    return next(filter(_PERSON.fullmatch, _tier_words(tier)), "")


def _telling_people_apart(tiers: Sequence[Tier]) -> Callable[[Tier], str]:
    """Returns a function that tells which person a tier belongs to.

    It goes by the tiers' stated participants if every tier has one, and otherwise prefers the markers in their names.
    """
    if all(tier.participant for tier in tiers) and len({tier.participant for tier in tiers}) > 1:
        by_marker = {_marker(tier): tier.participant for tier in tiers if _marker(tier)}
        return lambda tier: tier.participant or by_marker.get(_marker(tier), "")
    if len({_marker(tier) for tier in tiers} - {""}) > 1:
        return _marker
    return (lambda tier: tier.participant) if len({tier.participant for tier in tiers} - {""}) > 1 else lambda tier: ""


def _beside_hands(tier: Tier) -> list[str]:
    return [word for word in _tier_words(tier) if word not in _HAND_WORDS]


def _further_words(tier: Tier, kind: str) -> tuple[str, ...]:
    """Returns the words of a tier's name other than those for its kind, its hand and its participant."""
    usual = _PLAIN_WORDS.union(*_KIND_WORDS[kind], name_words(tier.participant), [_marker(tier)])
    return tuple(word for word in _beside_hands(tier) if word not in usual)


def _plainest(tiers: Sequence[Tier], kind: str) -> list[Tier]:
    """Returns the tiers whose names have the fewest extra words.

    For example, `Gloss` is chosen over `Gloss comments`, even if `Gloss` is still empty.
    """
    fewest = min((len(_further_words(tier, kind)) for tier in tiers), default=0)
    plainest = [tier for tier in tiers if len(_further_words(tier, kind)) == fewest]
    plainest = [tier for tier in plainest if tier.annotations] or plainest[:1]
    # If there is a tier for each hand and one that names no hand, that one already holds both hands' signs.
    if len(plainest) > 2:
        plainest = [tier for tier in plainest if _beside_hands(tier) == _tier_words(tier)] or plainest
    hands = {tuple(word for word in _tier_words(tier) if word in _HAND_WORDS) for tier in plainest}
    wordings = {_further_words(tier, kind) for tier in plainest}
    if len(wordings) > 1 or len(hands) < len(plainest) or (kind == "text" and plainest[1:]):
        names = ", ".join(tier.name for tier in plainest)
        raise UserError(f"has several {kind} tiers ({names}). Choose with {option(f'{kind}_tier')}")
    return plainest


def _only(texts: Sequence[Tier]) -> Tier | None:
    return next(iter(_plainest(texts, "text")), None)


def _own_media(media: Sequence[Media], names: list[str], others: list[str], speaking: int, data: DataConfig) -> Media:
    """Returns the video that shows one participant.

    `names` are that participant's names, and `others` are the names of everyone else. `speaking` is the number of
    participants who are read from the document.
    """
    if not media:
        raise UserError("links no video")
    files = ", ".join(link.file.name for link in media)
    for who, wanted in as_mapping(data.media).items():
        if who == "*" or who.casefold() in map(str.casefold, names):
            by_number = [link for number, link in enumerate(media, start=1) if wanted == str(number)]
            if found := by_number or [link for link in media if fnmatchcase(link.file.name, wanted)]:
                return found[0]
            raise UserError(f"links no video {wanted!r}, only {files}")
    showing = sorted((link for link in media if _mentions(link, names)), key=lambda link: _mentions(link, others))
    if showing and not (others and _mentions(showing[0], others)):
        return showing[0]
    if not others or (len(media) == 1 and speaking == 1):
        return media[0]
    raise UserError(
        f"has several participants, and no name among its videos ({files}) tells which shows {names[0]!r} alone. "
        f"Give {option('media')} {names[0]}=FILE for each, with the video's name or its number among the links"
    )


def _mentions(link: Media, names: Iterable[str]) -> bool:
    words = f" {' '.join(name_words(link.file.stem))} "
    return any(f" {' '.join(name_words(name))} " in words for name in names)
