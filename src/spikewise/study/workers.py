"""Running jobs side by side, with the same results however many run at once."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager

import torch
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from spikewise.errors import SpikewiseError
from spikewise.ops.launch import compile_kernels
from spikewise.progress import note, track
from spikewise.study.jobs import Job, NetworkJob
from spikewise.training.devices import resolve_device
from spikewise.training.memory import check_memory

_POLL_SECONDS = 0.2


class Workers:
    """Where jobs run. A `count` of None is one process for each core, or as many as fit in memory."""

    def __init__(self, device: str = "auto", count: int | None = None) -> None:
        self.device, self.count = resolve_device(device), count

    def at_once(self, jobs: Sequence[Job]) -> int:
        """How many of `jobs` to run at once. Raises if that many cannot fit in memory."""
        pending = [job for job in jobs if not job.is_done]
        count = min(self.count or (cpu_count() if self.device.type == "cpu" else 1), len(pending))
        networks = {repr(job.plan): job for job in pending if isinstance(job, NetworkJob)}
        if networks and self.device.type == "cpu":
            compile_kernels()  # once here, or every worker would
        for job in networks.values():
            count = self._fit_memory(job, count)
        return count

    def run(self, jobs: Sequence[Job], count: int) -> None:
        """Run the unfinished `jobs`, `count` at once. Each gets one thread, unless it is the only job."""
        pending = [job for job in jobs if not job.is_done]
        if len(pending) < len(jobs):
            note(f"Resuming: {len(jobs) - len(pending)} of {len(jobs)} jobs are already done.")
        if not pending:
            return
        with _progress([job for job in pending if isinstance(job, NetworkJob)]):
            if len(jobs) == 1:
                jobs[0].run(self.device)
                return
            parallel = Parallel(
                count, batch_size=1, max_nbytes=None, initializer=_end_with_parent, initargs=(os.getpid(),)
            )
            try:
                parallel(delayed(_run_on_one_thread)(job, self.device) for job in pending)
            except BrokenExecutor:
                raise SpikewiseError(
                    "A worker process was ended from outside, most likely for lack of memory. "
                    "Run the same command with fewer --jobs; finished work is kept."
                ) from None

    def _fit_memory(self, job: NetworkJob, count: int) -> int:
        plan = job.plan
        try:
            check_memory(plan.name, plan.settings, plan.recipe, len(job.split.train), self.device, count)
        except SpikewiseError:
            if self.count or count == 1:
                raise
            return self._fit_memory(job, count * 2 // 3)
        return count


def _run_on_one_thread(job: Job, device: torch.device) -> None:
    """The order of a sum depends on the thread count, and one rounding difference can flip a spike."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            job.run(device)
    finally:
        torch.set_num_threads(threads)


def _end_with_parent(parent: int) -> None:
    """A killed parent cannot stop its workers, and they would go on writing to a folder that is unlocked."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _progress(jobs: Sequence[NetworkJob]) -> Iterator[None]:
    """Show the epochs of all `jobs` as one bar, or as a line for each tenth of them in a log."""
    total, stop = sum(job.plan.recipe.epochs for job in jobs), threading.Event()

    def epochs() -> Iterator[int]:
        shown = 0
        while not stop.wait(_POLL_SECONDS):
            done = max(shown, sum(job.epochs_done for job in jobs))
            yield from range(shown + 1, done + 1)
            shown = done

    def show() -> None:
        for done in track(epochs(), "Training (epochs)", total):
            if not sys.stderr.isatty() and done * 10 % total < 10:
                note(f"Trained {done} of {total} epochs.")

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
