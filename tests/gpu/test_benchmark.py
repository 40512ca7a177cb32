import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import runpy, sys
sys.modules.update(dict.fromkeys(["numba", "nibabel", "pydantic", "snntorch", "pytest"]))
runpy.run_module("benchmarks.gpu", run_name="__main__")
"""


@pytest.mark.slow
def test_the_gpu_benchmark_runs_in_the_interpreter_with_only_torch_triton_and_the_peer():
    options = ["--only", "speed", "--models", "xnor-vit-4-384", "--precisions", "bfloat16", "--rounds", "1"]
    report = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, *options],
        text=True,
        cwd=Path(__file__).parents[2],
        env=os.environ | {"TRITON_INTERPRET": "1"},
    )
    assert "say nothing about a GPU" in report
    assert report.count("| spikewise |") == report.count("| SpikingJelly |") == 2
