"""Weights and inputs whose sums are exact in float32, so that no rounding can flip a spike."""

import torch

from spikewise.nn import refresh_statistics


def sixty_fourths(*shape, limit=32):
    return torch.randint(-limit, limit + 1, shape) / 64


def inputs_for(fed_by, *shape, rate=0.3):
    if fed_by == "values":
        return sixty_fourths(*shape, limit=128)
    spikes = (torch.rand(shape) < rate).float()
    return spikes if fed_by == "spikes" else spikes * torch.randint(1, 5, shape)


@torch.no_grad()
def make_exact(model, images):
    """Round the weights to 64ths, and give each norm statistics that make it a shift and a power of two."""
    for parameter in model.parameters():
        if parameter.ndim > 1:
            parameter.copy_(sixty_fourths(*parameter.shape, limit=8))
        else:
            parameter.copy_((parameter * 64).round() / 64)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm1d)]
    for norm in norms:
        norm.bias.fill_(0.5)  # Enough activity that every layer matters.
    refresh_statistics(model, [images])
    for norm in norms:
        norm.eps = 2.0**-10
        norm.running_mean.copy_((norm.running_mean * 64).round() / 64)
        norm.running_var.copy_(4 ** (norm.running_var.clamp(min=1 / 16).log2() / 2).round() - norm.eps)
    return model.eval()
