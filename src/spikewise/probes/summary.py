"""What `spikewise profile` finds out about a finished model: its layers' table, and what a sample costs."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from spikewise.inference.exits import ExitRule
from spikewise.inference.freezing import freeze
from spikewise.inference.loop import infer
from spikewise.probes.meters import measure
from spikewise.probes.profile import profile_layers
from spikewise.progress import track

NOT_MEASURED = "not measured"
TIMED_SAMPLES = 16
COSTS = ("additions", "multiply_adds", "energy_mj", "energy_mj_all_steps")
COLUMNS = ("layer", "kind", "firing_rate", "f_q", "f_k", "f_v", "k", "b", *COSTS)


def profile_model(
    model: nn.Module, exit: ExitRule, samples: Sequence[np.ndarray]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The contents of `layers.csv` and `profile.json`, for samples [C, *space]. The first few are timed."""
    device = next(model.parameters()).device
    batches = (torch.tensor(sample[None], device=device) for sample in track(samples, "Profiling"))
    profile = profile_layers(model, batches, exit)
    summary: dict[str, Any] = {"samples": len(samples), "mean_steps": float(profile.steps.mean())}
    summary |= {column: profile.total(column) for column in COSTS}

    frozen = freeze(model)
    timed = [torch.tensor(sample[None], device=device) for sample in samples[:TIMED_SAMPLES]]
    for suffix, rule in (("", exit), ("_all_steps", None)):
        cost = measure(partial(_infer_each, frozen, timed, rule), device)
        summary[f"latency_ms{suffix}"] = 1e3 * cost.seconds / len(timed)
        summary[f"measured_joules{suffix}"] = (
            NOT_MEASURED if cost.joules is None else cost.joules / len(timed)
        )
    summary |= {"timed_samples": len(timed), "device": str(device), "threads": torch.get_num_threads()}
    return pd.DataFrame(profile.layers, columns=COLUMNS), summary


def _infer_each(model: nn.Module, batches: list[Tensor], exit: ExitRule | None) -> None:
    for images in batches:
        infer(model, images, exit)


def describe(summary: dict[str, Any], available: int) -> str:
    """The summary in words, for a draw from `available` samples."""

    def both(key: str, unit: str) -> str:
        early, full = summary[key], summary[f"{key}_all_steps"]
        return (
            NOT_MEASURED
            if NOT_MEASURED in (early, full)
            else f"{early:.4g} {unit} ({full:.4g} with all steps)"
        )

    rows = {
        "steps": f"{summary['mean_steps']:.2f}",
        "additions": f"{summary['additions']:,.0f}",
        "multiply-adds": f"{summary['multiply_adds']:,.0f}",
        "estimated energy": both("energy_mj", "mJ"),
        "latency": f"{both('latency_ms', 'ms')}, at batch 1 on {summary['device']}",
        "measured energy": both("measured_joules", "J"),
    }
    return "\n".join(
        [
            f"Means over {summary['samples']:,} of {available:,} samples, each up to its exit:",
            *(f"  {name:<18}{value}" for name, value in rows.items()),
            "The estimate is for neuromorphic hardware, and leaves out memory traffic and neuron updates.",
        ]
    )
