"""Statistics over the samples of every process that trains a model."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: Any) -> Tensor:
        ctx.group = group
        total = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        total = grad.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total, group=ctx.group)
        return total, None


@dataclass(frozen=True)
class Sharing:
    """A process group. Each method is one collective call, which all of its processes must make."""

    group: Any = None

    def __deepcopy__(self, memo: Any) -> "Sharing":
        return self  # A process group is a connection, and cannot be copied.

    def sum(self, values: Tensor) -> Tensor:
        return _Sum.apply(values, self.group)

    def mean(self, own_mean: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The differentiable mean and the count over all processes, in float64, from each one's own."""
        weighted = torch.cat([own_mean.flatten().double(), own_mean.new_ones(1, dtype=torch.float64)]) * count
        totals = self.sum(weighted)
        return (totals[:-1] / totals[-1]).view(own_mean.shape), totals[-1].detach()

    def moments(self, mean: Tensor, variance: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The same for a mean and a biased variance."""
        mean = mean.double()
        (mean, square), total = self.mean(torch.stack([mean, variance + mean * mean]), count)
        return mean, (square - mean * mean).clamp(min=0), total

    def even_out(self, sums: Tensor, count: int) -> Tensor:
        """What `sums` over `count` values would be if those had the mean of everyone's."""
        return (self.mean(sums / count, count)[0] * count).to(sums.dtype)


def sharing_of(layer: Any) -> Sharing | None:
    """Whom a layer shares its batch's statistics with just now."""
    return layer.__dict__.get("sharing") if layer.training else None
