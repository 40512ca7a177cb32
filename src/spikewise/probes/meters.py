"""Reading the hardware's own energy counters: RAPL for processors on Linux, NVML for NVIDIA GPUs."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

POWERCAP = Path("/sys/class/powercap")


@dataclass(frozen=True)
class Measurement:
    """The cost of one call. `joules` is None where no counter could be read."""

    seconds: float
    joules: float | None


@dataclass(frozen=True)
class _Reading:
    joules: float
    wraps_at: float


def measure(work: Callable[[], object], device: torch.device, min_seconds: float = 1.0) -> Measurement:
    """Call `work` once to warm up, then repeatedly for `min_seconds`, and return the mean cost of a call.

    The counters cover the whole processor or GPU, so they include idle power and other programs.
    They advance in ticks of up to 0.1 s, which is why one short call is not enough.
    """

    def finish() -> None:
        work()
        if device.type != "cpu":
            torch.accelerator.synchronize(device)

    finish()
    before, start, calls = _read_counters(device), time.perf_counter(), 0
    while not calls or time.perf_counter() - start < min_seconds:
        finish()
        calls += 1
    seconds, joules = time.perf_counter() - start, _joules_between(before, _read_counters(device))
    return Measurement(seconds / calls, None if joules is None else joules / calls)


def _joules_between(before: list[_Reading], after: list[_Reading]) -> float | None:
    if len(before) != len(after):
        return None
    spent = sum((new.joules - old.joules) % new.wraps_at for old, new in zip(before, after, strict=True))
    # Virtual machines often show a counter that never moves.
    return spent or None


def _read_counters(device: torch.device) -> list[_Reading]:
    if device.type == "cuda":
        return _read_nvml(device)
    return _read_rapl() if device.type == "cpu" else []


def _read_rapl() -> list[_Reading]:
    def joules(file: Path) -> float:
        return int(file.read_bytes()) / 1e6

    try:
        # AMD's zones have Intel's name too. Zones other than packages lie inside them or around them.
        zones = sorted(POWERCAP.glob("intel-rapl:*"))
        packages = [zone for zone in zones if (zone / "name").read_bytes().startswith(b"package")]
        return [
            _Reading(joules(zone / "energy_uj"), joules(zone / "max_energy_range_uj")) for zone in packages
        ]
    except (OSError, ValueError):
        return []


def _read_nvml(device: torch.device) -> list[_Reading]:
    try:
        import pynvml
    except ImportError:
        return []
    try:
        pynvml.nvmlInit()
        try:
            # By identity, because CUDA_VISIBLE_DEVICES renumbers the GPUs for torch but not for NVML.
            gpu = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
            return [_Reading(pynvml.nvmlDeviceGetTotalEnergyConsumption(gpu) / 1e3, 2**64 / 1e3)]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return []
