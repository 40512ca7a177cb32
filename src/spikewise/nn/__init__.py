"""Layers and blocks. Activations are [T, B, *space, C], and no layer keeps a membrane."""

from spikewise.nn.attention import MaskAttention, XnorAttention
from spikewise.nn.backends import reference_path
from spikewise.nn.blocks import Chain, Residual
from spikewise.nn.fire import Fire, State
from spikewise.nn.leaf import Leaf
from spikewise.nn.statistics import refresh_statistics, share_statistics
from spikewise.ops.neuron.reference import LIF, Sigmoid, spike
from spikewise.ops.synapse.reference import Synapse

__all__ = [
    "LIF",
    "Chain",
    "Fire",
    "Leaf",
    "MaskAttention",
    "Residual",
    "Sigmoid",
    "State",
    "Synapse",
    "XnorAttention",
    "reference_path",
    "refresh_statistics",
    "share_statistics",
    "spike",
]
