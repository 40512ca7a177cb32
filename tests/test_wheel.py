"""The wheel holds the whole package, and runs away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.study.cohorts import read_metrics, read_report, write_archive

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    return wheel


def test_it_holds_every_file_of_the_package_and_nothing_else(wheel):
    files = [file for file in (ROOT / "src").rglob("*") if file.is_file() and "__pycache__" not in file.parts]
    with ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {file.relative_to(ROOT / "src").as_posix() for file in files}
    assert {"spikewise/py.typed", "spikewise/report/templates/study.html"} <= packed


def test_its_command_writes_a_report_outside_the_checkout(wheel, tmp_path):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", site, wheel)
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import spikewise; print(spikewise.__file__)", **away).startswith(
        str(site)
    )

    study = [
        "study",
        write_archive(tmp_path / "a.npz"),
        "--models=linear",
        "--folds=2",
        "--jobs=1",
        "--out=out",
    ]
    assert "report.html" in run(site / "bin" / "spikewise", *study, **away)
    assert "<style" in read_report(tmp_path / "out")
    assert read_metrics(tmp_path / "out")["models"]["linear"]["auc"]["value"] > 0.9
