"""Runs under hardship: other processes, kills, a full disk and an unkind environment."""

import errno
import os
import signal
import subprocess
import time
from contextlib import suppress
from itertools import count

import numpy as np
import psutil
import pytest
import torch

from spikewise.errors import SpikewiseError
from spikewise.study import workers
from spikewise.training import memory
from tests.study.cohorts import COMMAND, TINY, read_report, run, write_archive, write_cohort


def results(folder):
    """Every visible file but the report, whose layout depends on the fonts that a process has found."""
    files = [file for file in folder.iterdir() if file.is_file() and file.name != "report.html"]
    return {file.name: file.read_bytes() for file in files}


def epochs_done(out):
    return sum(tally.stat().st_size for tally in out.glob(".spikewise/jobs/*/epochs"))


def epochs_saved(out):
    """The epochs in the checkpoint of each job that has one."""
    saved = {}
    for file in out.glob(".spikewise/jobs/*/checkpoint.safetensors"):
        with suppress(FileNotFoundError):  # the job has just finished
            saved[file] = file.read_bytes().count(b"validation_accuracy")
    return saved


def kill_in_a_fold(process, out, victim):
    """Kill `victim()` once a job has some epochs to lose. Return what the command says as it completes."""
    wait_for(lambda: max(epochs_saved(out).values(), default=0) > 1 or process.poll())
    before = epochs_saved(out)
    victim().kill()

    def has_ended():
        assert all(epochs >= before.get(file, 0) for file, epochs in epochs_saved(out).items())
        return process.poll() is not None

    wait_for(has_ended)
    errors = process.stderr.read()
    assert process.returncode == 0 and "Traceback" not in errors, errors
    return errors


def busiest(processes):
    return max(processes, key=lambda process: process.cpu_times().user)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def start(command, out, jobs):
    """Start the command, and return once it has begun to train."""
    arguments = [*COMMAND, *map(str, command), "--out", out, "--jobs", str(jobs)]
    process = subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    assert any(line.startswith(("Cross-validating", "Training")) for line in process.stderr)
    return process


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "settings", "epochs", "kills"),
    [
        ("study", ["--folds", 3, "--models", "vt-snn-xnor,linear"], 48, 10),
        ("train", [], 12, 3),
        ("sweep", ["--set", "alpha=dot,0.3", "--seeds", 2], 48, 3),
    ],
)
def test_a_run_killed_at_random_moments_equals_an_unbroken_one(tmp_path, name, settings, epochs, kills):
    command = [name, write_archive(tmp_path / "a.npz", (96, 16, 16)), "--epochs", 12, *TINY, *settings]
    out, random = tmp_path / "killed", np.random.default_rng(0)
    for kill, moment in enumerate(np.sort(random.choice(epochs, kills, replace=False))):
        with start(command, out, jobs=2 if kill % 5 == 1 else 1) as process:
            wait_for(lambda: epochs_done(out) >= moment)  # noqa: B023
            time.sleep(random.uniform(0, 0.05))
            children = psutil.Process(process.pid).children()
            process.kill()
        assert process.returncode == -signal.SIGKILL
        wait_for(lambda: all(map(is_gone, children)))  # noqa: B023
    run(*command, "--out", out)
    run(*command, "--out", tmp_path / "unbroken")
    assert results(out) == results(tmp_path / "unbroken")


@pytest.mark.slow
def test_a_second_run_is_refused_and_a_killed_worker_changes_nothing(tmp_path):
    command = ["study", write_archive(tmp_path / "a.npz"), "--folds", 2, "--epochs", 40, *TINY]
    command += ["--models", "vt-snn-xnor"]
    with start(command, tmp_path / "out", jobs=2) as process:
        try:
            assert "in use by another" in run(*command, "--out", tmp_path / "out", fails=True)
            children = psutil.Process(process.pid).children
            errors = kill_in_a_fold(process, tmp_path / "out", lambda: busiest(children()))
        finally:
            process.kill()
    assert errors.count("continues in a new one") == 1
    run(*command, "--out", tmp_path / "unbroken")
    assert results(tmp_path / "out") == results(tmp_path / "unbroken")


@pytest.mark.slow
def test_two_jobs_in_an_ascii_locale_under_slurm_give_the_same_files(tmp_path):
    table = write_cohort(tmp_path / "data", ("témoin", "病気") * 12)
    command = ["study", table, "--label", "dx", "--folds", 2, "--epochs", 3, *TINY]
    run(*command, "--out", tmp_path / "plain")
    unkind = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "OMP_NUM_THREADS": "3"}
    unkind |= {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "1", "SLURM_JOB_ID": "7"}
    arguments = [*COMMAND, *map(str, command), "--out", tmp_path / "unkind", "--jobs", "2"]
    subprocess.run(arguments, env=os.environ | unkind, check=True)
    assert results(tmp_path / "unkind") == results(tmp_path / "plain")
    assert "病気" in read_report(tmp_path / "unkind")


@pytest.mark.slow
def test_workers_need_no_shared_memory(tmp_path):
    """Containers offer 64 MB of it, and joblib would put any array over 1 MB there."""

    class Probe:
        is_done = False

        def __init__(self, file):
            self.file, self.labels = file, np.zeros(2**20)

        def run(self, device):
            self.file.write_text(f"{type(self.labels).__name__} {os.getpid() != parent}")

    parent, files = os.getpid(), [tmp_path / name for name in "ab"]
    workers.Workers("cpu").run([Probe(file) for file in files], 2)
    assert [file.read_text() for file in files] == ["ndarray True"] * 2


def test_a_disk_that_fills_again_and_again_loses_nothing(tmp_path, monkeypatch):
    command = ["study", write_archive(tmp_path / "a.npz"), "--folds", 2, "--epochs", 2, *TINY]
    run(*command, "--out", tmp_path / "unbroken")
    for room in (0, 1, 2, 3, 4, 3, 5):
        writes = count()

        def fsync(descriptor, writes=writes, room=room):
            if next(writes) >= room:
                os.ftruncate(descriptor, 5)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", fsync)
            assert "Free some space" in run(*command, "--out", tmp_path / "out", fails=True)
    run(*command, "--out", tmp_path / "out")
    assert results(tmp_path / "out") == results(tmp_path / "unbroken")


def test_the_default_job_count_shrinks_to_the_memory_and_a_given_one_is_refused(tmp_path, monkeypatch):
    counts = []

    def record(self, jobs, at_once):
        counts.append(at_once)
        raise KeyboardInterrupt

    monkeypatch.setattr(workers, "cpu_count", lambda: 64)
    monkeypatch.setattr(workers.Workers, "run", record)
    monkeypatch.setattr(memory, "memory_limit", lambda device: 1.5e9)
    command = ["study", write_archive(tmp_path / "a.npz"), *TINY, "--out", tmp_path / "out"]
    assert "6 runs at once" in run(*command, jobs=6, fails=True)
    assert not (tmp_path / "out").exists()
    assert "Interrupted" in run(*command, jobs=None, fails=True)
    assert counts == [2]


@pytest.mark.parametrize(("jobs", "gpus"), [(None, [0, 1]), (4, [0, 1, 0, 1])])
def test_jobs_are_spread_over_the_gpus(monkeypatch, jobs, gpus):
    class Waiting:
        is_done = False

    places = []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(workers, "run_in_processes", lambda function, items, given: places.extend(given))
    pool, waiting = workers.Workers("auto", jobs, devices=2), [Waiting()] * 6
    pool.run(waiting, pool.at_once(waiting))
    assert places == [torch.device("cuda", index) for index in gpus]
    with pytest.raises(SpikewiseError, match="finds only 3"):
        workers.Workers("auto", jobs, devices=4)
