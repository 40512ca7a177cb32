"""The operations as plain functions."""

from spikewise.ops.attention.reference import xnor_attention
from spikewise.ops.neuron.reference import lif, spike

__all__ = ["lif", "spike", "xnor_attention"]
