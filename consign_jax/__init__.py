"""Continuous sign language recognition and translation in JAX. Names load on first use, so importing is instant."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from consign_jax.config import ModelConfig as ModelConfig
    from consign_jax.config_file import default_config as default_config
    from consign_jax.config_file import load_config as load_config
    from consign_jax.corpora.corpus import Clip as Clip
    from consign_jax.corpora.corpus import Corpus as Corpus
    from consign_jax.corpora.source import open_corpus as open_corpus
    from consign_jax.decoders.transformer import TransformerDecoder as TransformerDecoder
    from consign_jax.decoding.beam import beam_search as beam_search
    from consign_jax.decoding.language_model import build_language_model as build_language_model
    from consign_jax.decoding.text_beam import text_beam_search as text_beam_search
    from consign_jax.errors import UserError as UserError
    from consign_jax.evaluation.score_files import score as score
    from consign_jax.inference.alternatives import Alternative as Alternative
    from consign_jax.inference.recognizer import Recognizer as Recognizer
    from consign_jax.inference.recognizer import load as load
    from consign_jax.inference.transcript import TimedGloss as TimedGloss
    from consign_jax.inference.transcript import Transcript as Transcript
    from consign_jax.models.conformer import Conformer as Conformer
    from consign_jax.models.consignformer import ConSignformer as ConSignformer
    from consign_jax.models.frame_encoder import FrameEncoder as FrameEncoder
    from consign_jax.models.front_ends import FrontEnd as FrontEnd
    from consign_jax.models.inputs import InputKind as InputKind
    from consign_jax.models.inputs import Inputs as Inputs
    from consign_jax.models.inputs import Scene as Scene
    from consign_jax.models.layers import ClipConv as ClipConv
    from consign_jax.models.pyramid import AttentionalPyramid as AttentionalPyramid
    from consign_jax.models.resnet import ResNet18 as ResNet18
    from consign_jax.models.s3d import S3D as S3D
    from consign_jax.models.text_decoder import TextDecoder as TextDecoder
    from consign_jax.ops.ctc import ctc_loss as ctc_loss
    from consign_jax.ops.ctc import packed_ctc_loss as packed_ctc_loss
    from consign_jax.ops.heatmaps import Heatmaps as Heatmaps
    from consign_jax.ops.heatmaps import gaussian_heatmaps as gaussian_heatmaps
    from consign_jax.parts import register_decoder as register_decoder
    from consign_jax.parts import register_input as register_input
    from consign_jax.parts import register_stream as register_stream
    from consign_jax.storage.curves import read_curves as read_curves
    from consign_jax.storage.pretrained import import_resnet18 as import_resnet18
    from consign_jax.storage.pretrained import import_s3d as import_s3d
    from consign_jax.training.dataset import Dataset as Dataset
    from consign_jax.training.dataset import PackedBatch as PackedBatch
    from consign_jax.training.recipe import train as train
    from consign_jax.training.stages import Stage as Stage
    from consign_jax.training.tasks.task import Task as Task

_HOMES = {
    "Alternative": "inference.alternatives",
    "AttentionalPyramid": "models.pyramid",
    "Clip": "corpora.corpus",
    "ClipConv": "models.layers",
    "ConSignformer": "models.consignformer",
    "Conformer": "models.conformer",
    "Corpus": "corpora.corpus",
    "Dataset": "training.dataset",
    "FrameEncoder": "models.frame_encoder",
    "FrontEnd": "models.front_ends",
    "Heatmaps": "ops.heatmaps",
    "InputKind": "models.inputs",
    "Inputs": "models.inputs",
    "ModelConfig": "config",
    "PackedBatch": "training.dataset",
    "Recognizer": "inference.recognizer",
    "ResNet18": "models.resnet",
    "S3D": "models.s3d",
    "Scene": "models.inputs",
    "Stage": "training.stages",
    "Task": "training.tasks.task",
    "TextDecoder": "models.text_decoder",
    "TimedGloss": "inference.transcript",
    "Transcript": "inference.transcript",
    "TransformerDecoder": "decoders.transformer",
    "UserError": "errors",
    "beam_search": "decoding.beam",
    "build_language_model": "decoding.language_model",
    "ctc_loss": "ops.ctc",
    "default_config": "config_file",
    "gaussian_heatmaps": "ops.heatmaps",
    "import_resnet18": "storage.pretrained",
    "import_s3d": "storage.pretrained",
    "load": "inference.recognizer",
    "load_config": "config_file",
    "open_corpus": "corpora.source",
    "packed_ctc_loss": "ops.ctc",
    "read_curves": "storage.curves",
    "register_decoder": "parts",
    "register_input": "parts",
    "register_stream": "parts",
    "score": "evaluation.score_files",
    "text_beam_search": "decoding.text_beam",
    "train": "training.recipe",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
