"""Measures the PyTorch baseline in one of these forms.

field: float32, eager, clips padded to the longest.
eager: float32, eager, no padding, fused Adam, and the faster of the two memory layouts.
best: half precision on a GPU, channels-last, torch.compile, fused Adam, no padding.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import torch

from baselines.pytorch_models import ConSignformer, Translator
from benchmarks import work
from consign_jax.ops.cpu import keep_freed_memory

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HALF = torch.float16 if DEVICE == "cuda" and torch.cuda.get_device_capability()[0] < 8 else torch.bfloat16


def make_batch(lengths: list[int], padded: bool, stride: int) -> dict[str, torch.Tensor]:
    """Returns a batch of random clips with these lengths.

    Without padding, the clips lie end to end with no gap. That is less work than our batches need, and not quite exact.
    """
    steps = torch.tensor([-(-length // stride) for length in lengths])
    place = torch.arange(int(steps.max()))
    if padded:
        slots = torch.where(place < steps[:, None], torch.arange(len(steps))[:, None], -1)
        index = torch.arange(slots.numel()).view_as(slots)
    else:
        slots = torch.arange(len(steps)).repeat_interleave(steps)[None]
        index = ((steps.cumsum(0) - steps)[:, None] + place).clamp(max=slots.numel() - 1)
    rows, frames = len(slots), stride * slots.shape[1]
    glosses, words = (
        torch.tensor(lengths).div(n).long().clamp(min=1) for n in (work.FRAMES_PER_GLOSS, work.FRAMES_PER_WORD)
    )
    on_device = {
        "frames": torch.randint(256, (rows, frames, *work.FRAME_SIZE[::-1], 3), dtype=torch.uint8),
        "points": torch.rand(rows, frames, 79, 2) * 1.6 - 0.8,
        "slots": slots,
        "index": index,
        "is_step": place < steps[:, None],
        "labels": torch.randint(1, work.GLOSSES + 1, (len(steps), int(glosses.max()))),
        "tokens": torch.randint(1, work.WORDS + 1, (len(steps), int(words.max()) + 2)),
    }
    return {name: x.to(DEVICE) for name, x in on_device.items()} | {"steps": steps, "label_lengths": glosses}


def make_run(name: str, form: str, channels_last: bool) -> tuple[Callable[[], None], int]:
    config = work.MODELS[name]
    lengths = [piece.frames for row in work.typical_batch(work.batch_shape(config)) for piece in row]
    batch = make_batch(lengths, form == "field", config.stride)
    classes = work.GLOSSES + 1
    model = (
        Translator(classes, work.WORDS + 1) if config.translator else ConSignformer(classes, config.streams, config.apn)
    )
    model.to(DEVICE).train(name != "inference").set_layout(channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-4, (0.9, 0.998), weight_decay=1e-3, fused=form != "field")
    forward = torch.compile(model) if form == "best" else model
    scaler = torch.amp.GradScaler(DEVICE, enabled=form == "best" and HALF is torch.float16)

    def step() -> None:
        with torch.autocast(DEVICE, HALF, enabled=form == "best" and DEVICE == "cuda"):
            log_probs, loss = forward(batch)
        if name == "inference":
            log_probs.cpu()
            return
        # All heads go through CTC as one batch.
        heads, by_clip = len(log_probs), log_probs.flatten(1, 2)[:, batch["index"]].flatten(0, 1).transpose(0, 1)
        targets = (batch["labels"].repeat(heads, 1), batch["steps"].repeat(heads), batch["label_lengths"].repeat(heads))
        scaler.scale(loss + torch.nn.functional.ctc_loss(by_clip, *targets, reduction="sum") / len(lengths)).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()

    def run() -> None:
        with torch.set_grad_enabled(name != "inference"):
            for _ in range(in_a_row):
                step()
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    in_a_row = 1 if work.IS_QUICK or name == "inference" else 5
    return run, in_a_row * sum(lengths)


def measure(name: str, form: str) -> dict[str, Any]:
    results = []
    for channels_last in {"field": [False], "eager": [False, True], "best": [True]}[form]:
        torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = form != "field"
        run, frames = make_run(name, form, channels_last)
        run()
        run()
        if DEVICE == "cuda":
            torch.cuda.reset_peak_memory_stats()
        speed = frames / work.seconds(run)
        peak = torch.cuda.max_memory_allocated() / 2**30 if DEVICE == "cuda" else work.process_peak_gib()
        results.append({"frames_per_second": speed, "peak_gib": peak, "channels_last": channels_last})
        del run
    return max(results, key=lambda result: result["frames_per_second"])


if __name__ == "__main__":
    # Keeping freed memory helps PyTorch too, so both sides do it.
    keep_freed_memory()
    print(json.dumps(measure(*sys.argv[2:])))
