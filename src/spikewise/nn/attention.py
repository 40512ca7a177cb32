"""Attention between tokens. The input holds the spikes of Q, K and V side by side: [T, B, *space, 3·C]."""

import torch
from torch import Tensor, nn

from spikewise.nn.backends import Fusable
from spikewise.nn.fire import Fire, State
from spikewise.nn.statistics import Tracker
from spikewise.ops.attention.reference import xnor_attention
from spikewise.ops.cuda.guard import try_attention
from spikewise.ops.neuron.reference import LIF, Neuron
from spikewise.theory import attention_affine

ATTENTION_NEURON = LIF(threshold=0.5)
INITIAL_RATE = 0.1


class XnorAttention(Fusable, Tracker):
    """SN((k·Score + b)·V), with k and b from the firing rates of Q, K and V.

    The rates are tracked as batch norm tracks its statistics. A fixed `gain` replaces them by k = gain
    and b = 0: with `alpha=0` and `gain=0.125` this is the dot-product attention of Spikformer.
    """

    rates: Tensor

    def __init__(
        self,
        width: int,
        heads: int,
        alpha: float = 0.3,
        gain: float | None = None,
        neuron: Neuron = ATTENTION_NEURON,
    ) -> None:
        super().__init__()
        self.heads, self.dim, self.alpha, self.gain = heads, width // heads, alpha, gain
        self.fire = Fire(neuron)
        self.register_buffer("rates", torch.full((3,), INITIAL_RATE))

    def affine(self, tokens: int, rates: Tensor | None = None) -> tuple[float | Tensor, float | Tensor]:
        """k and b, from the stored rates unless others are given."""
        if self.gain is not None:
            return self.gain, 0.0
        f_q, f_k, f_v = self.rates if rates is None else rates
        return attention_affine(f_q, f_k, f_v, alpha=self.alpha, tokens=tokens, dim=self.dim)

    def forward(self, qkv: Tensor, state: State | None = None) -> Tensor:
        return self.fire(self.current(qkv), state)

    def current(self, qkv: Tensor) -> Tensor:
        tokens = qkv.flatten(2, -2).unflatten(-1, (3, self.heads, self.dim))
        rates = self._track_rates(qkv) if self.training and self.gain is None else None
        gain, shift = self.affine(tokens.shape[2], rates)
        fused = None
        if self.runs_fused(qkv):
            from spikewise.ops.attention.autograd import attend_fused

            fused = attend_fused(qkv, self.heads, self.alpha, float(gain), float(shift))
        elif self.runs_triton(qkv):
            fused = try_attention(qkv, self.heads, self.alpha, gain, shift)
        if fused is not None:
            return fused
        q, k, v = tokens.permute(3, 0, 1, 4, 2, 5)
        return xnor_attention(q, k, v, self.alpha, gain, shift).transpose(2, 3).reshape(*qkv.shape[:-1], -1)

    @torch.no_grad()
    def _track_rates(self, qkv: Tensor) -> Tensor:
        rates = qkv.flatten(0, -2).mean(0, dtype=self.rates.dtype).view(3, -1).mean(1)
        rates = self.mean_over_devices(rates, qkv.shape[1])
        self.track(self.rates, rates)
        return rates

    def extra_repr(self) -> str:
        return f"heads={self.heads}, dim={self.dim}, alpha={self.alpha}, gain={self.gain}"


class MaskAttention(nn.Module):
    """Q ⊙ SN(Σ_tokens K ⊙ V), the attention of the Spike-driven Transformer."""

    def __init__(self, neuron: Neuron = ATTENTION_NEURON) -> None:
        super().__init__()
        self.fire = Fire(neuron)

    def forward(self, qkv: Tensor, state: State | None = None) -> Tensor:
        q, k, v = qkv.chunk(3, dim=-1)
        return q * self.fire((k * v).sum(tuple(range(2, qkv.ndim - 1)), keepdim=True), state)
