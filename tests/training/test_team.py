"""Two CPU processes that train one model over gloo, on the loopback address."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from spikewise.errors import SpikewiseError
from spikewise.training.launch import lead_team
from spikewise.training.team import Team
from tests.study.cohorts import TINY, read_predictions, run, write_archive
from tests.study.test_workers import epochs_done, is_gone, results, wait_for

SPIKEWISE = [sys.executable, "-m", "spikewise"]


@pytest.fixture(autouse=True)
def loopback(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def begin(command, **variables):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(list(map(str, command)), env=os.environ | variables, **options)


def finish(process, status=0):
    try:
        said = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert status is None or process.returncode == status, said
    assert "Traceback" not in said, said
    return said


@pytest.mark.parametrize(("count", "size"), [(8, 2), (7, 3), (1, 2)])
def test_each_sample_is_in_exactly_one_share(count, size):
    shares = [Team(rank=rank, size=size).share(np.arange(count)) for rank in range(size)]
    assert np.concatenate(shares).tolist() == list(range(count))
    assert np.ptp(list(map(len, shares))) <= 1


def test_a_batch_too_small_to_share_is_refused_before_the_folder_is_claimed(tmp_path):
    with pytest.raises(SystemExit), Team(size=9).active():
        said = run("train", write_archive(tmp_path / "a.npz"), *TINY, "--out", tmp_path / "out", fails=True)
        raise SystemExit  # there are no followers to dismiss
    assert "cannot be shared among 9" in said
    assert not (tmp_path / "out").exists()


def test_inherited_slurm_variables_make_no_team(monkeypatch):
    for name, value in {"NTASKS": 4, "STEP_NUM_TASKS": 4, "NTASKS_PER_NODE": 4, "PROCID": 3}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    with lead_team("cpu") as team:
        assert (team.rank, team.size) == (0, 1)


@pytest.mark.slow
def test_a_count_that_is_not_the_launchers_is_refused(monkeypatch):
    for name in ("NTASKS", "STEP_NUM_TASKS", "NTASKS_PER_NODE"):
        monkeypatch.setenv(f"SLURM_{name}", "4")
    with pytest.raises(SpikewiseError, match="--ntasks-per-node is 4"), lead_team("cpu", 2):
        pass


@pytest.mark.slow
def test_a_step_equals_one_processs_step_on_the_joined_batch(tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    finish(begin([sys.executable, "-m", "tests.training.teamwork", tmp_path]))
    assert (tmp_path / "passed").exists()


@pytest.mark.slow
def test_devices_torchrun_and_srun_resume_one_another_and_equal_an_unbroken_run(tmp_path):
    data, out = write_archive(tmp_path / "a.npz", (61, 13, 11)), tmp_path / "out"
    train = ["train", data, "--device", "cpu", "--epochs", 16, *TINY]
    two = [*SPIKEWISE, *train, "--devices", 2]

    process = begin([*two, "--out", out], SLURM_NTASKS="4", SLURM_PROCID="0")  # as in a batch script
    wait_for(lambda: epochs_done(out) >= 2 or process.poll() is not None)
    (follower,) = psutil.Process(process.pid).children()
    follower.kill()
    assert "processes has ended" in finish(process, status=None)
    assert 2 <= epochs_done(out) < 16

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    said = finish(begin([*torchrun, "-m", "spikewise", *train, "--out", out]))
    assert said.count("among 2 processes") == said.count("Wrote ") == 1
    assert len(set(read_predictions(out)["path"])) == len(read_predictions(out)) == 11

    job = {"SLURM_NTASKS": "2", "SLURM_STEP_NUM_TASKS": "2", "SLURM_NTASKS_PER_NODE": "1"}
    job |= {"SLURM_LOCALID": "0", "MASTER_PORT": free_port()}
    command = [*SPIKEWISE, *train, "--devices", 1, "--out", tmp_path / "unbroken"]
    nodes = [begin(command, SLURM_PROCID=node, SLURM_NODEID=node, **job) for node in "01"]
    assert [bool(finish(node)) for node in nodes] == [True, False]
    assert results(out) == results(tmp_path / "unbroken")


@pytest.mark.slow
def test_the_leaders_refusal_is_said_once_and_ends_the_follower(tmp_path):
    process = begin([*SPIKEWISE, "train", tmp_path / "none.npz", "--devices", 2, "--out", tmp_path / "out"])
    wait_for(psutil.Process(process.pid).children)
    followers = psutil.Process(process.pid).children()
    assert finish(process, status=1).count("Error:") == 1
    wait_for(lambda: all(map(is_gone, followers)))
