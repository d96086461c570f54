"""The type and range of every setting. Defaults and descriptions live in the scripts.

A field's own default here is its "off" value, and is always falsy. Settings that are off stay out of
fingerprints, and a manifest that predates a setting reads as having it off.
"""

import math
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta

from earmark.base.errors import UserError

Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Names = tuple[str, ...]
Rows = dict[str, dict[str, Any]]

SHUGAEV_NETWORKS = ("m0", "m1", "m2", "m3", "m4")
CPJKU_NETWORKS = ("rn1", "rn2", "dn1")
WHISPER_NETWORKS = ("whisper-tiny", "whisper-base", "whisper-small")


@dataclass(frozen=True, kw_only=True)
class Section:
    def unused(self) -> set[str]:
        """The fields that have no effect, given the others."""
        return set()

    def effective(self) -> dict[str, Any]:
        """The settings that shape the result: what a fingerprint is made of."""
        unused = self.unused()
        return {name: value for name, value in asdict(self).items() if value and name not in unused}


@dataclass(frozen=True, kw_only=True)
class Data(Section):
    input_dir: str
    output_dir: str
    recipe: str = ""
    n_folds: Annotated[int, Meta(ge=2)]
    fold_seed: Count = 0
    official_split: bool = False
    drop: Names = ()
    corrections: str = ""
    max_bad_share: Share
    feature_sets: Rows


@dataclass(frozen=True, kw_only=True)
class Features(Section):
    sample_rate: Annotated[int, Meta(ge=1_000, le=768_000)]
    channels: Literal[1, 2]
    trim_db: Amount = 0
    pad_seconds: Annotated[float, Meta(ge=0, le=600)] = 0
    n_fft: Annotated[int, Meta(ge=16, le=65_536)]
    hop_length: Size
    n_mels: Annotated[int, Meta(ge=1, le=2_048)]
    min_frequency: Amount = 0
    perceptual: bool = False

    def frames(self, seconds: float) -> int:
        return 1 + round(seconds * self.sample_rate) // self.hop_length


@dataclass(frozen=True, kw_only=True)
class Selection(Section):
    method: Literal["log_loss", "adaptive", "all"]
    selectors: Names = ()
    n: Amount = 0
    cap: Count = 0
    threshold: Amount = 0

    def unused(self) -> set[str]:
        unused = {"log_loss": {"threshold"}, "adaptive": {"n", "cap"}, "all": {"selectors", "n", "cap", "threshold"}}
        return unused[self.method]

    def __post_init__(self) -> None:
        if self.method != "all" and not self.selectors:
            raise UserError(f"The selection method {self.method} needs a model. Name one in SELECTORS.")


@dataclass(frozen=True, kw_only=True)
class Job(Section):
    run: Annotated[Names, Meta(min_length=1)]
    folds: tuple[Count, ...] = ()
    models: Rows
    selections: Rows


@dataclass(frozen=True, kw_only=True)
class Machine(Section):
    device: str
    precision: Literal["auto", "float32", "bfloat16", "float16"]
    compile: Literal["auto", "on", "off"]
    winograd: bool = False
    workers: int | str = ""
    time_limit: Amount = 0
    force: bool = False


@dataclass(frozen=True, kw_only=True)
class Model(Section):
    features: str
    selection: str = ""
    curated: bool = False
    all_data: bool = False
    init_from: str = ""
    teachers: Names = ()
    distil: Share = 0
    seed: Count = 0

    network: str
    width: Size
    pretrained: bool = False
    depth: Count = 0
    frozen: bool = False
    image_size: tuple[Size, ...] = ()
    block: Literal["plain", "preact", "shake"]
    frequency_aware: bool = False
    receptive_field: Size
    normalise: Literal["global", "image", "bin"]
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0
    dropout_samples: Size

    crop_seconds: Positive
    mixup: Amount = 0
    frequency_masks: Count = 0
    frequency_mask_share: Share = 0
    time_masks: Count = 0
    time_mask_share: Share = 0
    time_roll: Count = 0
    power_mix: Share = 0
    frequency_warp: Share = 0
    time_stretch: Share = 0
    random_filter_db: Amount = 0

    epochs: Size
    fewer_epochs_past: Count = 0
    batch_size: Annotated[int, Meta(ge=2)]
    loss: Literal["bce", "softmax"]
    label_smoothing: Annotated[float, Meta(ge=0, lt=1)] = 0
    optimiser: Literal["adam", "adamw", "muon"]
    learning_rate: Positive
    schedule: Literal["cosine", "linear"]
    weight_decay: Amount = 0
    clip_gradients: Amount = 0
    keep: tuple[Literal["best", "swa", "snapshots"], ...] = ()
    average_from: Share = 0

    noisy_step: Share = 0
    adaptive_weights: bool = False
    class_weights: bool = False
    mmd: Amount = 0

    def __post_init__(self) -> None:
        if len(self.image_size) not in (0, 2):
            raise UserError(f"IMAGE_SIZE is {list(self.image_size)}. Give a height and a width, such as 256,512.")
        if self.pretrained and self.network in SHUGAEV_NETWORKS + CPJKU_NETWORKS:
            raise UserError(f"{self.network} has no pretrained weights. Name a timm NETWORK, or turn PRETRAINED off.")
        if self.frozen and self.network not in WHISPER_NETWORKS:
            raise UserError(f"Only a Whisper encoder can be FROZEN, and this is {self.network}. Turn it off.")
        if self.distil and not self.teachers:
            raise UserError("DISTIL needs rows to learn from. Name them in TEACHERS, or set it to 0.")
        if self.all_data and "best" in self.keep:
            raise UserError("ALL_DATA leaves no clips to choose the best checkpoint on. Take best out of KEEP.")
        if not self.curated and not self.selection:
            raise UserError("With CURATED off and no SELECTION there is nothing to train on. Set one of them.")

    def epochs_for(self, clips: int) -> int:
        if not 0 < self.fewer_epochs_past < clips:
            return self.epochs
        return max(1, round(self.epochs * math.sqrt(self.fewer_epochs_past / clips)))

    def effective(self) -> dict[str, Any]:
        return super().effective() | ({"keep": sorted(set(self.keep))} if self.keep else {})

    def unused(self) -> set[str]:
        # Rows count by what they hold, not by what they are called.
        unused = {"features", "selection", "init_from", "teachers"}
        for used, names in [
            (self.network in SHUGAEV_NETWORKS + CPJKU_NETWORKS, {"width"}),
            (self.network in CPJKU_NETWORKS, {"frequency_aware", "receptive_field"}),
            (self.network in ("rn1", "rn2"), {"block"}),
            (self.network in WHISPER_NETWORKS, {"depth"}),
            (self.dropout, {"dropout_samples"}),
            (self.frequency_masks, {"frequency_mask_share"}),
            (self.time_masks, {"time_mask_share"}),
            ({"swa", "snapshots"} & set(self.keep), {"average_from"}),
            (self.selection, {"noisy_step", "adaptive_weights"}),
        ]:
            if not used:
                unused |= names
        return unused


@dataclass(frozen=True, kw_only=True)
class FineTune(Section):
    rounds: Count = 0
    round_length: Positive
    finetune_learning_rate: Positive
    patience: Count = 0
    plateau_factor: Annotated[float, Meta(gt=0, lt=1)]
    min_learning_rate: Positive


@dataclass(frozen=True, kw_only=True)
class Reading(Section):
    """How a network's windows become a clip's scores."""

    chunks: Annotated[int, Meta(ge=1, le=1_000)]
    exact_windows: bool = False
    best_window: bool = False
    warps: tuple[Annotated[float, Meta(ge=0.5, le=2)], ...] = ()


@dataclass(frozen=True, kw_only=True)
class Predict(Reading):
    weights: Literal["auto", "last", "best", "swa", "snapshots"]


@dataclass(frozen=True, kw_only=True)
class Ensemble(Section):
    members: Names = ()
    max_members: Size
    quality_margin: Share = 0
    rescale: Literal["auto", "rank", "minmax", "none", "geometric", "weighted"]
    extra_predictions: Names = ()
    sweep: str = ""
    report: bool = False


SECTIONS: tuple[type[Section], ...] = (Data, Features, Selection, Job, Machine, Model, FineTune, Predict, Ensemble)
# The sections whose settings a row of each table may override.
TABLES: dict[str, tuple[type[Section], ...]] = {
    "feature_sets": (Features,),
    "selections": (Selection,),
    "models": (Model, FineTune, Predict),
}
