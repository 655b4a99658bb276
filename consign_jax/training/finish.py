"""After the last stage: tune decoding on dev, export the model, and score test once."""

import json
from typing import Any

import jax

from consign_jax.config import Config
from consign_jax.decoding.language_model import build_language_model
from consign_jax.files.atomic import write_text
from consign_jax.ops.devices import replicated
from consign_jax.pipeline.plan import BatchShape
from consign_jax.progress import log
from consign_jax.storage.model_folder import ModelCard, StoredModel, load_card, save_model
from consign_jax.storage.workdir import Workdir
from consign_jax.training.data import TrainingData, is_synthetic
from consign_jax.training.stages import recognition_task
from consign_jax.types import Variables


def finish(
    config: Config, data: TrainingData, shape: BatchShape, variables: Variables, workdir: Workdir
) -> dict[str, Any]:
    """Test is first looked at when the model and its decoding are already on disk."""
    task, on_device = recognition_task(config, data, config.model), jax.device_put(variables, replicated())
    language_model = None
    if order := config.decoding.lm_order:
        language_model = build_language_model(task.labels(data.main.split("train")), data.vocabulary.classes, order)
    scorers = {"dev": task.scorer(on_device, data.main.split("dev"), shape, config.data.workers, language_model)}
    sweep = scorers["dev"].sweep(config.decoding)
    if not workdir.model.exists():
        plain = [decoding for decoding in sweep if not decoding.lm_weight]
        card = ModelCard(
            architecture=config.model,
            preprocessing=data.main.preprocessing,
            keypoint_extractor=data.keypoint_extractor,
            feature_stride=data.main.clips[0].feature_stride,
            row_frames=shape.row_frames,
            decoding=min(sweep, key=sweep.__getitem__),
            decoding_without_lm=min(plain, key=sweep.__getitem__) if language_model else None,
            protocol=config.protocol,
            glosses=data.vocabulary.glosses,
            synthetic=is_synthetic(config),
        )
        save_model(workdir.model, StoredModel(card, variables, language_model))
    card = load_card(workdir.model)
    log.info(f"decoding, as chosen on dev: {card.decoding}")

    if test := data.main.split("test"):
        scorers["test"] = task.scorer(on_device, test, shape, config.data.workers, language_model)
    for split, scorer in scorers.items():
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in scorer.listing(card.decoding)]
        write_text(workdir.hypotheses / f"{split}.jsonl", "".join(lines))
    return {
        **{split: scorer.report(card.decoding, card.decoding_without_lm) for split, scorer in scorers.items()},
        "decoding": card.decoding.model_dump(),
        "sweep": [{**decoding.model_dump(), "wer": wer} for decoding, wer in sweep.items()],
    }
