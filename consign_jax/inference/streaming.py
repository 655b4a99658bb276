"""Streams the glosses of a live recording, and leaves out any that fall in the signer's rests."""

from collections import deque
from collections.abc import Iterable, Iterator

from consign_jax.inference.continuous import ContinuousReader
from consign_jax.inference.network import Network
from consign_jax.inference.transcript import TimedGloss
from consign_jax.recordings.frames import Frame
from consign_jax.recordings.motion import REST_MARGIN
from consign_jax.text.cleanup import repeat_finder


def stream_glosses(network: Network, frames: Iterable[Frame]) -> Iterator[TimedGloss]:
    is_repeat = repeat_finder(network.card.protocol)
    for is_signing, bout in network.card.stillness.bouts(frames, network.card.preprocessing.fps, live=True):
        if is_signing:
            yield from (timed for timed in _glosses_of_bout(network, bout) if not is_repeat(timed.gloss))


def _glosses_of_bout(network: Network, bout: Iterable[Frame]) -> Iterator[TimedGloss]:
    """Yields the glosses of one bout of signing.

    A gloss that comes after the signer has stopped moving is held back. It is yielded if the stillness turns out to be
    a hold within the signing, and dropped if it turns out to be a rest.
    """
    card, moved_at, seen = network.card, 0.0, 0.0

    def watched() -> Iterator[Frame]:
        nonlocal moved_at, seen
        for frame in bout:
            moved_at, seen = frame.time if frame.motion >= card.least_motion else moved_at, frame.time
            yield frame

    def is_signed(gloss: TimedGloss) -> bool:
        spike = min((gloss.start + gloss.end) / 2, gloss.start + card.sign_reach)
        return spike <= moved_at + REST_MARGIN

    waiting: deque[TimedGloss] = deque()
    for gloss in ContinuousReader(network, watched()).stream():
        waiting.append(gloss)
        while waiting and is_signed(waiting[0]):
            yield waiting.popleft()
    ends_in_rest = seen - moved_at + 1.5 / card.preprocessing.fps > card.stillness.longest_hold
    yield from (gloss for gloss in waiting if is_signed(gloss) or not ends_in_rest)
