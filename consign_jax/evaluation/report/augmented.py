"""Draws training clips as the network sees them, with their keypoints on top."""

import functools
from collections.abc import Collection

import cv2
import jax
import numpy as np

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.loader import Collator
from consign_jax.batching.plan import BatchShape, Piece
from consign_jax.config import AugmentConfig
from consign_jax.models.inputs import model_inputs
from consign_jax.storage.model_folder import ModelCard

_CLIPS, _FRAMES, _SIDE = 4, 8, 128
# Maps each array of a batch to the kind of input that shows it.
_DRAWN_AS = {"frames": "rgb", "flow": "flow", "points": "heatmap"}


def augmented_clips(
    train: PreparedClips, card: ModelCard, augment: AugmentConfig, inputs: Collection[str]
) -> dict[int, bytes]:
    """Returns a strip of augmented frames, as a JPEG, for each of a few clips. The keys are the clips' indices."""
    shown = {"points" if name == "joints" else name for name in inputs} - {"features"}
    if not shown:
        return {}
    chosen = sorted(set(np.linspace(0, len(train) - 1, _CLIPS).astype(int).tolist()))
    rows = [[Piece(clip, 0, train.lengths[clip], _FRAMES)] for clip in chosen]
    # These frames are a sample of each clip, not the clip sped up.
    batch = Collator(train, BatchShape(len(rows), _FRAMES, 1), shown)(rows)._replace(speeds=None)
    model = card.architecture.model_copy(update={"heatmap_size": _SIDE})
    kinds = [_DRAWN_AS[name] for name in shown]
    view = functools.partial(
        model_inputs, config=model, preprocessing=train.preprocessing, dtype=np.float32, kinds=kinds
    )
    seen = jax.device_get(
        jax.jit(lambda batch: view(batch, augmentation=(jax.random.key(0, impl="rbg"), augment)))(batch).arrays
    )
    images = seen.get("rgb", np.full((len(rows), _FRAMES, 1, 1, 3), 0.15))
    if "flow" in seen:
        images = np.clip(0.5 + seen["flow"] / 2, 0, 1)

    strips = {}
    for row, clip in enumerate(chosen):
        frames = [cv2.resize((255 * image[..., ::-1]).astype(np.uint8), (_SIDE, _SIDE)) for image in images[row]]
        if "heatmap" in seen:
            for frame, vertical, horizontal in zip(
                frames, *(profiles[row] for profiles in seen["heatmap"]), strict=True
            ):
                inside = np.minimum(vertical.max(0), horizontal.max(0)) > 0.9
                for x, y in zip(
                    horizontal.argmax(0)[inside].tolist(), vertical.argmax(0)[inside].tolist(), strict=True
                ):
                    cv2.circle(frame, (x, y), 1, (60, 255, 60), -1)
        strips[clip] = cv2.imencode(".jpg", np.hstack(frames), [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()
    return strips
