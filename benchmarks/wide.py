"""Every spiking model, and awkward cases, against SpikingJelly: `python -m benchmarks.wide`.

The peer is the same network with its leaves and neurons swapped for SpikingJelly's layers, in eager mode.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean, median
from time import perf_counter
from typing import Any

import torch
from torch import Tensor

import spikewise as sw
from benchmarks import machine, timing
from benchmarks.inputs import synthetic_images, synthetic_scans
from benchmarks.peers.sides import Side, inference, training_step
from benchmarks.peers.swapped import swap_layers
from benchmarks.peers.unit import for_inference
from benchmarks.timing import figure, print_header, print_row, race, ratios, spread
from benchmarks.weights import TRAINED_RATE, exact_copy, require_agreement, set_firing_rates
from spikewise.models.registry import resolve_settings
from spikewise.models.settings import SpikingSettings

MOST_ROUNDS = 3


@dataclass(frozen=True)
class Case:
    model: str
    images: Callable[[], Tensor]
    note: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    rate: float = TRAINED_RATE

    @property
    def label(self) -> str:
        details = [*(f"{key} {value}" for key, value in self.settings.items()), self.note]
        return ", ".join(filter(None, [self.model, *details]))


def scans(batch: int, voxel_size: float, masked: bool = True) -> Callable[[], Tensor]:
    return partial(synthetic_scans, batch, voxel_size, masked)


def blobs(batch: int, *shape: int) -> Callable[[], Tensor]:
    return partial(synthetic_images, batch, shape)


def cases() -> Iterator[Case]:
    """Large batches get small inputs, so that the peer's part of the whole run takes minutes."""
    for name in sw.list_models():
        settings = resolve_settings(name)
        if not isinstance(settings, SpikingSettings):
            continue
        if settings.spatial_dims == 3:
            one, many = scans(1, 4), scans(64, 12)
        elif settings.num_classes < 1000:
            one, many = blobs(1, 3, 32, 32), blobs(64, 3, 16, 16)
        else:
            one, many = blobs(1, 3, 96, 96), blobs(64, 3, 32, 32)
        yield Case(name, one, "batch 1")
        yield Case(name, many, "batch 64")
    yield Case("vt-snn-xnor", blobs(1, 1, 28, 28), "2D, batch 1")
    yield Case("vt-snn-xnor", blobs(64, 1, 28, 28), "2D, batch 64")
    yield Case("vt-snn", scans(1, 4), settings={"width": 36, "heads": 3})
    yield Case("vt-snn", scans(1, 4), settings={"width": 100, "heads": 5})
    yield Case("xnor-vit-4-384", blobs(4, 3, 32, 32), settings={"width": 150, "heads": 6})
    yield Case("vt-snn", blobs(1, 1, 45, 53, 47), "odd size")
    yield Case("xnor-vit-4-384", blobs(2, 3, 33, 31), "odd size")
    yield Case("vt-snn", scans(1, 3, masked=False), "unmasked")
    for steps in (1, 16):
        yield Case("vt-snn", scans(1, 4), settings={"steps": steps})
    for rate in (0.02, 0.5):
        yield Case("vt-snn", scans(1, 3), f"rate {rate:.0%}", rate=rate)
        yield Case("xnor-vit-4-384", blobs(2, 3, 32, 32), f"rate {rate:.0%}", rate=rate)
    yield Case("vt-snn", scans(1, 1), "1 mm")


def compare(case: Case, seconds: float) -> dict[str, float]:
    """Print the case's row, and return the peer's time over ours in inference and in training."""
    torch.manual_seed(0)
    images = case.images()
    shape = {"in_channels": images.shape[1], "input_shape": images.shape[2:]}
    model = sw.create_model(case.model, **shape, **case.settings)
    sample = images[:8]
    set_firing_rates(model, sample, case.rate)
    exact = exact_copy(model)
    rate = fmean(sw.probes.firing_rates(exact, [sample]).values())

    frozen, peer = inference(sw.freeze(exact), images), inference(for_inference(swap_layers(exact)), images)
    start, theirs = perf_counter(), peer()
    rounds = seconds / (perf_counter() - start)
    require_agreement(f"{case.label}, frozen", frozen(), theirs)
    require_agreement(f"{case.label}, unfrozen", inference(exact, images)(), theirs)
    times = {"frozen": _race(frozen, peer, rounds)}

    step, peer = training_step(model, images), training_step(swap_layers(model), images)
    step()
    times["training"] = _race(step, peer, rounds=seconds / timing.seconds(peer))

    cells = [case.label, "×".join(map(str, images.shape)), f"{rate:.0%}"]
    for ours, speedups in times.values():
        cells += [f"{figure(1e3 * median(ours))} ms", spread(speedups, "×")]
    print_row(cells)
    return {work: median(speedups) for work, (_, speedups) in times.items()}


def _race(ours: Side, peer: Side, rounds: float) -> tuple[list[float], list[float]]:
    """Our seconds in each round, and the peer's over ours."""
    times = race({"ours": ours, "peer": peer}, max(1, min(MOST_ROUNDS, int(rounds))), min_seconds=0.05)
    return times["ours"], ratios(times["peer"], times["ours"])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="cases whose label holds any")
    parser.add_argument(
        "--seconds", type=float, default=2, help="the peer's time for rounds in each; default: 2"
    )
    given = parser.parse_args(arguments)
    chosen = [case for case in cases() if any(text in case.label for text in given.only)]
    if not chosen:
        parser.error(f"no case matches. Choose from: {'; '.join(case.label for case in cases())}")

    print(machine.describe())
    print(f"Synthetic inputs, random weights. Medians of up to {MOST_ROUNDS} rounds, with the range.")
    columns = [
        "case",
        "input",
        "mean firing rate",
        "frozen",
        "SpikingJelly takes",
        "training",
        "SpikingJelly takes",
    ]
    print_header("Against the same network on SpikingJelly's layers", columns)
    speedups = {case.label: compare(case, given.seconds) for case in chosen}
    for work in ("frozen", "training"):
        worst = sorted((found[work], label) for label, found in speedups.items())[:3]
        print(f"\nSmallest gains, {work}:", "; ".join(f"{label}: {figure(gain)}×" for gain, label in worst))


if __name__ == "__main__":
    main()
