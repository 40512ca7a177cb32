"""The code blocks of the README, the tutorial and the page on extending run as they are written."""

import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from spikewise.cli.app import COMMANDS, main
from spikewise.data.synthetic import write_demo_cohort

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
COHORT, NEW = 8, 2
# Click takes these for the options that a page leaves out, so that the page's own words need no change.
SMALL = {"voxel_size": 12, "folds": 2, "epochs": 2, "jobs": 1}


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.M | re.S)
    return [(language, code) for language, code in found if language in languages]


def run_line(program, *arguments):
    """Installing and make's targets have tests of their own, so here they only have to exist."""
    if program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "pip":
        extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"][
            "optional-dependencies"
        ]
        assert arguments in [("install", "."), *(("install", f".[{extra}]") for extra in extras)]
    else:
        assert program == "spikewise"
        defaults = dict.fromkeys(COMMANDS, SMALL)
        result = CliRunner().invoke(main, arguments, catch_exceptions=False, default_map=defaults)
        print(result.output)
        assert result.exit_code == 0
        assert "\x1b" not in result.output and "\r" not in result.output
        assert re.search("^Wrote |^No problems found", result.output.strip().split("\n\n")[-1], re.M)


def follow(page):
    names = {}
    for number, (language, code) in enumerate(blocks(page, "sh", "python")):
        if language == "python":
            Path(script := f"block_{number}.py").write_text(code, encoding="utf-8")
            names = runpy.run_path(script, names, "__main__")
        else:
            for words in filter(None, (shlex.split(line, comments=True) for line in code.splitlines())):
                run_line(*words)
    return names


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    return write_demo_cohort(tmp_path_factory.mktemp("heads"), COHORT + NEW, jobs=1)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bring_cohort(heads, page):
    """What the page takes its reader to have: raw scans, tables with the columns it shows, and new scans."""
    shutil.copytree(heads.parent / "scans", "scans")
    table = pd.read_csv(heads).replace("atrophy", "patient")
    table = table.assign(age=60 + table.index, sex=["FFMM"[row % 4] for row in table.index])
    [(_, shown)] = blocks(page, "csv")
    table = table[shown.splitlines()[0].split(",")]
    table[:COHORT].to_csv("participants.csv", index=False)
    table[COHORT:].to_csv("other.csv", index=False)
    Path("new_scans").mkdir()
    for path in table["path"][COHORT:]:
        shutil.copy(path, "new_scans")


def test_the_readme(heads):
    bring_cohort(heads, "README.md")
    names = follow("README.md")
    assert Path("study/report.html").is_file()
    assert pd.read_csv("new.csv")["prediction"].isin(["control", "patient"]).tolist() == [True] * NEW
    assert names["result"].probabilities.shape == (2, 2)


def test_the_tutorial(heads):
    bring_cohort(heads, "docs/tutorial.md")
    names = follow("docs/tutorial.md")
    assert names["table"]["prediction"].tolist() == pd.read_csv("new.csv")["prediction"].tolist()
    named = re.findall(r"`((?:study|external)/[\w.]+)`", (ROOT / "docs/tutorial.md").read_text("utf-8"))
    assert named and [path for path in named if not Path(path).exists()] == []
    assert len(list(Path("maps").glob("*_evidence.nii.gz"))) == NEW
    assert Path("exported/model.onnx").is_file()


def test_the_new_model_and_kernel():
    assert {"build_conv", "scale_rows"} <= set(follow("docs/extending.md"))  # the page has its own assertions
