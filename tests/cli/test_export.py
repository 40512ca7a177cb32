import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import spikewise
from spikewise.cli.app import main
from spikewise.data.scans import to_image
from spikewise.data.synthetic import synthetic_head

EXAMPLE = Path(__file__).parents[2] / "examples" / "onnx_predict.py"
WITHOUT_TORCH = (
    "import runpy, sys; sys.modules.update(torch=None, spikewise=None); "
    "del sys.argv[0]; runpy.run_path(sys.argv[0])"
)
MARKUP = "<b>\n# x"


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def example(*arguments):
    line = [sys.executable, "-c", WITHOUT_TORCH, EXAMPLE, *arguments]
    return subprocess.run(line, capture_output=True, encoding="utf-8", check=False)


def test_without_the_extra_it_names_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    result = command("export", "model.safetensors", "--out", tmp_path / "out")
    assert result.exit_code == 1 and 'pip install ".[onnx]"' in result.stderr
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two raw synthetic heads, what `prepare` makes of them, a model for them and its export."""
    folder = tmp_path_factory.mktemp("export")
    (folder / "raw").mkdir()
    for seed in range(2):
        head, _ = synthetic_head(np.random.default_rng(seed), atrophy=0.9 * seed)
        to_image(head).to_filename(folder / "raw" / f"{seed}.nii")
    assert command("prepare", folder / "raw", "--out", folder / "prepared", "--voxel-size", 8).exit_code == 0
    classifier = spikewise.SpikingClassifier(voxel_size=8, width=16, depth=1, heads=2, epochs=4)
    classifier.fit(sorted((folder / "raw").iterdir()), ["control", MARKUP]).save(folder / "model.safetensors")
    result = command("export", folder / "model.safetensors", "--out", folder / "out")
    assert (result.exit_code, result.stdout) == (0, "") and "model.onnx" in result.stderr
    return folder


@pytest.mark.slow
def test_the_example_answers_as_predict_does_without_torch(folder):
    result = example(folder / "out", folder / "prepared" / "0.nii.gz", folder / "prepared" / "1.nii.gz")
    assert result.returncode == 0, result.stderr
    ours = pd.read_csv(io.StringIO(result.stdout)).drop(columns="path")
    expected = spikewise.load(folder / "model.safetensors").predict(folder / "raw")
    pd.testing.assert_frame_equal(ours, expected[ours.columns], check_dtype=False, atol=2e-3)
    assert abs(ours["p_control"].diff()[1]) > 0.01


@pytest.mark.slow
def test_the_example_refuses_a_scan_that_is_not_prepared(folder):
    result = example(folder / "out", folder / "raw" / "0.nii")
    assert result.returncode == 1 and "--space raw --voxel-size 8" in result.stderr


@pytest.mark.slow
def test_the_files_hold_no_paths_or_hashes_and_class_names_stay_text(folder):
    files = {file.name: file.read_bytes() for file in (folder / "out").iterdir()}
    assert set(files) == {"model.onnx", "preprocessing.json", "model-card.md"}
    first, second = spikewise.load(folder / "model.safetensors").digests
    for private in (folder, Path(spikewise.__file__).parent, Path(torch.__file__).parent, first, second):
        assert not any(str(private).encode() in content for content in files.values())
    assert json.loads(files["preprocessing.json"])["classes"] == [MARKUP, "control"]
    assert '\n\n    0: "<b>\\n# x" (positive)\n    1: "control"\n\n' in files["model-card.md"].decode()


@pytest.mark.slow
def test_a_card_that_the_user_has_edited_is_kept(folder, tmp_path):
    (tmp_path / "model.onnx").write_bytes((folder / "out" / "model.onnx").read_bytes())
    (tmp_path / "model-card.md").write_text("mine")
    result = command("export", folder / "model.safetensors", "--out", tmp_path)
    # The graph comes first, so it was not what differed: exporting again gives the same bytes.
    assert result.exit_code == 1 and "model-card.md exists" in result.stderr
    assert (tmp_path / "model-card.md").read_text() == "mine"
    assert not (tmp_path / "preprocessing.json").exists()
