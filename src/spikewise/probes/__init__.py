"""Firing rates, operation counts, energy and latency of any model that is built from our layers."""

from spikewise.probes.energy import sample_energy
from spikewise.probes.meters import measure
from spikewise.probes.profile import profile_layers
from spikewise.probes.rates import attention_rates, firing_rates

__all__ = ["attention_rates", "firing_rates", "measure", "profile_layers", "sample_energy"]
