"""Timing rivals fairly on a machine whose speed drifts, and printing the results as Markdown."""

import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median
from typing import Any, TypeVar

T = TypeVar("T")
Work = Callable[[], object]


def seconds(work: Work, calls: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def race(sides: Mapping[str, Work], rounds: int, min_seconds: float = 0.2) -> dict[str, list[float]]:
    """Seconds a call for each side in each round.

    The sides take turns, so that drift falls on all alike. A turn's first call is not counted, because it
    wins back the caches and pages that the others took. A fast side then repeats for about `min_seconds`.
    """
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, work in sides.items():
            times[name].append(seconds(work, math.floor(min_seconds / seconds(work)) + 1))
    return times


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    """Round by round, so that drift between rounds cancels."""
    return [top / bottom for top, bottom in zip(numerators, denominators, strict=True)]


def spread(values: Sequence[float], unit: str = "", scale: float = 1) -> str:
    """The median, then the range: '12.3× (11.9 to 12.8)'."""
    low, middle, high = (figure(scale * pick(values)) for pick in (min, median, max))
    return f"{middle}{unit} ({low} to {high})" if len(values) > 1 else f"{middle}{unit}"


def figure(value: float) -> str:
    """Three significant digits, and no exponent."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def print_header(title: str, columns: Sequence[str]) -> None:
    print(f"\n## {title}\n")
    print_row(columns)
    print_row("---" for _ in columns)


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def in_fresh_process(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
