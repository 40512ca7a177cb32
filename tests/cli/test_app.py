import errno
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from spikewise import __version__
from spikewise.cli.app import COMMANDS, main
from spikewise.errors import SpikewiseError


def run(*arguments):
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_an_example(command):
    assert f"\n  {command} " in run("--help").stdout
    assert f"spikewise {command}" in run(command, "--help").stdout.partition("Example")[2]


def test_no_summary_is_cut_short_in_the_list_of_commands():
    listed = CliRunner().invoke(main, ["--help"], terminal_width=78).stdout.partition("Commands:")[2]
    assert len(listed.strip().splitlines()) == len(COMMANDS) and "..." not in listed


def test_help_imports_no_heavy_package():
    code = "from spikewise.cli.app import main; main()"
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-c", code, "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "pydantic"}


def test_version():
    assert run("--version").stdout == f"spikewise {__version__}\n"


def test_a_mistyped_command_gets_the_nearest():
    result = run("predcit")
    assert result.exit_code == 2 and "'predict'" in result.stderr


@pytest.mark.parametrize(
    ("error", "status", "text"),
    [
        (SpikewiseError("[red]a.csv is empty."), 1, "Error: [red]a.csv is empty.\n"),
        (
            PermissionError(errno.EACCES, "Permission denied", "a.csv"),
            1,
            "Error: a.csv: Permission denied.\n",
        ),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "No space left on device. Free some space"),
        (MemoryError(), 1, "out of memory"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
)
def test_failures_end_in_a_message_and_a_status(monkeypatch, error, status, text):
    def fail(path, device):
        raise error

    monkeypatch.setattr("spikewise.inference.predictor.load", fail)
    result = run("predict", "model.safetensors", "scan.nii", "--out", "-")
    assert (result.exit_code, result.stdout) == (status, "")
    assert text in result.stderr
