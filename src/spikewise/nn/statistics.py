"""The running statistics that inference uses in place of a batch's own."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn


class Tracker(nn.Module):
    """A layer that keeps a running average as batch norm does, under the same names."""

    num_batches_tracked: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.momentum: float | None = 0.1
        self.register_buffer("num_batches_tracked", torch.tensor(0))

    def reset_running_stats(self) -> None:
        """With no momentum, the next batch then replaces the average."""
        self.num_batches_tracked.zero_()

    @torch.no_grad()
    def track(self, average: Tensor, batch_value: Tensor) -> None:
        self.num_batches_tracked += 1
        average.lerp_(batch_value, self.momentum or 1 / self.num_batches_tracked.item())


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
