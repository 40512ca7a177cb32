"""The running statistics that inference uses in place of a batch's own."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from spikewise.ops.norm.reference import count_batch, shared_norm
from spikewise.ops.norm.sharing import Sharing, sharing_of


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
        average.lerp_(batch_value, count_batch(self))

    def mean_over_devices(self, own_mean: Tensor, samples: int) -> Tensor:
        """A mean over this process's `samples` -> that over everyone's. Gradients pass through it."""
        sharing = sharing_of(self)
        return own_mean if sharing is None else sharing.mean(own_mean, samples)[0].to(own_mean.dtype)


class _SharedNorm(nn.modules.batchnorm._BatchNorm):
    """PyTorch's own `SyncBatchNorm` refuses the CPU."""

    def forward(self, inputs: Tensor) -> Tensor:
        sharing = sharing_of(self)
        if sharing is None:
            return super().forward(inputs)
        values = inputs.movedim(1, -1).to(torch.promote_types(inputs.dtype, torch.float32))
        normalised = shared_norm(values.flatten(0, -2), self, sharing)
        return normalised.view(values.shape).movedim(-1, 1).to(inputs.dtype)


class SharedNorm1d(_SharedNorm, nn.BatchNorm1d):
    pass


class SharedNorm2d(_SharedNorm, nn.BatchNorm2d):
    pass


class SharedNorm3d(_SharedNorm, nn.BatchNorm3d):
    pass


_SHARED = {nn.BatchNorm1d: SharedNorm1d, nn.BatchNorm2d: SharedNorm2d, nn.BatchNorm3d: SharedNorm3d}


def is_plain_norm(norm: Any, channels: int) -> bool:
    """Whether kernels can stand in for this layer: no norm, or batch norm as a leaf makes it."""
    if type(norm) not in (nn.BatchNorm1d, SharedNorm1d):
        return norm is None
    vectors = norm.weight, norm.bias, norm.running_mean, norm.running_var
    tracks = norm.track_running_stats and norm.num_batches_tracked is not None
    return tracks and all(vector is not None and vector.shape == (channels,) for vector in vectors)


def share_statistics(model: nn.Module, group: Any = None) -> None:
    """In training, take batch norm's statistics and every tracked mean over all processes of `group`.

    Shares may differ in size, but every process must run the same number of training passes. With
    gradients averaged, and each loss weighted by its share, a step is that of the joined batch.
    Eval mode communicates nothing, and the model's `state_dict` keeps its form.
    """
    for layer in model.modules():
        layer.__class__ = _SHARED.get(type(layer), type(layer))  # type: ignore[arg-type]
        if isinstance(layer, Tracker | _SharedNorm):
            layer.sharing = Sharing(group)  # type: ignore[assignment]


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
