"""Starting from a finished model: the settings that it fixes, and the weights that carry over."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from spikewise.data.labels import label_key
from spikewise.errors import SpikewiseError
from spikewise.inference.model_file import SavedModel
from spikewise.inference.tensor_file import Tensors, checksum
from spikewise.models.registry import create_model


def require_unchanged(given: Mapping[str, Any], fixed: Mapping[str, Any], file: object) -> None:
    for key, value in given.items():
        if key in fixed and (tuple(value) if isinstance(value, list) else value) != fixed[key]:
            raise SpikewiseError(
                f"{key} cannot be {value}, because --init keeps the architecture and preprocessing of "
                f"{file}, whose {key} is {fixed[key]}. Leave out one of the two."
            )


def initial_weights(saved: SavedModel, classes: Sequence[str]) -> Tensors:
    """All the weights, or for other classes, those whose shape does not depend on the number of classes."""
    weights = saved.model.state_dict()
    if 0 < saved.token_share < 1:  # Training goes on from the head as it was, and ends by scaling it anew.
        head = saved.model.get_submodule("head").named_parameters("head")
        weights |= {name: weights[name] / saved.token_share for name, _ in head}
    if list(map(label_key, classes)) == list(map(label_key, saved.classes)):
        return weights
    with torch.device("meta"):
        other = create_model(saved.name, **saved.settings | {"num_classes": len(saved.classes) + 1})
    return {
        name: weights[name] for name, like in other.state_dict().items() if like.shape == weights[name].shape
    }


def weights_hash(saved: SavedModel) -> str:
    return checksum({}, saved.model.state_dict())
