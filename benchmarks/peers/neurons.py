"""The leaky neuron (τ = 2, reset to zero, sigmoid surrogate of slope 4) in each library."""

import numpy as np
import torch
from spikingjelly.activation_based import neuron
from torch import Tensor, nn


def spikingjelly_neuron(threshold: float, tau: float | None = 2.0) -> nn.Module:
    shared = {"v_threshold": float(threshold), "detach_reset": True, "step_mode": "m"}
    return neuron.IFNode(**shared) if tau is None else neuron.LIFNode(tau, **shared)


class SnnTorchNeuron(nn.Module):
    """snnTorch does not divide its input by τ, so its membrane and its threshold are twice ours."""

    def __init__(self, threshold: float) -> None:
        import snntorch  # only here, so that the GPU benchmark needs SpikingJelly alone
        from snntorch import surrogate

        super().__init__()
        # It fires above its threshold, and we fire at it.
        just_below = float(np.nextafter(np.float32(2 * threshold), np.float32(0)))
        self.leaky = snntorch.Leaky(0.5, just_below, surrogate.sigmoid(slope=2), reset_mechanism="zero")

    def forward(self, currents: Tensor) -> Tensor:
        self.leaky.mem = torch.zeros_like(currents[0])
        return torch.stack([self.leaky(current)[0] for current in currents])


class PlainNeuron(nn.Module):
    """One step a call, for a single trace to ONNX, which lacks SpikingJelly's custom operator."""

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        self.membrane: Tensor | None = None

    def forward(self, current: Tensor) -> Tensor:
        charged = 0.5 * (current if self.membrane is None else self.membrane + current)
        spikes = (charged >= self.threshold).float()
        self.membrane = charged * (1 - spikes)
        return spikes
