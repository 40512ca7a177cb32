"""Firing rates, operation counts, energy, latency and maps of any model that is built from our layers."""

from spikewise.probes.atlas import load_atlas
from spikewise.probes.energy import sample_energy
from spikewise.probes.explanations import Explanation, explain
from spikewise.probes.maps import Mapper
from spikewise.probes.meters import measure
from spikewise.probes.profile import profile_layers
from spikewise.probes.rates import attention_rates, firing_rates

__all__ = [
    "Explanation",
    "Mapper",
    "attention_rates",
    "explain",
    "firing_rates",
    "load_atlas",
    "measure",
    "profile_layers",
    "sample_energy",
]
