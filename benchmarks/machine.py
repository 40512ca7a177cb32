"""This machine's arithmetic and memory ceilings: `python -m benchmarks.machine`."""

import os
import platform

import torch

from benchmarks.timing import Work, print_header, print_row, race, spread

PRODUCT, COPY = "float32 matrix product", "copy, bytes read and written"
_MATRIX_SIDE = 1536
# Well past any cache.
_COPY_BYTES = 2**28


def describe() -> str:
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return (
        f"{name}, {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}; load average at the start {os.getloadavg()[0]:.1f}"
    )


def ceilings() -> dict[str, tuple[Work, int, str]]:
    """For each ceiling: work that reaches it, the amount of that work, and the unit of its rate."""
    left, right, product = torch.rand(3, _MATRIX_SIDE, _MATRIX_SIDE)
    source, target = torch.ones(2, _COPY_BYTES // 4)
    return {
        PRODUCT: (
            lambda: torch.mm(left, right, out=product),
            2 * _MATRIX_SIDE**3,
            " GFLOP/s",
        ),
        COPY: (lambda: target.copy_(source), 2 * _COPY_BYTES, " GB/s"),
        "copy into fresh memory": (source.clone, 2 * _COPY_BYTES, " GB/s"),
    }


def print_ceilings(rounds: int = 3) -> None:
    jobs = ceilings()
    for work, _, _ in jobs.values():
        work()
    times = race({name: work for name, (work, _, _) in jobs.items()}, rounds)
    print_header("This machine's ceilings", ["work", "rate"])
    for name, (_, amount, unit) in jobs.items():
        print_row([name, spread([amount / time for time in times[name]], unit, scale=1e-9)])


if __name__ == "__main__":
    print(describe())
    print_ceilings()
