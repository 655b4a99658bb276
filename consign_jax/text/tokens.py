"""Splits spoken-language text into tokens. A token keeps the space before it, so joining tokens restores the text."""

import io
import unicodedata
from collections.abc import Callable, Iterable, Sequence

import regex
import sentencepiece

from consign_jax.config import TextConfig
from consign_jax.errors import UserError

Splitter = Callable[[str], list[str]]

# A token is a word or else one character, such as a punctuation mark or a character of a script that has no spaces.
_WORD = regex.compile(r" ?(?:[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]+|\X)", regex.VERSION1)


def tidy_text(text: str) -> str:
    """Normalises the text to NFC, so that each accent has one spelling, and leaves single spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def learn_splitter(texts: Sequence[str], config: TextConfig) -> Splitter:
    if config.tokens == "characters":
        return list
    if config.tokens == "words":
        return lambda text: _WORD.findall(f" {text}")
    processor = _learn_subwords(texts, config.subwords)
    return lambda text: [piece.replace("▁", " ") for piece in processor.encode(text, out_type=str)]


def join_tokens(tokens: Iterable[str]) -> str:
    return tidy_text("".join(tokens))


def _learn_subwords(texts: Sequence[str], count: int) -> sentencepiece.SentencePieceProcessor:
    """Learns subwords by byte-pair encoding, which gives the same pieces on every machine."""
    # SentencePiece also counts the space and three tokens of its own.
    if count < (needed := len({" ", *"".join(texts)}) + 3):
        raise UserError(f"text.subwords is {count}, but the training text's characters alone need {needed}.")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_writer=model,
        model_type="bpe",
        vocab_size=count,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        max_sentence_length=1 << 30,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
