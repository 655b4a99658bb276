"""Defines every setting, with its default and its allowed values. docs/configuration.md describes them."""

import os
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainSerializer,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from consign_jax.errors import UserError
from consign_jax.parts import DECODERS, INPUTS, STREAMS, Registry
from consign_jax.types import STRIDE, Precision, ProtocolName

Translator = Literal["spatio_temporal", "transformer", "rnn", "consignformer"]
FlowMethod = Literal["dis_medium", "dis_fast", "farneback"]
# Two rows of 512 frames hold about the paper's batch of eight clips.
DEFAULT_ROWS = 2


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


def _pair(text: str) -> str:
    if "=" not in text:
        raise ValueError("each entry has the form NAME=VALUE")
    return text


def _hashable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple(sorted((key, _hashable(item)) for key, item in value.items()))
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def as_mapping(pairs: tuple[str, ...]) -> dict[str, str]:
    return {name.strip(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)}


Range = Annotated[tuple[PositiveFloat, PositiveFloat], AfterValidator(_ordered)]
Share = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
PathText = Annotated[str, BeforeValidator(lambda path: os.fspath(path) if isinstance(path, os.PathLike) else path)]
Size = tuple[PositiveInt, PositiveInt]  # width, height
S3DDepth = tuple[Annotated[int, Field(ge=1, le=2)], Annotated[int, Field(ge=1, le=5)]]
FrameRate = Annotated[float, Field(gt=0, le=1000)]
Pairs = tuple[Annotated[str, AfterValidator(_pair)], ...]
# Maps each part's name to its options. The mappings are kept as pairs, because settings must be hashable.
Options = Annotated[
    tuple[tuple[str, tuple[tuple[str, Any], ...]], ...],
    BeforeValidator(_hashable),
    PlainSerializer(lambda options: {part: dict(values) for part, values in options}),
]
Width = Annotated[int, Field(gt=0, multiple_of=2)]


class Settings(BaseModel):
    """The base class of every group of settings.

    A group is frozen and hashable, so that it can be a static argument of `jax.jit`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class SyntheticConfig(Settings):
    clips: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0)  # train, dev, test
    frame_size: Size = (96, 96)


class FoldConfig(Settings):
    """Chooses one fold of a cross-validation, which replaces the corpus's own splits."""

    by: Literal["signer", "sentence", "clip"] | None = None
    count: Annotated[int, Field(ge=2, le=1000)] | None = None
    number: PositiveInt = 1
    splits: Annotated[tuple[Literal["train", "dev", "test"], ...], Field(min_length=1)] = ("train", "dev", "test")


class DataConfig(Settings):
    root: PathText | None = None
    pretrain_root: PathText | None = None
    corpus: Literal["phoenix14t", "phoenix14", "phoenix14_si5", "csl_daily"] | None = None
    keypoints: PathText | None = None
    landmarker: PathText | None = None
    gloss_tier: str | None = None
    text_tier: str | None = None
    media: Pairs = ()  # Each entry is PARTICIPANT=FILE, for ELAN documents that link several videos.
    columns: Pairs = ()  # Each entry is OURS=THEIRS: our name for a column, then the corpus's name for it.
    gloss_separator: Annotated[str, Field(min_length=1)] | None = None
    convert_keypoints: bool = True
    allow_leaks: bool = False
    how_to_get: str = ""
    synthetic: SyntheticConfig = SyntheticConfig()
    fps: FrameRate | None = None
    file_fps: FrameRate | None = None
    frame_size: Size | None = None
    dev_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    fold: FoldConfig = FoldConfig()
    cache: PathText | None = None
    workers: PositiveInt | None = None


class EncoderConfig(Settings):
    """The settings of a translator's encoder. ConSignformer takes only `temporal_positions` from here."""

    input: Literal["rgb", "flow"] = "rgb"
    flow_method: FlowMethod = "dis_medium"
    resnet_width: PositiveFloat = 1.0
    resnet_layers: Annotated[int, Field(ge=1, le=4)] = 4
    frozen_layers: Annotated[int, Field(ge=0, le=4)] = 0
    positions_2d: bool = True
    attention_2d: bool = True
    heads_2d: PositiveInt = 1
    concatenate: bool = False
    feed_forward_2d: bool = True
    depthwise: bool = False
    temporal_positions: bool = True


class DecoderConfig(Settings):
    kind: str | None = None  # The default is "gru" for the translator "rnn", and "transformer" for the others.
    layers: PositiveInt = 1
    heads: PositiveInt = 4


class ModelConfig(Settings):
    """The `model.*` settings of docs/configuration.md, in the form that the Flax modules take.

    The defaults are those of the paper.
    """

    streams: Annotated[tuple[str, ...], Field(min_length=1)] = ("rgb", "heatmap")
    cmra: bool = True
    apn: bool = True
    lateral: bool = False
    front_end_ctc: bool = False
    cosine_classifier: bool = False
    longest_gap: Annotated[float, Field(ge=0, le=2)] = 0.0  # in seconds
    image_size: Annotated[int, Field(ge=16)] = 224
    heatmap_size: Annotated[int, Field(ge=16)] = 112
    heatmap_sigma: PositiveFloat = 0.034  # This is a fraction of the frame's side.
    s3d_width: PositiveFloat = 1.0
    s3d_depth: S3DDepth = (2, 5)
    width: Width = 512
    layers: PositiveInt = 3
    heads: PositiveInt = 8
    expansion: PositiveInt = 4
    kernel_size: PositiveInt = 31
    dropout: Share = 0.1
    norm_momentum: Share = 0.9
    frozen_stem: bool = False
    remat: bool | None = None  # If this is unset, training decides by how much memory the device has.
    translator: Translator | None = None
    encoder: EncoderConfig = EncoderConfig()
    decoder: DecoderConfig = DecoderConfig()
    glosses: bool = True
    options: Options = ()

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.streams)) < len(self.streams):
            raise ValueError("streams must differ")
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        if self.translator and self.width % self.decoder.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of decoder.heads ({self.decoder.heads})")
        if 8 % self.encoder.heads_2d:
            raise ValueError("encoder.heads_2d must be 1, 2, 4 or 8")
        if not self.glosses and not self.translator:
            raise ValueError("a model without glosses needs a translator")
        if self.encoder.input == "flow" and not self.reads_single_frames:
            raise ValueError("ConSignformer reads no flow: that is for the translators that read single frames")
        if self.kernel_size % 2 == 0:
            raise ValueError("kernel_size must be odd")
        return self

    @property
    def reads_single_frames(self) -> bool:
        """Whether the encoder is ResNet-18 on each frame. Otherwise it is ConSignformer, with its `streams`."""
        return self.translator not in (None, "consignformer")

    @property
    def used_streams(self) -> tuple[str, ...]:
        """The streams that the encoder has. One that reads single frames has none, whatever `streams` says."""
        return () if self.reads_single_frames else self.streams

    @property
    def decoder_kind(self) -> str:
        return self.decoder.kind or ("gru" if self.translator == "rnn" else "transformer")

    @property
    def decoder_adds_positions(self) -> bool:
        """Whether the text decoder marks the order of the encoder's steps. The two baselines' encoders do it first."""
        return self.encoder.temporal_positions and self.translator not in ("transformer", "rnn")

    def options_of(self, part: str) -> dict[str, Any]:
        return dict(dict(self.options).get(part, ()))

    @property
    def parts(self) -> dict[str, Registry]:
        """Maps the name of each of the model's parts to the registry that has it."""
        streams = dict.fromkeys(self.used_streams, STREAMS)
        return streams | ({self.decoder_kind: DECODERS} if self.translator else {})

    def with_checked_parts(self) -> Self:
        """Returns these settings with the options of the parts checked. An unknown part or option is an error."""
        parts = self.parts
        if unused := [name for name, _ in self.options if name not in parts]:
            raise UserError(f"model.options.{unused[0]} would be ignored: this model's parts are {', '.join(parts)}.")
        if self.lateral and not self.lateral_streams:
            raise UserError("model.lateral would be ignored: it connects the backbones of the streams rgb and heatmap.")
        # A built-in part that is given no options needs no check, which spares importing JAX for it.
        return self.with_options_of(
            [name for name, x in parts.items() if name not in x.built_in or self.options_of(name)]
        )

    def with_options_of(self, parts: Iterable[str]) -> Self:
        """Returns these settings with every option of those parts filled in, and with no other options."""
        settings = type(self).model_fields
        options = {name: self.parts[name].checked_options(name, self.options_of(name), settings) for name in parts}
        return self.model_copy(update={"options": _hashable({name: x for name, x in options.items() if x})})

    @property
    def stride(self) -> int:
        return 1 if self.reads_single_frames else STRIDE

    @property
    def reads(self) -> tuple[str, ...]:
        """The kinds of input that the encoder reads."""
        if self.reads_single_frames:
            return (self.encoder.input,)
        return tuple(dict.fromkeys(STREAMS[stream].reads for stream in self.streams))

    @property
    def inputs(self) -> frozenset[str]:
        """The arrays of a `Batch` that those inputs are made from."""
        return frozenset(INPUTS[kind].source for kind in self.reads)

    @property
    def branches(self) -> tuple[str, ...]:
        """The names of the encoder's outputs that can have a gloss head. A text decoder reads the last one."""
        if self.reads_single_frames:
            return ("frames",)
        return (*self.streams, "fusion") if len(self.streams) > 1 else self.streams

    @property
    def classified(self) -> tuple[str, ...]:
        """The branches that have a gloss classifier."""
        return self.branches if self.glosses else ()

    @property
    def front_heads(self) -> tuple[str, ...]:
        return tuple(f"{head}_front" for head in self.classified if self.front_end_ctc and head in self.streams)

    @property
    def ensemble_heads(self) -> tuple[str, ...]:
        """The gloss heads that inference may use. Training validates on the last.

        A single stream is joined by its front end's head, which leans less on the sentences that training had.
        """
        return (*self.front_heads * (len(self.branches) == 1), *self.classified)

    @property
    def lateral_streams(self) -> tuple[str, ...]:
        """The streams whose backbones are connected to one another, which are none or at least two."""
        streams = tuple(stream for stream in self.used_streams if self.lateral and hasattr(STREAMS[stream], "backbone"))
        return streams if len(streams) > 1 else ()

    @property
    def pyramid_streams(self) -> tuple[str, ...]:
        trained = [stream for stream in self.streams if self.apn and stream in self.classified]
        return tuple(stream for stream in trained if STREAMS[stream].gives_maps)

    @property
    def all_heads(self) -> tuple[str, ...]:
        return (*self.classified, *(f"{stream}_apn" for stream in self.pyramid_streams), *self.front_heads)


class StudentConfig(Settings):
    """The settings of the student: a light, RGB-only model that is distilled from the model of the earlier stages."""

    enabled: bool = False
    image_size: Annotated[int, Field(ge=16)] = 112
    s3d_width: PositiveFloat = 1.0
    s3d_depth: S3DDepth = (2, 5)
    width: Width = 256
    layers: PositiveInt = 2
    heads: PositiveInt = 4

    def architecture(self, teacher: ModelConfig) -> ModelConfig:
        alone = {"streams": ("rgb",), "apn": False, "lateral": False, "front_end_ctc": False, "options": ()}
        return ModelConfig.model_validate(teacher.model_dump() | self.model_dump(exclude={"enabled"}) | alone)


class TextConfig(Settings):
    tokens: Literal["words", "characters", "subwords"] = "words"
    subwords: PositiveInt = 2000
    max_tokens: Annotated[int, Field(gt=0, le=1024)] = 256


class WeightsConfig(Settings):
    s3d: PathText | None = None
    resnet: PathText | None = "imagenet"
    start_from: PathText | None = None
    keep_vocabulary: bool = True


class AugmentConfig(Settings):
    stretch: Range = (0.5, 1.5)
    crop_area: Range = (0.7, 1.0)
    crop_aspect: Range = (0.75, 1.3)
    shift: NonNegativeFloat = 0.0
    rotation: NonNegativeFloat = 0.0
    colour_probability: Probability = 0.3
    colour_strength: Share = 0.4
    keypoint_noise: NonNegativeFloat = 0.0
    keypoint_dropout: Share = 0.0
    uneven_stretch: bool = False
    mirror: Probability = 0.0
    hand_distortion: Share = 0.0
    hand_swap: Share = 0.0
    part_dropout: Share = 0.0
    chain: Annotated[int, Field(ge=1, le=64)] = 1
    join: Annotated[int, Field(ge=1, le=64)] = 1


class LossConfig(Settings):
    """The weights of the losses that a recogniser can have besides CTC."""

    consistency: NonNegativeFloat = 0.0
    self_distillation: NonNegativeFloat = 0.0


class StageConfig(Settings):
    epochs: NonNegativeInt = 40
    learning_rate: PositiveFloat = 1e-3
    validate_every: PositiveInt = 1


class PretrainConfig(StageConfig):
    # At a rate of 1e-3, the paper-size Conformer got no better than returning its input.
    learning_rate: PositiveFloat = 3e-4
    noise: PositiveFloat = 0.2
    target: Literal["pose", "noise"] = "noise"


class TranslationConfig(StageConfig):
    epochs: NonNegativeInt = 10
    learning_rate: PositiveFloat = 1e-4
    backbone_rate: NonNegativeFloat = 1.0
    label_smoothing: Share = 0.1
    gloss_weight: PositiveFloat = 1.0


class DistilConfig(StageConfig):
    teacher_weight: NonNegativeFloat = 1.0
    temperature: PositiveFloat = 2.0
    inherit: bool = True


class StagesConfig(Settings):
    pretrain: PretrainConfig = PretrainConfig()
    rgb: StageConfig = StageConfig()
    heatmap: StageConfig = StageConfig()
    keypoints: StageConfig = StageConfig()
    skeleton: StageConfig = StageConfig()
    features: StageConfig = StageConfig()
    stream: StageConfig = StageConfig()  # These settings apply to any stream that has no field of its own here.
    joint: StageConfig = StageConfig()
    translation: TranslationConfig = TranslationConfig()
    distil: DistilConfig = DistilConfig()

    def key(self, stage: str) -> str:
        """Returns the name under which a stage has its settings."""
        return stage if stage in type(self).model_fields else "stream"

    def of(self, stage: str) -> StageConfig:
        return getattr(self, self.key(stage))


class BatchConfig(Settings):
    rows: PositiveInt | None = None  # If this is unset, a run takes its workdir's value, or else DEFAULT_ROWS.
    row_frames: Annotated[int, Field(ge=8 * STRIDE, multiple_of=STRIDE)] = 512
    max_clips: PositiveInt = 8


class OptimizerConfig(Settings):
    betas: tuple[Share, Share] = (0.9, 0.998)
    weight_decay: NonNegativeFloat = 1e-3
    decoupled_decay: bool = False
    warmup: Share = 0.0
    clip_norm: PositiveFloat | None = None


class DecodingConfig(Settings):
    beam_widths: Annotated[tuple[Annotated[int, Field(ge=0, le=256)], ...], Field(min_length=1)] = tuple(range(11))
    length_penalties: Annotated[tuple[NonNegativeFloat, ...], Field(min_length=1)] = (0.0, 0.5, 1.0, 1.5, 2.0)
    text_beam_widths: Annotated[tuple[Annotated[int, Field(ge=1, le=64)], ...], Field(min_length=1)] = (1, 2, 4, 8)
    lm_order: Annotated[int, Field(ge=0, le=8)] = 0
    lm_weights: tuple[NonNegativeFloat, ...] = (0.1, 0.3, 0.6)
    lm_margin: NonNegativeInt | None = None


class LoggingConfig(Settings):
    every_steps: PositiveInt = 20
    checkpoint_seconds: NonNegativeFloat = 300
    report: Literal["full", "no_frames", "off"] = "full"


class Config(Settings):
    name: str = "experiment"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    precision: Literal["auto"] | Precision = "auto"
    protocol: ProtocolName = "plain"
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    student: StudentConfig = StudentConfig()
    text: TextConfig = TextConfig()
    weights: WeightsConfig = WeightsConfig()
    augment: AugmentConfig = AugmentConfig()
    loss: LossConfig = LossConfig()
    batch: BatchConfig = BatchConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    stages: StagesConfig = StagesConfig()
    decoding: DecodingConfig = DecodingConfig()
    logging: LoggingConfig = LoggingConfig()

    @model_validator(mode="after")
    def _trains_something(self) -> Self:
        trains_a_stream = any(self.stages.of(stream).epochs for stream in self.model.streams)
        only_pretrains = (
            self.stages.pretrain.epochs and not trains_a_stream and self.final_stage == self.recognition_stage
        )
        if not self.trains_model and not only_pretrains:
            key = self.stages.key(self.final_stage)
            raise ValueError(f"stages.{key}.epochs must be at least 1: that stage trains the final model")
        if not self.trains_model and self.weights.start_from:
            raise ValueError("weights.start_from starts a model, and this config only pretrains")
        if self.loss != LossConfig() and not (self.model.used_streams and self.model.glosses):
            raise ValueError(
                "the settings of loss would be ignored: they are for the stages that train streams on glosses"
            )
        if self.loss.self_distillation and len(self.model.streams) == 1 and not self.model.front_end_ctc:
            raise ValueError("loss.self_distillation needs several heads: two streams, or model.front_end_ctc")
        if self.student.enabled and self.model.translator:
            raise ValueError("a student is distilled from a recogniser, and this config trains a translator")
        if self.student.enabled and self.student.width % self.student.heads:
            raise ValueError("student.width must be a multiple of student.heads")
        return self

    @property
    def recognition_stage(self) -> str:
        """The name of the stage that trains the whole of ConSignformer."""
        return "joint" if len(self.model.streams) > 1 else self.model.streams[0]

    @property
    def final_stage(self) -> str:
        return "translation" if self.model.translator else "distil" if self.student.enabled else self.recognition_stage

    @property
    def pretrains(self) -> bool:
        return self.stages.pretrain.epochs > 0 and not self.model.reads_single_frames

    @property
    def trains_model(self) -> bool:
        """Whether the run trains a final model. It is False for a run that only pretrains."""
        return self.stages.of(self.final_stage).epochs > 0


class Preprocessing(Settings):
    """Describes how a recording becomes a model's input. The values are derived from the training corpus."""

    fps: PositiveFloat
    # The size of the corpus's frames. It gives the aspect ratio, and the scale of keypoints that come without video.
    frame_size: Size
    stored_size: Size | None  # This is None when no stream reads frames.
    keypoint_count: PositiveInt | None  # This is None when no stream reads keypoints.
    feature_count: PositiveInt | None = None  # This is None when no stream reads precomputed features.
    flow: FlowMethod | None = None  # If this is set, optical flow is stored in place of the frames.
    file_fps: PositiveFloat | None = None  # Files that state no frame rate have this one. None means `fps`.

    @property
    def aspect(self) -> float:
        return self.frame_size[0] / self.frame_size[1]


class Decoding(Settings):
    """Describes how log-probabilities are decoded into glosses. The values are chosen on the dev split."""

    rule: str  # The rule is "mean", "rescore" or the name of a head.
    beam_width: NonNegativeInt = 0  # A width of 0 means greedy decoding.
    length_penalty: NonNegativeFloat = 0.0
    lm_weight: NonNegativeFloat = 0.0


class TextDecoding(Settings):
    """Describes the beam search that produces a translator's text. The values are chosen on the dev split."""

    beam_width: PositiveInt = 1  # A width of 1 means greedy decoding.
    length_penalty: NonNegativeFloat = 0.0
