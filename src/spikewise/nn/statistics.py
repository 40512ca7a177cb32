"""The running statistics that inference uses in place of a batch's own."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


@torch.no_grad()
def refresh_statistics(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set batch-norm statistics and attention rates to their plain averages over `batches`.

    Running averages lag behind the weights, and a spiking network with stale ones can fall silent.
    """
    trackers: list[Any] = [layer for layer in model.modules() if hasattr(layer, "reset_running_stats")]
    momenta, was_training = [tracker.momentum for tracker in trackers], model.training
    model.eval()  # Dropout stays off.
    for tracker in trackers:
        tracker.reset_running_stats()
        tracker.momentum, tracker.training = None, True
    try:
        for images in batches:
            model(images)
    finally:
        for tracker, momentum in zip(trackers, momenta, strict=True):
            tracker.momentum = momentum
        model.train(was_training)
