"""What whole commands cost, on synthetic scans: `python -m benchmarks.commands`. Linux only.

This process imports nothing heavy, because Linux counts a parent's memory towards its child's peak.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.timing import figure, in_fresh_process, print_header, print_row, spread

SPIKEWISE = Path(sys.executable).with_name("spikewise")
FURTHER_SCANS = 10
PREDICTED_VOXEL_MM = 2
TRAINED_SUBJECTS = 20


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    """The peak of the command's largest process."""


def run(*command: object, **environment: str) -> Cost:
    start = time.perf_counter()
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(list(map(str, command)), env=os.environ | environment, **streams) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{output}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6)


def with_torch(function: str, *arguments: object) -> Any:
    """Call a function of `benchmarks.cohorts` in another process."""
    return in_fresh_process(_call, function, *arguments)


def _call(function: str, *arguments: object) -> Any:
    from benchmarks import cohorts

    return getattr(cohorts, function)(*arguments)


@dataclass
class Bench:
    """Each method that is named in ROWS prints its measurements. Data are made when first needed."""

    folder: Path
    subjects: int
    voxel_size: float
    rounds: int

    def help(self) -> None:
        times = [run(SPIKEWISE, "--help").seconds for _ in range(self.rounds)]
        print_row(["`--help`", spread(times, " s")])

    def predict(self) -> None:
        count = self.rounds * (FURTHER_SCANS + 2) + 1
        unseen = iter(with_torch("write_scans", self.folder / "new", count, PREDICTED_VOXEL_MM))

        def answer(scans: int) -> float:
            files = [next(unseen) for _ in range(scans)]  # never one that is in the cache
            return run(SPIKEWISE, "predict", self.model, *files, "--out", "-").seconds

        answer(1)
        beyond, further = [], []
        for _ in range(self.rounds):
            base, one = run(sys.executable, "-c", "import torch").seconds, answer(1)
            beyond.append(one - base)
            further.append((answer(1 + FURTHER_SCANS) - one) / FURTHER_SCANS)
        print_row(
            [f"`predict` of one {PREDICTED_VOXEL_MM} mm scan, beyond `import torch`", spread(beyond, " s")]
        )
        print_row(["each further scan", spread(further, " s")])

    def compile(self) -> None:
        _ = self.model  # Its scans are now prepared, so the two runs differ in the kernels alone.
        kernels = str(self.folder / "kernels")
        cold, warm = (self._train(out, NUMBA_CACHE_DIR=kernels).seconds for out in ("cold", "warm"))
        print_row(["first compile of the kernels, in `train`", f"{figure(cold - warm)} s"])

    def loading(self) -> None:
        images = self.folder / "images.npz"
        with_torch("write_images", images, 4 * self.subjects)
        for name, data in (
            (f"{self.voxel_size:g} mm scans", self._table(self.subjects)),
            ("32×32 images", images),
        ):
            shares = with_torch("loading_share", data, self.voxel_size, self.rounds)
            print_row([f"loading and augmenting {name}, share of an epoch", spread(shares, "%", 100)])

    def scaling(self) -> None:
        _ = self.model  # Compiles the kernels.
        costs = []
        for count in (self.subjects, 10 * self.subjects):
            out, cache = self.folder / f"study-{count}", str(self.folder / f"cache-{count}")
            study = SPIKEWISE, "study", self._table(count), *self._options, "--folds", 2, "--out", out
            costs.append(cost := run(*study, XDG_CACHE_HOME=cache))
            measured = f"{figure(cost.seconds)} s, {figure(cost.megabytes)} MB in its largest process"
            print_row([f"`study` of {count:,} scans: two folds, one epoch, cold cache", measured])
        seconds, megabytes = (figure(large / small) for small, large in zip(*costs, strict=True))
        print_row(["ten times the cohort", f"{seconds}× the time, {megabytes}× the memory"])

    @cached_property
    def model(self) -> Path:
        self._train("trained")
        return self.folder / "trained" / "model.safetensors"

    @property
    def _options(self) -> tuple[object, ...]:
        return "--label", "label", "--space", "standard", "--voxel-size", self.voxel_size, "--epochs", 1

    def _train(self, out: str, **environment: str) -> Cost:
        table = self._table(TRAINED_SUBJECTS)
        return run(SPIKEWISE, "train", table, *self._options, "--out", self.folder / out, **environment)

    def _table(self, count: int) -> Path:
        table = self.folder / f"cohort-{count}.csv"
        if not table.exists():
            files = with_torch("write_scans", table.with_suffix(""), count, self.voxel_size)
            rows = [f"{row},{file.relative_to(self.folder)},{row % 2}\n" for row, file in enumerate(files)]
            table.write_text("".join(["subject,path,label\n", *rows]))
        return table


ROWS = ("help", "predict", "compile", "loading", "scaling")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=ROWS, metavar="ROW", help=f"of {', '.join(ROWS)}")
    add("--subjects", type=int, default=140, help="the smaller cohort; default: 140")
    add("--voxel-size", type=float, default=4, help="of the cohorts and the model, in mm; default: 4")
    add("--rounds", type=int, default=3, help="default: 3")
    given = parser.parse_args(arguments)
    print_header("Whole commands", ["work", "cost (median and range, where repeated)"])
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = str(Path(folder, "cache"))
        bench = Bench(Path(folder), given.subjects, given.voxel_size, given.rounds)
        for row in given.rows:
            getattr(bench, row)()


if __name__ == "__main__":
    main()
