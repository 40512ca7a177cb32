import os
import signal
import threading
import time

import psutil
import pytest

from spikewise.errors import SpikewiseError
from spikewise.parallel.processes import ATTEMPTS, run_in_processes


def log_start(file):
    with file.open("a") as log:
        log.write(f"{os.getpid()}\n")


def starts(file):
    return list(map(int, file.read_text().split())) if file.exists() else []


def test_a_killed_process_costs_only_its_own_call(tmp_path):
    victim, bystander = tmp_path / "victim", tmp_path / "bystander"

    def work(file, place):
        log_start(file)
        while file == victim and len(starts(victim)) == 1:
            if starts(bystander):
                os.kill(os.getpid(), signal.SIGKILL)
        while len(starts(victim)) < 2:
            time.sleep(0.01)

    run_in_processes(work, [victim, bystander], "ab")
    assert (len(starts(victim)), len(starts(bystander))) == (2, 1)


def test_a_call_that_always_dies_is_given_up(tmp_path):
    def die(file, place):
        log_start(file)
        os._exit(9)

    with pytest.raises(SpikewiseError, match=r"lack of memory.*fewer --jobs"):
        run_in_processes(die, [tmp_path / "log"], "a")
    assert len(starts(tmp_path / "log")) == ATTEMPTS


def test_an_error_is_passed_on_and_ends_the_other_calls(tmp_path):
    endless, failing, later = (tmp_path / name for name in "abc")

    def work(file, place):
        log_start(file)
        if file == endless:
            threading.Event().wait()
        while not starts(endless):
            time.sleep(0.01)
        raise SpikewiseError("as it was raised")

    with pytest.raises(SpikewiseError, match=r"^as it was raised$"):
        run_in_processes(work, [endless, failing, later], "ab")
    assert not psutil.pid_exists(*starts(endless))
    assert not starts(later)
