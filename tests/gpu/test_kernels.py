"""The Triton kernels in Triton's interpreter, compiled ahead of time, and on CUDA where there is one."""

import copy
import os
import re
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import spikewise as sw
from benchmarks import gpu_parity
from benchmarks.gpu_parity import kernels_on
from spikewise.nn import LIF, Fire, Leaf, Synapse, reference_path
from spikewise.nn.backends import Fusable
from spikewise.ops.cuda import guard

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def hide_other_packages():
    sys.modules.update(dict.fromkeys(["numba", "llvmlite", "nibabel", "nilearn", "pydantic", "lightning"]))


@pytest.fixture(scope="module")
def interpret():
    """Calls a function in a process of its own, since Triton picks its interpreter when it is imported."""
    with ProcessPoolExecutor(1, get_context("spawn"), hide_other_packages) as process:
        with mock.patch.dict(os.environ, TRITON_INTERPRET="1"):
            process.submit(int).result()
        yield lambda *call: process.submit(*call).result()


@pytest.mark.parametrize("name", gpu_parity.CHECKS)
def test_interpreted_kernels_match_the_reference(interpret, name):
    interpret(gpu_parity.run, name, "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("name", gpu_parity.CHECKS)
def test_kernels_match_the_reference_on_cuda(name):
    gpu_parity.run(name, "cuda")


@pytest.mark.parametrize("architecture", ["80", "90"])
def test_every_kernel_compiles_ahead_of_time(architecture):
    script, environment = Path(__file__).with_name("compile_ahead.py"), os.environ | {"TRITON_INTERPRET": "0"}
    names = subprocess.check_output([sys.executable, script, architecture], text=True, env=environment)
    sources = "".join(path.read_text() for path in ROOT.glob("src/spikewise/ops/*/cuda.py"))
    assert set(names.split()) == set(re.findall(r"@kernel\ndef (\w+)", sources)) != set()


def with_faulty_kernel(faulty, fault):
    """The warnings of two training passes, whose results must be the reference's."""
    from spikewise.ops.cuda import autograd

    sound = getattr(autograd, faulty)

    def kernel(*arguments):
        if fault == "compile":
            raise RuntimeError("source listing\nptxas failed")
        sound(*arguments)
        arguments[fault].view(-1)[-1] += 1

    model, images = gpu_parity.small_model("vt-snn-xnor", "cpu")
    with (
        mock.patch.object(autograd, faulty, kernel),
        mock.patch.multiple(guard, passed={"earlier"}, failures=[]),
        mock.patch.object(Fusable, "interpreted", True),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        for _ in range(2):
            gpu_parity.compare_steps(copy.deepcopy(model), images)
    return [str(warning.message) for warning in caught if "spikewise" in str(warning.message)]


@pytest.mark.parametrize(
    ("faulty", "fault", "cause"),
    [
        ("pool_trains", 1, "the output is off by 1"),
        ("recentre", 0, "the current's gradient is off by 1"),
        ("attend_backward", 2, "the gradient of V is off by 1"),
        ("fire", "compile", "(RuntimeError: ptxas failed)"),
    ],
)
def test_a_faulty_kernel_gives_way_to_the_reference_with_one_message(interpret, faulty, fault, cause):
    (message,) = interpret(with_faulty_kernel, faulty, fault)
    assert cause in message


def own_dynamics_run_as_written():
    def graded(current, membrane):
        return (current + membrane).sigmoid(), current

    current = torch.randn(3, 2, 4, 5, requires_grad=True)
    with kernels_on("cpu"):
        assert Leaf(5, 6, neuron=graded)(current).frac().all()
        Fire(LIF(None, surrogate=lambda excess: torch.full_like(excess, 7)))(current[:1]).sum().backward()
    assert (current.grad[0] == 7).all()


def steps_pass_gradients_through_membranes():
    layer, current, state = Fire(), torch.randn(2, 3, 4, requires_grad=True), {}
    with kernels_on("cpu"):
        stepwise = torch.cat([layer(step[None], state) for step in current])
        torch.testing.assert_close(
            *(torch.autograd.grad(s.sum(), current) for s in (stepwise, layer(current)))
        )


def first_use_leaves_no_trace():
    """It may come in inference mode, or inside a backward pass, and it draws no random numbers."""
    layer, current = Fire(), torch.randn(2, 3, 11, requires_grad=True)
    random_state = torch.get_rng_state()
    with kernels_on("cpu"), mock.patch.object(guard, "passed", set()):
        with torch.inference_mode():
            layer(current)
        checkpoint(layer, current, use_reentrant=True).sum().backward()
        assert len(guard.passed) == 2
    assert torch.equal(torch.get_rng_state(), random_state)


def backward_keeps_only_the_current_and_a_byte_for_each_window():
    leaf, images, sizes = Leaf(1, 8, Synapse((3, 3)), pool="max"), torch.randn(1, 2, 8, 8, 1), []
    with kernels_on("cpu"), torch.autograd.graph.saved_tensors_hooks(lambda x: sizes.append(x.nbytes), id):
        windows = leaf(images, None, 4).numel()
    assert sum(sizes) == images.nbytes + leaf.weight.nbytes + 8 * images.nbytes + windows + 4 * 8 * 4


class Waits(TorchDispatchMode):
    """Counts the operations for which a GPU's host would have to wait."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name = operation.overloadpacket.__name__
        masked = name.startswith("index") and any(
            index is not None and index.dtype == torch.bool
            for index in (arguments[1] if isinstance(arguments[1], list | tuple) else ())
        )
        self.count += masked or name in ("_local_scalar_dense", "item", "is_nonzero", "nonzero", "equal")
        return operation(*arguments, **(keywords or {}))


def the_host_waits_only_once_for_each_step_of_early_exit():
    model, images = gpu_parity.small_model("vt-snn-xnor", "cpu")
    with kernels_on("cpu"):
        with Waits() as waits:
            model(images).sum().backward()
        assert waits.count == 0
        with Waits() as waits:
            steps = sw.infer(model.eval(), images, lambda logits, step: torch.arange(len(logits)) == 0).steps
    assert steps.tolist() == [1, 2, 3]
    assert waits.count == 3  # The check for NaN, and after the first two steps.


def an_export_holds_only_pytorchs_own_operations():
    leaf, inputs = Leaf(4, 8).eval(), torch.randn(2, 3, 4)
    with kernels_on("cpu"):
        program = torch.export.export(leaf, (inputs,))
    assert "spikewise" not in program.graph_module.code
    with reference_path(leaf):
        assert torch.equal(program.module()(inputs), leaf(inputs))


@pytest.mark.parametrize(
    "scenario",
    [
        own_dynamics_run_as_written,
        steps_pass_gradients_through_membranes,
        first_use_leaves_no_trace,
        backward_keeps_only_the_current_and_a_byte_for_each_window,
        the_host_waits_only_once_for_each_step_of_early_exit,
        an_export_holds_only_pytorchs_own_operations,
    ],
)
def test_with_the_kernels(interpret, scenario):
    interpret(scenario)
