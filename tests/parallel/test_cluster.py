"""A real Dask scheduler and two workers, on the loopback address."""

import json
import os
import socket
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from spikewise.data import prepare
from spikewise.data.cache import cache_folder
from spikewise.errors import SpikewiseError
from spikewise.ops.launch import compile_kernels
from spikewise.parallel import cluster, remote
from tests.data.scan_builders import write_standard_scan
from tests.study.cohorts import TINY, run, write_archive, write_cohort
from tests.study.test_workers import busiest, epochs_done, is_gone, kill_in_a_fold, results, start, wait_for

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Dask(NamedTuple):
    address: str
    scheduler: psutil.Process
    workers: list[psutil.Process]  # the nannies, which replace a worker that dies

    def jobs(self):
        """Each process that runs a job, with its worker as its parent."""
        family = [child for nanny in self.workers for child in nanny.children(recursive=True)]
        return [child for child in family if not is_gone(child) and "LokyProcess" in str(child.cmdline())]


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    """The workers have two threads each, and another folder and cache than the command."""
    from distributed import Client

    compile_kernels()  # once, and not in every job
    home, started = tmp_path_factory.mktemp("dask"), []

    def launch(*arguments):
        environment = os.environ | {"XDG_CACHE_HOME": str(home / "cache")}
        command = [sys.executable, "-m", "dask", *arguments, "--scheduler-file", "scheduler.json", *LOOPBACK]
        started.append(psutil.Popen(command, cwd=home, env=environment, stderr=subprocess.DEVNULL))

    try:
        launch("scheduler", "--port", "0")
        for _ in range(2):
            launch("worker", "--nthreads", "2")
        with Client(scheduler_file=home / "scheduler.json", set_as_default=False, timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield Dask(json.loads((home / "scheduler.json").read_text())["address"], started[0], started[1:])
        assert not (home / "cache").exists()
    finally:
        for process in reversed(started):
            with suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    member.kill()
            process.wait()


@pytest.mark.slow
def test_one_job_two_jobs_and_a_cluster_that_loses_a_worker_give_the_same_files(dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["study", write_cohort(Path("data")), "--label", "dx", "--folds", 2, "--epochs", 40, *TINY]
    command, out = [*command, "--models", "vt-snn-xnor"], Path("cluster")
    with start([*command, "--scheduler", dask.address], out, jobs=1) as process:
        try:
            kill_in_a_fold(process, out, lambda: busiest(dask.jobs()).parent())
        finally:
            process.kill()
    assert not list(out.glob("**/.partial-*"))
    for jobs in (1, 2):
        run(*command, "--out", jobs, jobs=jobs)
        assert results(Path(str(jobs))) == results(out)


@pytest.mark.slow
def test_scans_are_prepared_by_the_workers_into_the_commands_cache(dask, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scans = [write_standard_scan(Path(f"{seed}.nii"), seed) for seed in range(10)]
    scans[3].write_bytes(b"no scan")
    command = ["prepare", *scans, "--space", "standard", "--voxel-size", 8]
    with monkeypatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        patch.delattr(prepare, "_result_or_error")  # so that this process cannot do it
        said = run(*command, "--out", "cluster", "--scheduler", dask.address, fails=True)
    assert "Failed: 3.nii" in said and "9 of 10" in said
    assert len(list(Path("cache").glob("spikewise/scans/*.npy"))) == 9
    run(*command, "--out", "here", fails=True)
    assert results(Path("cluster")) == results(Path("here"))


@pytest.mark.slow
def test_a_device_that_the_workers_lack_is_refused_before_any_work(dask, tmp_path):
    command = ["study", tmp_path / "unread.csv", "--out", tmp_path / "out", "--scheduler", dask.address]
    assert "finds no such device" in run(*command, "--device", "cuda:99", fails=True)
    assert "one Dask worker for each GPU" in run(*command, "--devices", 2, fails=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_workers_with_other_versions_or_other_storage_are_refused(dask, tmp_path, monkeypatch):
    with cluster.use_cluster(dask.address, cache_folder()) as shared:
        unseen = tmp_path / "local"
        for changed, message in [
            ({"token": unseen / "token"}, r"does not share .*local\. Set XDG_CACHE_HOME"),
            ({"folder": unseen}, r"does not share .*local\. Run the command"),
        ]:
            with pytest.raises(SpikewiseError, match=message):
                list(replace(shared, origin=replace(shared.origin, **changed)).map(abs, [1], tmp_path))
        monkeypatch.setattr(Path, "write_bytes", lambda file, content: None)
        with pytest.raises(SpikewiseError, match="--out on shared storage"):
            list(shared.map(abs, [1], tmp_path))
    monkeypatch.setattr(remote, "version", lambda name: "0.0")
    with (
        pytest.raises(SpikewiseError, match=r"has spikewise .*, but this command has 0\.0"),
        cluster.use_cluster(dask.address, cache_folder()),
    ):
        pass


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["command", "scheduler"])  # the second is the cluster's last test
def test_no_job_outlives_the_command_or_the_scheduler(dask, tmp_path, killed):
    command = ["sweep", write_archive(tmp_path / "a.npz"), "--set", "alpha=0,1", "--seeds", 1, *TINY]
    with start([*command, "--epochs", 99_999, "--scheduler", dask.address], tmp_path / "out", 1) as process:
        try:
            wait_for(lambda: epochs_done(tmp_path / "out") or process.poll())
            jobs = dask.jobs()
            if killed == "scheduler":
                dask.scheduler.kill()
                wait_for(process.poll)
                assert process.stderr.read().startswith(f"Error: The scheduler at {dask.address} has gone.")
        finally:
            process.kill()
    assert jobs
    wait_for(lambda: all(map(is_gone, jobs)))


@pytest.mark.slow
def test_an_unreachable_scheduler_is_a_plain_error(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for address in (f"tcp://127.0.0.1:{closed.getsockname()[1]}", "odd://127.0.0.1"):
            said = run("study", "unread.csv", "--out", tmp_path / "out", "--scheduler", address, fails=True)
            assert said.startswith(f"Error: --scheduler {address}: no Dask scheduler answers")
    assert not (tmp_path / "out").exists()


def test_without_dask_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    said = run("prepare", "a.nii", "--out", tmp_path, "--scheduler", "tcp://127.0.0.1:0", fails=True)
    assert 'pip install ".[cluster]"' in said


def test_a_parcel_that_was_altered_is_not_opened(tmp_path):
    parcel = remote.Parcel.write(tmp_path / "parcel", abs, [-1, -2])
    assert parcel.run(1, Path.cwd()) == 2
    remote.Parcel.write(parcel.file, abs, [-1, -3])
    with pytest.raises(SpikewiseError, match="changed during the run"):
        parcel.run(1, Path.cwd())
