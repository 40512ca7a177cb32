"""The model file: all that `predict` needs. docs/model-file.md describes the format."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn

from spikewise import __version__
from spikewise.data.limits import MAX_PIXELS
from spikewise.data.preprocessing import Preprocessing
from spikewise.errors import SpikewiseError
from spikewise.inference.calibration import Calibration
from spikewise.inference.certificate import Certificate
from spikewise.inference.familiarity import Familiarity
from spikewise.inference.tensor_file import FileFormat, Tensors, join_groups, take_group
from spikewise.models.registry import create_model

FORMAT = FileFormat("model", version=1, remedy="Use a fresh copy of the file that `study` or `train` wrote.")


@dataclass(frozen=True)
class SavedModel:
    """A trained model and its use.

    `digests` are the content hashes of the samples that it has seen, and `reference` is the training mean.
    `token_share` is the factor that the weights of the model's `head` took on after training.
    """

    name: str
    model: nn.Module
    classes: tuple[str, ...]
    positive: int | None
    preprocessing: Preprocessing
    threshold: float
    digests: frozenset[str]
    calibration: Calibration = field(default_factory=Calibration)
    familiarity: Familiarity | None = None
    certificate: Certificate | None = None
    reference: Tensor | None = None
    token_share: float = 1

    @property
    def settings(self) -> dict[str, Any]:
        model: Any = self.model
        return asdict(model.settings)


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    written_by: str
    name: str
    settings: dict[str, Any]
    classes: tuple[str, ...] = Field(min_length=2)
    positive: int | None = Field(ge=0, le=1)
    preprocessing: Preprocessing
    threshold: float = Field(gt=0, le=1)
    calibration: Calibration
    certificate: Certificate | None
    token_share: float = Field(1, ge=0, le=1)


def save_model(path: Path, saved: SavedModel) -> None:
    if custom := [key for key, value in saved.settings.items() if callable(value)]:
        raise SpikewiseError(
            f"A model file holds no code, so not your own {custom[0]}. Save the state_dict instead."
        )
    header = _Header(
        written_by=f"spikewise {__version__}",
        name=saved.name,
        settings=saved.settings,
        classes=saved.classes,
        positive=saved.positive,
        preprocessing=saved.preprocessing,
        threshold=saved.threshold,
        calibration=saved.calibration,
        certificate=saved.certificate,
        token_share=saved.token_share,
    )
    # A tensor, as a million hashes nearly fill a safetensors header. Sorted, so that no row order shows.
    digests = torch.from_numpy(np.frombuffer(" ".join(sorted(saved.digests)).encode(), np.uint8).copy())
    parts = {"weights": saved.model, "familiarity": saved.familiarity}
    groups = {name: part.state_dict() for name, part in parts.items() if part is not None}
    reference = {} if saved.reference is None else {"reference": saved.reference}
    FORMAT.write(path, header, join_groups(groups) | reference | {"digests": digests})


def load_model(path: Path) -> SavedModel:
    header, tensors = FORMAT.read(path, _Header)
    try:
        model = _build(header, take_group(tensors, "weights"))
        familiarity = _build_familiarity(header, take_group(tensors, "familiarity"))
        _check_reference(header, tensors.get("reference"))
        digests = frozenset(tensors["digests"].numpy().tobytes().decode().split())
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise FORMAT.refusal(
            path, f"describes no usable model: {str(error).splitlines()[0].rstrip('.')}"
        ) from None
    return SavedModel(
        header.name,
        model,
        header.classes,
        header.positive,
        header.preprocessing,
        header.threshold,
        digests,
        header.calibration,
        familiarity,
        header.certificate,
        tensors.get("reference"),
        header.token_share,
    )


def _build(header: _Header, weights: Tensors) -> nn.Module:
    # On the meta device first, so that settings allocate nothing beyond what the file really holds.
    with torch.device("meta"):
        model: Any = create_model(header.name, **header.settings)
    if _layout(model.state_dict()) != _layout(weights):
        raise SpikewiseError("its weights do not match its settings")
    _check_ends(header, model.settings)
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise SpikewiseError("some of its weights are not finite")
    model.load_state_dict(weights, assign=True)
    return model.eval()


def _build_familiarity(header: _Header, tensors: Tensors) -> Familiarity | None:
    if not tensors:
        return None
    with torch.device("meta"):
        familiarity = Familiarity(header.preprocessing.shape)
    if _layout(familiarity.state_dict()) != _layout(tensors):
        raise SpikewiseError("what it holds of its training samples does not match their shape")
    familiarity.load_state_dict(tensors, assign=True)
    return familiarity


def _check_reference(header: _Header, reference: Tensor | None) -> None:
    if reference is not None and not (
        (reference.shape, reference.dtype) == (header.preprocessing.shape, torch.float32)
        and reference.isfinite().all()
    ):
        raise SpikewiseError("its mean training sample is not finite, or has another shape than its input")


def _check_ends(header: _Header, settings: Any) -> None:
    """The preprocessing must give what the model takes, and the classes name what it gives."""
    if not len(header.classes) == len(set(header.classes)) == settings.num_classes:
        raise SpikewiseError("its class names do not match its outputs")
    channels, space = header.preprocessing.shape[0], header.preprocessing.shape[1:]
    if (
        (channels, len(space)) != (settings.in_channels, settings.spatial_dims)
        or settings.input_shape not in (None, space)
        or (header.preprocessing.kind == "scans" and header.preprocessing.scans.shape != space)
        or math.prod(space) > MAX_PIXELS
    ):
        raise SpikewiseError(
            f"it cannot take the shape {header.preprocessing.shape} of its own preprocessing"
        )


def _layout(tensors: Tensors) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}
