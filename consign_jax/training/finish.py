"""Finishes a run after its last stage: tunes decoding on dev, exports the model, and scores test once."""

import json
from typing import Any

from jax.typing import DTypeLike

from consign_jax.batching.cache import PreparedClips
from consign_jax.batching.plan import BatchShape
from consign_jax.config import Config
from consign_jax.decoding.language_model import LanguageModel, build_language_model
from consign_jax.devices.mesh import from_all_hosts, is_lead
from consign_jax.evaluation import scoring
from consign_jax.files.atomic import write_text
from consign_jax.inference.network import Network
from consign_jax.progress import log
from consign_jax.storage.model_folder import StoredModel, load_card, save_decoding, save_model
from consign_jax.storage.workdir import Workdir
from consign_jax.training.data import Corpora


def gloss_language_model(config: Config, corpora: Corpora) -> LanguageModel | None:
    """Builds the n-gram language model over glosses, or returns None if the run uses none.

    It is built before any training, because it may turn out to be too large.
    """
    glossed = [clip for clip in corpora.main.clips if clip.glosses and corpora.glosses.entries]
    if not (config.decoding.lm_order and config.trains_model and any(clip.split == "dev" for clip in glossed)):
        return None
    # The sentences that chaining makes are random, and a model of the clips would allow only one gloss.
    if config.augment.chain > 1 and all(len(clip.glosses) == 1 for clip in glossed if clip.split == "train"):
        return None
    sentences = [corpora.glosses.encode(clip.glosses) for clip in glossed if clip.split == "train"]
    return build_language_model(sentences, corpora.glosses.classes, config.decoding.lm_order, restarts=True)


def finish(
    config: Config, clips: PreparedClips, model: StoredModel, dtype: DTypeLike, shape: BatchShape, workdir: Workdir
) -> dict[str, Any]:
    """Tunes decoding on dev, saves the model, and returns its scores on dev and test.

    The test split is not decoded until the model and its decoding settings are on disk.
    """
    card, variables, language_model = model
    sweep, text_sweep = scoring.sweep(
        Network(model, dtype, shape, config.data.workers), clips.split("dev"), config.decoding
    )
    plain = {decoding: scores for decoding, scores in sweep.items() if not decoding.lm_weight}
    chosen = {
        "decoding": scoring.best_decoding(sweep, config.decoding.lm_margin) if sweep else card.decoding,
        "decoding_without_lm": scoring.best_decoding(plain, config.decoding.lm_margin) if language_model else None,
        "text_decoding": max(text_sweep, key=text_sweep.__getitem__, default=card.text_decoding),
    }
    if is_lead() and workdir.model.exists():
        save_decoding(workdir.model, load_card(workdir.model).model_copy(update=chosen), language_model)
    elif is_lead():
        save_model(workdir.model, model._replace(card=card.model_copy(update=chosen)))
    from_all_hosts()
    card = load_card(workdir.model)

    results: dict[str, Any] = {}
    if card.decoding:
        log.info(f"decoding, as chosen on dev: {card.decoding}")
        results["decoding"] = card.decoding.model_dump()
        results["sweep"] = [{**decoding.model_dump(), "wer": scores["wer"]} for decoding, scores in sweep.items()]
    if text_sweep:
        log.info(f"the search for text, as chosen on dev: {card.text_decoding}")
        results["text_decoding"] = card.text_decoding.model_dump()
        results["text_sweep"] = [{**d.model_dump(), "bleu4": s[0], "chrf": s[1]} for d, s in text_sweep.items()]
    network = Network(StoredModel(card, variables, language_model), dtype, shape, config.data.workers)
    scorers = {
        name: scoring.Scorer(network, split, card.protocol) for name in ("dev", "test") if (split := clips.split(name))
    }
    for name, scorer in scorers.items() if is_lead() else ():
        lines = [json.dumps(row, ensure_ascii=False) + "\n" for row in scorer.rows]
        write_text(workdir.hypotheses / f"{name}.jsonl", "".join(lines))
    return {name: scorer.report() for name, scorer in scorers.items()} | results
