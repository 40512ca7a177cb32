"""Noticing early that a run cannot learn."""

import copy

from torch import Tensor, nn

from spikewise.errors import SpikewiseError
from spikewise.nn import refresh_statistics
from spikewise.probes.rates import firing_rates

_SILENT = 1e-5
_SATURATED = 0.99
_PROBED_VALUES = 2**20


class DivergedError(SpikewiseError):
    """The loss or the weights are no longer finite."""


def check_weights(model: nn.Module) -> None:
    """NaN never fires, so a spiking layer can be ruined while the loss stays finite."""
    for name, tensor in model.state_dict().items():
        if not tensor.isfinite().all():
            raise DivergedError(f"{name} is no longer finite")


def describe_stuck_layers(model: nn.Module, images: Tensor) -> list[str]:
    """A sentence for the layers that hardly ever fire on `images`, and one for those that always do."""
    model, batches = copy.deepcopy(model), [images[: max(2, _PROBED_VALUES // images[0].numel())]]
    refresh_statistics(model, batches)  # after a few updates the running ones would silence every layer
    rates = firing_rates(model, batches)
    stuck = {
        "Silent": [name for name, rate in rates.items() if rate < _SILENT],
        "Saturated": [name for name, rate in rates.items() if rate > _SATURATED],
    }
    return [
        f"{kind} after the first epoch: {', '.join(names)}. Such a layer passes on nothing about its input. "
        "It may recover; if the model does not learn, check the input and try another learning_rate."
        for kind, names in stuck.items()
        if names
    ]
