"""The synapse: a linear map or a convolution over channels-last activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from torch import Tensor
from torch.nn import functional

from spikewise.ops.layout import to_channels_first, to_channels_last

FedBy = Literal["spikes", "counts", "values"]
"""What a synapse receives: zeros and ones, sums of spikes, or any real numbers."""


@dataclass(frozen=True)
class Synapse:
    """A convolution's geometry. With no kernel it is a linear map of each position's channels."""

    kernel: tuple[int, ...] = ()
    stride: int = 1
    groups: int = 1

    @property
    def padding(self) -> tuple[int, ...]:
        return tuple(size // 2 for size in self.kernel)

    def output_space(self, space: Sequence[int]) -> tuple[int, ...]:
        if not self.kernel:
            return tuple(space)
        sizes = zip(space, self.kernel, strict=True)
        return tuple((length - size % 2) // self.stride + 1 for length, size in sizes)


def transmit(inputs: Tensor, weight: Tensor, bias: Tensor | None, synapse: Synapse) -> Tensor:
    """[T, B, *space, in] -> [T, B, *space, out]."""
    if not synapse.kernel:
        return functional.linear(inputs, weight, bias)
    convolve = getattr(functional, f"conv{len(synapse.kernel)}d")
    maps = convolve(
        to_channels_first(inputs), weight, bias, synapse.stride, synapse.padding, 1, synapse.groups
    )
    return to_channels_last(maps, len(inputs))
