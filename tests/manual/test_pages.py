"""The manual names all that there is, and builds."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

import spikewise as sw
from spikewise.cli.app import main
from spikewise.data.prepare import ScanSettings
from spikewise.models.registry import setting_names
from spikewise.study.settings import Design
from spikewise.training.recipe import Recipe

ROOT = Path(__file__).parents[2]
COMMANDS = typer.main.get_command(main).commands


def read(name):
    return (ROOT / name).read_text(encoding="utf-8")


def row_names(*pages):
    """What is set as code in the first column of the pages' tables."""
    cells = re.findall(r"^\|([^|]*)\|", "".join(read(f"docs/{page}.md") for page in pages), re.MULTILINE)
    return set(re.findall(r"`([^`]+)`", "".join(cells)))


def test_every_setting_of_a_run_has_a_row():
    keys = {*Design.model_fields, *ScanSettings.model_fields, *Recipe.model_fields}
    assert keys - row_names("settings", "training") == set()


def test_every_model_and_each_of_its_settings_has_a_row():
    names = {word for model in sw.list_models() for word in (model, *setting_names(model))}
    assert names - row_names("models") == set()


def test_every_public_name_is_in_the_api_reference():
    documented = {path.rpartition(".")[2] for path in re.findall(r"::: (\S+)", read("docs/api.md"))}
    assert set(sw.__all__) - documented == set()


def test_the_readme_links_every_page():
    pages = {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")}
    assert pages - set(re.findall(r"\]\((docs/[^)#]+)", read("README.md"))) == set()


def test_every_example_uses_only_options_that_its_command_has():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("recipes/*.toml")]
    texts = [page.read_text(encoding="utf-8") for page in pages] + [each.help for each in COMMANDS.values()]
    examples = re.findall(
        rf"spikewise ({'|'.join(COMMANDS)}) ([^`#\n]*)", "\n".join(texts).replace("\\\n", "")
    )
    assert {name for name, _ in examples} == set(COMMANDS)
    for name, arguments in examples:
        known = {"--help", *(option for parameter in COMMANDS[name].params for option in parameter.opts)}
        assert set(re.findall(r"--[a-z-]+", arguments)) <= known, f"spikewise {name} {arguments}"


def test_the_version_is_the_same_everywhere():
    assert tomllib.loads(read("pyproject.toml"))["project"]["version"] == sw.__version__
    assert f"\nversion: {sw.__version__}\n" in read("CITATION.cff")
    assert f"\n## {sw.__version__}\n" in read("CHANGELOG.md")


@pytest.mark.slow
def test_the_site_builds_with_no_broken_link_and_loads_nothing_from_elsewhere(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    pages = {page.stem: page.read_text(encoding="utf-8") for page in tmp_path.glob("*.html")}
    assert not re.findall(r'<(?:script|link|img)\b[^>]*"(?:https?:)?//[^>]*>', "".join(pages.values()))
    assert 'href="tutorial.html"' in pages["index"].partition("<article")[2]
    assert all(f'<h2 id="{name}">' in pages["commands"] for name in COMMANDS)
    assert "--voxel-size MM" in pages["commands"]
    assert 'id="spikewise.nn.Leaf"' in pages["api"]
