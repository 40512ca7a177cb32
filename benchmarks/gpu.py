"""The GPU's parity checks, then its speed and memory against SpikingJelly: `python -m benchmarks.gpu`.

It needs torch, Triton and SpikingJelly. Inputs are synthetic: no side's cost here depends on their values.
"""

import argparse
import copy
import gc
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from statistics import median

import torch
from torch import Tensor, nn

import spikewise as sw
from benchmarks import gpu_parity
from benchmarks.peers.sides import OURS, PEERS, Side, inference, training_step
from benchmarks.peers.spikformer import DESIGNS, Design, build_peer
from benchmarks.peers.unit import for_inference
from benchmarks.timing import figure, print_header, print_row, race, ratios, spread
from benchmarks.weights import TRAINED_RATE, exact_copy, on_grid, require_agreement, set_firing_rates
from spikewise.ops.cuda.guard import summarise

PEER = PEERS["spikingjelly"]
SHAPES = {"vt-snn": (15, 1, 96, 112, 96), "xnor-vit-4-384": (128, 3, 32, 32)}
TINY_SHAPES = {"vt-snn": (2, 1, 4, 4, 4), "xnor-vit-4-384": (2, 3, 4, 4)}
TINY_SETTINGS = {"width": 8, "depth": 1, "heads": 1, "steps": 2}
WARM_CALLS = 4


@dataclass(frozen=True)
class Workload:
    name: str
    design: Design
    model: nn.Module
    images: Tensor

    def network(self, library: str, training: bool) -> nn.Module:
        if library == OURS:
            return copy.deepcopy(self.model) if training else sw.freeze(self.model)
        peer = build_peer(self.design, self.model)
        return peer if training else for_inference(peer)

    def side(self, library: str, compiled: bool, training: bool, bfloat16: bool) -> Side:
        device = self.images.device
        with device:
            network = self.network(library, training)
            if bfloat16:
                network.forward = torch.autocast(device.type, torch.bfloat16)(network.forward)
            if compiled:
                network.compile(dynamic=False)
            work = (training_step if training else inference)(network, self.images)

        def finished() -> Tensor:
            logits = work()
            if logits.is_cuda:
                torch.cuda.synchronize()
            return logits

        return finished


def check_parity(device: str) -> bool:
    print_header("Kernels against the reference", ["check", "result"])
    passed = True
    for name in gpu_parity.CHECKS:
        try:
            gpu_parity.run(name, device)
            print_row([name, "ok"])
        except Exception as error:
            traceback.print_exc()
            print_row([name, f"FAILED: {summarise(error)}"])
            passed = False
    return passed


def prepare(name: str, device: str) -> Workload:
    """A model whose layers fire, once both libraries have been seen to compute the same thing with it."""
    torch.manual_seed(0)
    shape, settings = (TINY_SHAPES[name], TINY_SETTINGS) if device == "cpu" else (SHAPES[name], {})
    model, images = sw.create_model(name, **settings).to(device), on_grid(torch.randn(shape)).to(device)
    set_firing_rates(model, images[:3], TRAINED_RATE)
    work = Workload(name, replace(DESIGNS[name], **settings), model, images)
    exact = replace(work, model=exact_copy(model), images=images[:3])
    with torch.backends.cudnn.flags(enabled=False):  # Some of its algorithms round, which flips spikes.
        require_agreement(PEER, *(exact.side(library, False, False, False)() for library in (OURS, PEER)))
    return work


def warm_up(build: Callable[[], Side], on_gpu: bool) -> tuple[Side, int | None]:
    """The side, and the most bytes that it holds during a call: weights and optimiser included."""
    if not on_gpu:
        return build(), None
    gc.collect()
    before, side = torch.cuda.memory_allocated(), build()
    for _ in range(WARM_CALLS):
        side()
    torch.cuda.reset_peak_memory_stats()
    side()
    return side, torch.cuda.max_memory_allocated() - before


def compare(work: Workload, training: bool, bfloat16: bool, compilers: list[bool], rounds: int) -> None:
    task, precision = "Training step" if training else "Inference", "bfloat16" if bfloat16 else "float32"
    print_header(
        f"{task}: {work.name}, batch {len(work.images)}, {precision}",
        ["side", "time", f"speed over {PEER}'s fastest", "peak memory", f"share of {PEER}'s least"],
    )
    torch.compiler.reset()
    sides, memory = {}, {}
    for library, compiled in product((OURS, PEER), compilers):
        name = f"{library}, torch.compile" if compiled else library
        try:
            build = partial(work.side, library, compiled, training, bfloat16)
            sides[name], memory[name] = warm_up(build, work.images.is_cuda)
        except Exception as error:
            if not compiled:
                raise
            print_row([name, f"FAILED: {summarise(error)}", "", "", ""])
    times, peers = race(sides, rounds), [name for name in sides if name.startswith(PEER)]
    fastest = min((times[name] for name in peers), key=median)
    for name in sides:
        sizes = ["not measured"] * 2
        if training and memory[name]:
            sizes = [f"{figure(memory[name] / 1e9)} GB", figure(memory[name] / min(map(memory.get, peers)))]
        print_row([name, spread(times[name], " ms", 1e3), spread(ratios(fastest, times[name]), "×"), *sizes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("parity", "speed"))
    parser.add_argument("--models", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--precisions", nargs="+", choices=("float32", "bfloat16"))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-compile", action="store_true", help="skip torch.compile, which takes minutes")
    options = parser.parse_args()
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if interpreted:
        print("Triton's interpreter on the CPU, at tiny sizes: the times below say nothing about a GPU.")
    elif torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}; synthetic inputs, random weights")
    else:
        parser.error("PyTorch finds no CUDA device. To try this command on the CPU, set TRITON_INTERPRET=1.")
    device = "cpu" if interpreted else "cuda"
    if options.only != "speed" and not check_parity(device):
        raise SystemExit("A check failed, so nothing is timed.")
    if options.only == "parity":
        return
    compilers = [False] if options.no_compile or interpreted else [False, True]
    for name in options.models:
        with gpu_parity.kernels_on(device):
            work = prepare(name, device)
            single = replace(work, images=work.images[:1])
            with torch.backends.cudnn.flags(enabled=True, benchmark=True):
                for precision in options.precisions or ("float32", "bfloat16"):
                    compare(work, True, precision == "bfloat16", compilers, options.rounds)
                compare(single, False, False, compilers, options.rounds)


if __name__ == "__main__":
    main()
