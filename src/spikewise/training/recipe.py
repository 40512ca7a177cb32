"""How a model is trained, and the defaults for a given size of data."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegative = Annotated[float, Field(ge=0)]
Loss = Literal["evidential", "cross-entropy", "both"]


class Recipe(BaseModel):
    """The settings of one training run. docs/training.md explains each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    epochs: int = Field(30, ge=1, le=100_000)
    batch_size: int = Field(8, ge=2, le=65_536)
    learning_rate: float = Field(4e-3, gt=0)
    final_learning_rate: NonNegative = 0
    warmup_epochs: NonNegative = 2
    weight_decay: NonNegative = 0.05
    average_epochs: NonNegative = 0
    token_share: Fraction = 1
    precision: Literal["auto", "float32", "bf16"] = "auto"
    compile: bool = False

    loss: Loss = "evidential"
    loss_steps: Literal["every", "final"] = "every"
    distillation: NonNegative = 0
    fisher_weight: NonNegative = 0.01
    kl_warmup_epochs: NonNegative = 10
    label_smoothing: Fraction = 0
    balance_classes: bool = True

    max_shift: int = Field(0, ge=0, le=64)
    contrast_jitter: float = Field(0, ge=0, le=0.3)
    flip: bool = False
    min_crop_area: float = Field(1, gt=0, le=1)
    rand_augment_ops: int = Field(0, ge=0, le=10)
    rand_augment_magnitude: float = Field(9, ge=0, le=10)
    erasing: Fraction = 0
    mixup: NonNegative = 0
    mixup_end_epoch: int = Field(100_000, ge=0)

    validations: int = Field(10, ge=1)
    keep_epoch: Literal["auto", "last", "best"] = "auto"
    exit_threshold: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    exit_cost: Fraction = 0.005


# Models that reproduce a publication keep its loss, which is taken on the mean over all steps.
_PUBLISHED_LOSS: dict[str, Loss] = {"vt-snn": "evidential"}
OWN_MODEL = "vt-snn-xnor"
_MAX_EVIDENTIAL_CLASSES = 5
# Voxels or pixels that a default run passes through: a few minutes on two cores.
_WORK = 3.6e8
_EPOCHS_TO_OVERFIT = 20
_SAMPLES_TO_TRUST_TOKENS = 1000


def default_recipe(
    model_name: str, shape: Sequence[int], count: int, num_classes: int, epochs: int | None = None
) -> Recipe:
    """The recipe for `count` samples of `shape` (channels first), by rules that read no sample or label.

    `epochs` are those that the user asked for: a short run must not get a long one's regularisation.
    """
    space = shape[1:]
    affordable = round(_WORK / (count * math.prod(space)))
    settings: dict[str, Any] = {"contrast_jitter": 0.1}
    if len(space) == 3:  # Volumes are not moved: that would undo their registration.
        settings |= {"epochs": epochs or _clamp(affordable, 20, 40), "batch_size": _clamp(count // 64, 8, 16)}
    else:
        settings |= {
            "epochs": epochs or _clamp(affordable, 6, 150),
            "batch_size": _clamp(count // 64, 32, 128),
        }
        if settings["epochs"] >= _EPOCHS_TO_OVERFIT:
            settings |= {"min_crop_area": 0.6, "average_epochs": settings["epochs"] // 8}

    if model_name != OWN_MODEL:
        return Recipe(loss=_PUBLISHED_LOSS.get(model_name, "cross-entropy"), loss_steps="final", **settings)
    if len(space) == 3:
        # The cells' read-out does the work for a small cohort, which more epochs would only memorise.
        epochs = epochs or _clamp(round(2 * _WORK / (max(count, 500) * math.prod(space))), 6, 24)
        share = round(min(1, count / _SAMPLES_TO_TRUST_TOKENS), 2)
        settings |= {"epochs": epochs, "contrast_jitter": 0, "token_share": share}
    loss: Loss = "both" if num_classes <= _MAX_EVIDENTIAL_CLASSES else "cross-entropy"
    return Recipe(loss=loss, distillation=0.2, **settings)


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(value, high))
