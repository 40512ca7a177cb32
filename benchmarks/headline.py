"""The headline comparisons: `python -m benchmarks.headline`. Checks that the sides agree, then times them."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import fmean

import torch
from torch import Tensor, nn

import spikewise as sw
from benchmarks import inputs, machine
from benchmarks.memory import training_bytes
from benchmarks.peers.sides import OURS, PEERS, Side, inference, peer_side, training_step
from benchmarks.peers.spikformer import DESIGNS
from benchmarks.timing import figure, print_header, print_row, race, ratios, spread
from benchmarks.weights import TRAINED_RATE, exact_copy, require_agreement, set_firing_rates
from spikewise.inference.model_file import load_model

SCAN_MODEL, IMAGE_MODEL = "vt-snn", "xnor-vit-4-384"
SCAN_ROWS = ("scan-inference", "scan-training", "scan-memory", "early-exit")
IMAGE_ROWS = ("image-inference", "image-training")
ROWS = (*SCAN_ROWS, *IMAGE_ROWS, "ceilings")
SCAN_TRAINING_BATCH, PAPER_BATCH, EXIT_BATCH = 2, 15, 32


@dataclass(frozen=True)
class Workload:
    name: str
    model: nn.Module
    images: Tensor

    def describe(self, batch: int) -> str:
        return f"{self.name}, {'×'.join(map(str, self.images.shape[2:]))}, batch {batch}"


def prepare(name: str, images: Tensor, real: Path | None, trained: dict[str, nn.Module]) -> Workload:
    """A model whose layers fire on `images`, and a line that says where its weights and inputs came from."""
    torch.manual_seed(0)
    if name in trained:
        model, origin = trained[name], "trained weights"
        sw.nn.refresh_statistics(model, [images])
    else:
        model, origin = sw.create_model(name), f"random weights, shifted to fire at {TRAINED_RATE:.0%}"
        set_firing_rates(model, images, TRAINED_RATE)
    rates = list(sw.probes.firing_rates(exact_copy(model), [images[:2]]).values())
    print(f"\n{name}: {origin}; {'real' if real else 'synthetic'} inputs.")
    print(f"Firing rates, mean {fmean(rates):.1%}; by layer in %:", *(f"{100 * rate:.1f}" for rate in rates))
    if not min(rates):
        print("A layer is silent, which flatters kernels that skip zeros.")
    return Workload(name, model, images)


def time_inference(work: Workload, batch: int, peers: Sequence[str], rounds: int) -> None:
    images, exact = work.images[:batch], exact_copy(work.model)
    sides = {OURS: inference(sw.freeze(exact), images)}
    ours, differences = sides[OURS](), {}
    for peer in (peer for peer in peers if peer != "sfcn"):
        sides[peer] = peer_side(peer, DESIGNS[work.name], exact, images, training=False)
        differences[peer] = require_agreement(peer, ours, sides[peer]())
    if "sfcn" in peers and work.name == SCAN_MODEL:
        sides["sfcn"] = inference(sw.create_model("sfcn").eval(), images)
    print_race(f"Inference, all steps: {work.describe(batch)}", sides, differences, batch, rounds)


def time_training(work: Workload, batch: int, peers: Sequence[str], rounds: int) -> None:
    """A batch's own statistics are on no grid, and spikes flip. So the check runs on stored statistics."""
    images, exact, design = work.images[:batch], exact_copy(work.model), DESIGNS[work.name]
    sides = {OURS: training_step(work.model, images)}
    ours, differences = inference(exact, images)(), {}
    for peer in (peer for peer in peers if peer not in ("sfcn", "onnx")):
        sides[peer] = peer_side(peer, design, work.model, images, training=True)
        # A second compile would take minutes, so that network is checked as it is before compiling.
        checked = peer_side(
            "spikingjelly" if peer == "compiled" else peer, design, exact, images, training=False
        )
        differences[peer] = require_agreement(peer, ours, checked())
    if "sfcn" in peers and work.name == SCAN_MODEL:
        sides["sfcn"] = training_step(sw.create_model("sfcn"), images)
    print_race(f"Training step: {work.describe(batch)}", sides, differences, batch, rounds)
    print("\nLogits were compared with stored statistics, and without compiling.")


def print_race(
    title: str, sides: dict[str, Side], differences: dict[str, float], batch: int, rounds: int
) -> None:
    times = race(sides, rounds)
    print_header(title, ["side", "time a sample", "relative to spikewise", "difference in logits"])
    for side, found in times.items():
        relative = "" if side == OURS else spread(ratios(found, times[OURS]), "×")
        difference = f"{differences[side]:.1g}" if side in differences else ""
        print_row([PEERS.get(side, side), spread(found, " ms", 1e3 / batch), relative, difference])


def compare_memory(work: Workload, peers: Sequence[str]) -> None:
    batch = SCAN_TRAINING_BATCH
    # Compiling takes memory of its own, which would be charged to that peer.
    sides = [OURS, *(peer for peer in peers if peer in ("spikingjelly", "snntorch"))]
    peaks = {side: [training_bytes(side, work.images, batch) for _ in range(2)] for side in sides}
    print_header(
        f"Peak memory in training: {work.describe(batch)}", ["side", "a scan", "relative to spikewise"]
    )
    for side, found in peaks.items():
        relative = "" if side == OURS else spread(ratios(found, peaks[OURS]), "×")
        print_row([PEERS.get(side, side), spread(found, " MB", 1e-6 / batch), relative])
    whole = training_bytes(OURS, work.images, PAPER_BATCH)
    print(
        f"\nAt the paper's batch of {PAPER_BATCH}, a step of spikewise takes {figure(whole / 1e6)} MB in all."
    )


def staggered_exit(logits: Tensor, step: int) -> Tensor:
    """A quarter of the first batch stops after each of four steps."""
    return torch.arange(len(logits)) % (5 - step) == 0


def time_early_exit(work: Workload, batch: int, rounds: int) -> None:
    frozen, images = sw.freeze(exact_copy(work.model)), inputs.repeated(work.images, batch)
    rules = {f"after step {steps}": sw.FixedSteps(steps) for steps in range(1, frozen.steps + 1)}
    rules |= {"a quarter after each step": staggered_exit} if batch > 1 else {}
    sides = {name: partial(sw.infer, frozen, images, rule) for name, rule in (rules | {"none": None}).items()}
    steps = {name: side().steps.float().mean().item() for name, side in sides.items()}
    times = race(sides, rounds)
    print_header(
        f"Early exit: {work.describe(batch)}", ["exit", "mean steps", "time a scan", "share of no exit"]
    )
    for name, found in times.items():
        share = "" if name == "none" else spread(ratios(found, times["none"]), "%", 100)
        print_row([name, f"{steps[name]:g}", spread(found, " ms", 1e3 / batch), share])


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.headline", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=f"of {', '.join(ROWS)}")
    add(
        "--peers",
        nargs="*",
        choices=PEERS,
        default=list(PEERS),
        metavar="PEER",
        help=f"of {', '.join(PEERS)}",
    )
    add("--scans", type=Path, help="a table or folder of raw scans; default: the template with noise")
    add("--images", type=Path, help="an .npz or archive of 32×32 colour images; default: synthetic blobs")
    add("--weights", type=Path, nargs="+", default=[], help=f"model files of {SCAN_MODEL} or {IMAGE_MODEL}")
    add("--voxel-size", type=float, default=2, help="in mm; default: 2, which is 96×112×96")
    add("--image-batch", type=int, default=16, help="default: 16")
    add("--rounds", type=int, default=3, help="turns that each side takes; default: 3")
    return parser.parse_args(arguments)


def main(arguments: Sequence[str] | None = None) -> None:
    given = parse(arguments)
    rows, peers, rounds = set(given.rows), given.peers, given.rounds
    trained = {saved.name: saved.model for saved in map(load_model, given.weights)}
    if others := trained.keys() - {SCAN_MODEL, IMAGE_MODEL}:
        raise SystemExit(
            f"--weights holds {', '.join(others)}, but only {SCAN_MODEL} and {IMAGE_MODEL} are timed."
        )
    print(machine.describe())
    print(f"Each figure is the median of {rounds} rounds in which the sides take turns, with the range.")

    if rows.intersection(SCAN_ROWS):
        source = partial(inputs.real_scans, given.scans) if given.scans else inputs.synthetic_scans
        scans = prepare(SCAN_MODEL, source(SCAN_TRAINING_BATCH, given.voxel_size), given.scans, trained)
        if "scan-inference" in rows:
            time_inference(scans, 1, peers, rounds)
        if "scan-training" in rows:
            time_training(scans, SCAN_TRAINING_BATCH, peers, rounds)
        if "scan-memory" in rows:
            compare_memory(scans, peers)
        if "early-exit" in rows:
            time_early_exit(scans, 1, rounds)
            time_early_exit(scans, EXIT_BATCH, rounds)
    if rows.intersection(IMAGE_ROWS):
        batch = given.image_batch
        if given.images:
            pixels = inputs.real_images(given.images, batch)
        else:
            pixels = inputs.synthetic_images(batch, inputs.CIFAR_SHAPE)
        images = prepare(IMAGE_MODEL, pixels, given.images, trained)
        if "image-inference" in rows:
            time_inference(images, batch, peers, rounds)
        if "image-training" in rows:
            time_training(images, batch, peers, rounds)
    if "ceilings" in rows:
        machine.print_ceilings(rounds)


if __name__ == "__main__":
    main()
