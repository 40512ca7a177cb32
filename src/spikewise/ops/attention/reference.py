"""α-XNOR attention in its exact form that is linear in tokens."""

import torch
from torch import Tensor


def xnor_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    alpha: float = 0.3,
    gain: float | Tensor = 1.0,
    shift: float | Tensor = 0.0,
) -> Tensor:
    """(gain·Score + shift)·V for spikes [..., tokens, dim], before the neuron.

    A channel scores 1 where q and k both spike, α where neither does, and else 0. `alpha=0` is the dot
    product and `alpha=1` plain XNOR. The sums are whole numbers, so their order cannot change them.
    """
    with torch.autocast(q.device.type, enabled=False):
        q, k, v = (part.to(torch.promote_types(part.dtype, torch.float32)) for part in (q, k, v))
        pairs = k.mT @ v
        values = v.sum(-2, keepdim=True)
        scored = q @ pairs
        if alpha:
            scored = scored + alpha * ((1 - q) @ (values - pairs))
        return gain * scored + shift * values
