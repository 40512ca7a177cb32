"""Running jobs side by side, with the same results wherever and however many run at once."""

import math
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from spikewise.data.cache import cache_folder
from spikewise.errors import SpikewiseError
from spikewise.ops.launch import compile_kernels
from spikewise.parallel.cluster import Cluster
from spikewise.parallel.processes import run_in_processes
from spikewise.progress import note, track
from spikewise.study.jobs import Job, NetworkJob
from spikewise.study.settings import Plan
from spikewise.training.devices import current_device, resolve_device, resolve_devices
from spikewise.training.memory import check_memory
from spikewise.training.team import active_team

_POLL_SECONDS = 0.5


class Workers:
    """Where jobs run: on `cluster` if there is one, else in `count` processes spread over `devices`.

    A `count` of None is one for each GPU, or one for each core as far as they fit in memory.
    """

    def __init__(
        self,
        device: str = "auto",
        count: int | None = None,
        devices: int | None = None,
        cluster: Cluster | None = None,
    ) -> None:
        self.count, self.cluster, self._device_name = count, cluster, device
        if cluster and devices:
            raise SpikewiseError(
                "--devices counts this machine's GPUs, but --scheduler sends the jobs to others. "
                "Leave it out, and start one Dask worker for each GPU."
            )
        if cluster and device not in ("auto", "cpu"):  # The workers need the device; this machine does not.
            list(cluster.map(resolve_device, [device], cache_folder()))
        self.devices = resolve_devices("cpu" if cluster else device, devices or 1)
        self.device = self.devices[0]
        self._default_count = devices or (cpu_count() if self.device.type == "cpu" else 1)

    def check_memory(self, plan: Plan, samples: int, at_once: int = 1) -> None:
        """Raise unless `at_once` runs fit. On a cluster, each job checks the machine that it lands on."""
        if not self.cluster:
            runs = math.ceil(at_once / len(set(self.devices)))
            check_memory(plan.name, plan.settings, plan.recipe, samples, self.device, runs)

    def at_once(self, jobs: Sequence[Job]) -> int:
        """How many of `jobs` to run at once. Raises if that many cannot fit in memory."""
        pending = [job for job in jobs if not job.is_done]
        count = min(self.count or self._default_count, len(pending))
        networks = {repr(job.plan): job for job in pending if isinstance(job, NetworkJob)}
        if networks and self.device.type == "cpu" and not self.cluster:
            compile_kernels()  # once here, or every worker would
        for job in networks.values():
            active_team().require_shares(len(job.split.train), job.plan.recipe.batch_size)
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
            if self.cluster:
                run = partial(_run_on_one_thread, device=self._device_name)
                list(self.cluster.map(run, pending, pending[0].folder.parent))
            elif len(jobs) == 1:
                with current_device(self.device):
                    jobs[0].run(self.device)
            elif count == 1:
                for job in pending:
                    _run_on_one_thread(job, self.device)
            else:
                run_in_processes(_run_on_one_thread, pending, (self.devices * count)[:count])

    def _fit_memory(self, job: NetworkJob, count: int) -> int:
        try:
            self.check_memory(job.plan, len(job.split.train), count)
        except SpikewiseError:
            if self.count or count == 1:
                raise
            return self._fit_memory(job, count * 2 // 3)
        return count


def _run_on_one_thread(job: Job, device: str | torch.device) -> None:
    """The order of a sum depends on the thread count, and one rounding difference can flip a spike."""
    device, threads = resolve_device(device), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1), current_device(device):
            job.run(device)
    finally:
        torch.set_num_threads(threads)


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
