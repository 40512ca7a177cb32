"""Firing rates: the share of a layer's neurons that spike in a step, before any pool."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor, nn

from spikewise.probes.profile import profile_layers


def firing_rates(model: nn.Module, batches: Iterable[Tensor]) -> dict[str, float]:
    """The rate of every layer that has neurons, over all samples and steps. An ANN has none."""
    layers = profile_layers(model, batches).layers
    return {row["layer"]: row["firing_rate"] for row in layers if "firing_rate" in row}


def attention_rates(model: nn.Module, batches: Iterable[Tensor]) -> list[dict[str, Any]]:
    """The rows of the α-XNOR supplement's Table 4: `layer` (from 1), `f_q`, `f_k`, `f_v`, `f_attn`, `k`, `b`.

    The rates are measured on `batches`; k and b are those that the model uses, from its stored rates.
    """
    layers = [row for row in profile_layers(model, batches).layers if "k" in row]
    columns = {"f_q": "f_q", "f_k": "f_k", "f_v": "f_v", "f_attn": "firing_rate", "k": "k", "b": "b"}
    return [
        {"layer": number} | {column: row[source] for column, source in columns.items()}
        for number, row in enumerate(layers, start=1)
    ]
