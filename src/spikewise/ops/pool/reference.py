"""Pools that halve each axis of space, rounding up."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor
from torch.nn import functional

from spikewise.ops.layout import to_channels_first, to_channels_last

Pool = Literal["max", "count"]
"""The maximum of overlapping windows of 3, or the sum of each cell of 2."""


def pooled_space(space: Sequence[int]) -> tuple[int, ...]:
    return tuple((length + 1) // 2 for length in space)


def pool(activations: Tensor, kind: Pool) -> Tensor:
    maps = to_channels_first(activations)
    dims = maps.ndim - 2
    if kind == "max":
        maps = getattr(functional, f"max_pool{dims}d")(maps, 3, 2, 1)
    else:
        even = functional.pad(maps, [edge for length in maps.shape[:1:-1] for edge in (0, length % 2)])
        maps = getattr(functional, f"avg_pool{dims}d")(even, 2) * 2**dims
    return to_channels_last(maps, len(activations))
