import io
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from spikewise.cli.app import main
from spikewise.inference.model_file import save_model
from tests.inference.saved_models import untrained, write_images
from tests.study.cohorts import write_archive


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model.safetensors", untrained())
    write_images(tmp_path / "images")


def predict(*arguments):
    return CliRunner().invoke(main, ["predict", "model.safetensors", *arguments], catch_exceptions=False)


def test_a_folder_gives_a_table_that_a_second_run_replaces():
    result = predict("images", "--out", "results/new.csv")
    assert (result.exit_code, result.stderr) == (0, "Wrote results/new.csv: 8 ok.\n")
    assert pd.read_csv("results/new.csv")["path"].tolist() == [f"images/{number}.png" for number in range(8)]
    assert predict("images/3.png", "--out", "results/new.csv").exit_code == 0
    assert len(pd.read_csv("results/new.csv")) == 1


def test_the_progress_bar_knows_how_many_rows_there_will_be(tmp_path, monkeypatch):
    bars = []
    monkeypatch.setattr("spikewise.data.inputs.track", lambda items, *bar: bars.append(bar) or items)
    result = predict("images", "missing.png", str(write_archive(tmp_path / "a.npz", (4, 2, 2))), "--out", "-")
    assert bars == [("Predicting", 17)] and len(result.stdout.splitlines()) == 1 + 17


def test_one_bad_input_among_a_hundred_costs_one_row_and_the_exit_status(tmp_path):
    (tmp_path / "bad.png").write_text("not an image")
    result = predict(*["images/0.png"] * 70, "bad.png", *["images/1.png"] * 29, "--out", "-")
    table = pd.read_csv(io.StringIO(result.stdout), dtype=str)
    assert table["status"].tolist() == ["ok"] * 70 + ["failed"] + ["ok"] * 29
    assert set(table["steps"].dropna()) <= {"1", "2", "3", "4"}
    assert result.exit_code == 1 and "bad.png" in result.stderr and "99 ok, 1 failed" in result.stderr
    assert not (tmp_path / "-").exists()


@pytest.mark.parametrize("out", ["notes.csv", "annotated.csv", "model.safetensors", "images", "earlier.csv"])
def test_nothing_of_the_users_is_overwritten(tmp_path, out):
    predict("images", "--out", "earlier.csv")
    pd.read_csv("earlier.csv").assign(checked="yes").to_csv("annotated.csv", index=False)
    (tmp_path / "notes.csv").write_text("path,diagnosis\n")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.*")}
    result = predict("earlier.csv", "--out", out)
    assert result.exit_code == 1 and result.stderr.startswith(f"Error: {out} ")
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*.*")}


def test_a_link_to_a_file_that_is_not_fetched_yet_is_kept(tmp_path):
    (tmp_path / "link.csv").symlink_to("elsewhere")
    assert predict("images", "--out", "link.csv").exit_code == 1
    assert (tmp_path / "link.csv").is_symlink()


@pytest.mark.slow
def test_an_ascii_locale_gives_utf8_and_no_heavy_package_is_imported():
    settings = {"width": 16, "heads": 2, "levels": True}  # as a study's default model is built
    save_model(Path("model.safetensors"), untrained(name="vt-snn-xnor", settings=settings))
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-X", "importtime", "-c", "from spikewise.cli.app import main; main()"]
    command += ["predict", "model.safetensors", "images", "--out", "-"]
    result = subprocess.run(command, env=os.environ | locale, capture_output=True, check=True)
    assert "p_é=1" in result.stdout.decode("utf-8")
    imported = {line.split("|")[-1].strip() for line in result.stderr.decode().splitlines()}
    assert "torch" in imported
    assert not imported & {
        "sklearn",
        "nilearn",
        "matplotlib",
        "scipy.stats",
        "torch._dynamo",
        "sympy",
        "triton",
    }
