"""The kernels in the company of threads, processes and other machines."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding as llvm
import numba
import pytest
import torch

import spikewise as sw
from spikewise.ops import bits
from spikewise.ops.jit import launch
from spikewise.ops.launch import compile_kernels


def frozen_and_images():
    torch.manual_seed(0)
    model, images = sw.create_model("vt-snn", depth=1), torch.randn(4, 1, 20, 20, 20)
    sw.nn.refresh_statistics(model, [images])
    return sw.freeze(model), images


def answer_in_worker(frozen, images):
    torch.ones(1 << 20).sum()  # large enough for PyTorch to share among its threads
    return frozen(images).tolist()


def test_two_threads_share_one_model():
    frozen, images = frozen_and_images()
    with ThreadPoolExecutor(2) as threads:
        answers = list(threads.map(frozen, [images] * 20))
    assert all(torch.equal(answer, frozen(images)) for answer in answers)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_worker_processes(start):
    frozen, images = frozen_and_images()
    expected = frozen(images).tolist()
    with multiprocessing.get_context(start).Pool(1) as workers:
        assert workers.apply_async(answer_in_worker, (frozen, images)).get(120) == expected


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


PACK = "import torch; from spikewise.ops.bits import pack; print(pack(torch.ones(1, 3))[0].item())"


def test_a_kernel_compiles_once_with_a_message(tmp_path):
    first, second = (python(PACK, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first.stdout == second.stdout == "7\n"
    assert "compiling" in first.stderr
    assert not second.stderr


def test_kernels_run_when_no_cache_folder_is_writable(tmp_path):
    (tmp_path / "file").touch()
    locked = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
    }
    assert python(PACK, **locked).stdout == "7\n"


def test_a_kernel_refuses_a_tensor_that_it_would_misread():
    with pytest.raises(TypeError, match=r"contiguous torch\.float32"):
        bits._pack(1, bits.Job(torch.zeros(8, dtype=torch.float64), torch.zeros(1, dtype=torch.uint8), 1, 1))


@pytest.mark.slow
def test_kernels_compile_to_neon_and_avx512():
    compile_kernels()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    targets = [("aarch64-linux-gnu", "neoverse-n1", ".4s"), ("x86_64-linux-gnu", "znver4", "%zmm")]
    for kernel in launch._kernels:
        source = numba.cfunc(kernel.signature, error_model="numpy")(kernel.body).inspect_llvm()
        assert "llvm.x86" not in source
        for triple, processor, vector_register in targets:
            machine = llvm.Target.from_triple(triple).create_target_machine(cpu=processor)
            module = llvm.parse_assembly(source)
            module.triple, module.data_layout = triple, str(machine.target_data)
            assembly = machine.emit_assembly(module)
            assert vector_register in assembly or kernel.body.__name__ not in ("respond", "attribute")
