"""The one place where kernels are compiled, cached and spread over threads.

A kernel is a C function of (task, jobs, scratch). `jobs[0]` is a named tuple of its arguments, and
`scratch` is the thread's own memory. Tasks must not depend on the thread count, so results never do.
"""

import functools
import hashlib
import os
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, get_args

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types

from spikewise.ops.jit.buffers import CACHE_LINE
from spikewise.ops.jit.pointers import WORD, inline, primitive

JOB_BYTES = 1024
MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
NEVER_COMPILED = {"autograd", "cuda", "reference", "sharing", "transpose"}
"""Files and folders that no kernel here is made from, so that editing them recompiles nothing."""
_pool = threading.Lock()  # Numba's fallback threading layer aborts on concurrent launches.


def _stay_on_one_thread() -> None:
    """OpenMP's threads do not survive a fork: PyTorch would wait for them for ever, and Numba would abort."""
    torch.set_num_threads(1)
    _pool.acquire(blocking=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stay_on_one_thread)


@functools.cache
def _source_digest() -> str:
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [path for path in paths if not {path.stem, path.parent.name} & NEVER_COMPILED]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


def _cached(decorator: Callable[..., Any], function: Any, *signature: Any, **options: Any) -> Any:
    # Numba names its cache files after the function, and does not see changes to helpers in other files.
    function.__qualname__ = f"{function.__name__}_{_source_digest()}"
    try:
        return decorator(*signature, cache=True, **options)(function)
    except (RuntimeError, OSError):  # No folder is writable, or the disk is full.
        return decorator(*signature, **options)(function)


@primitive
def _take_task(typing: Any, words: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.atomic_rmw("add", builder.inttoptr(args[0], WORD.as_pointer()), WORD(1), "monotonic")

    return types.int64(types.int64), emit


@primitive
def _call(typing: Any, function: Any, task: Any, jobs: Any, scratch: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        callee = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [WORD] * 3).as_pointer())
        builder.call(callee, args[1:])

    return types.void(*[types.int64] * 4), emit


@inline
def items_of(task: int, each: int, items: int) -> range:
    """A task's part of the items that `split` shared out."""
    return range(task * each, min((task + 1) * each, items))


@inline
def _work(function: int, tasks: int, words: int, scratch: int) -> None:
    """The first word at address `words` counts the tasks taken, and the job follows it."""
    task = _take_task(words)
    while task < tasks:
        _call(function, task, words + 8, scratch)
        task = _take_task(words)


def _alone(function: int, tasks: int, words: int, scratch: int) -> None:
    _work(function, tasks, words, scratch)


def _together(function: int, tasks: int, words: int, scratch: int, share: int, threads: int) -> None:
    for thread in numba.prange(threads):
        _work(function, tasks, words, scratch + share * np.int64(thread))


@functools.cache
def _runner(parallel: bool, /) -> Any:
    if not parallel:
        return _cached(numba.njit, _alone, types.void(*[types.int64] * 4), nogil=True)
    threads = torch.get_num_threads()
    runner = _cached(numba.njit, _together, types.void(*[types.int64] * 6), nogil=True, parallel=True)
    numba.get_num_threads()
    torch.set_num_threads(threads)  # Starting Numba's pool resets the count that OpenMP shares with torch.
    return runner


class _Workspace(threading.local):
    """A calling thread's memory: the words of its job, then scratch for each thread that works on it."""

    size = threads = 0

    def reserve(self, scratch: int) -> tuple[memoryview, int]:
        """The job's bytes and their address."""
        if scratch > self.size:
            memory = np.empty(JOB_BYTES + scratch + CACHE_LINE, np.uint8)
            memory = memory[-memory.ctypes.data % CACHE_LINE :]
            self.size, self.job = scratch, (memory.data[:JOB_BYTES], memory.ctypes.data)
        return self.job

    def use(self, threads: int) -> None:
        if threads != self.threads:  # Numba keeps its count for each calling thread.
            numba.set_num_threads(threads)
            self.threads = threads


_workspace = _Workspace()


def _numba_type(annotation: Any) -> Any:
    if annotation in (int, float):
        return types.int64 if annotation is int else types.float64
    if get_args(annotation):
        return get_args(annotation)[1]
    return types.BaseTuple.from_types(
        [_numba_type(a) for a in annotation.__annotations__.values()], annotation
    )


def _is_record(annotation: Any) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, tuple)


class Kernel:
    """Compiled on first use. Call it with the number of tasks, a job and the floats of scratch it needs."""

    def __init__(self, body: Callable[..., None], job: type) -> None:
        self.body = body
        self.signature = types.void(
            types.int64, types.CPointer(_numba_type(job)), types.CPointer(types.float32)
        )
        # Opening the nested tuples at these indices, in turn, gives the job's words in order.
        fields, self.nested = [job], list[int]()
        while records := [index for index, field in enumerate(fields) if _is_record(field)]:
            self.nested.append(index := records[0])
            fields[index : index + 1] = fields[index].__annotations__.values()
        self.words = struct.Struct("q" + "".join("d" if field is float else "q" for field in fields))
        self.tensors = [(index, get_args(field)[2]) for index, field in enumerate(fields) if get_args(field)]

    @functools.cached_property
    def address(self) -> int:
        with numba.core.event.install_listener("numba:run_pass", _announcement):
            self.compiled = _cached(numba.cfunc, self.body, self.signature, error_model="numpy")
        return self.compiled.address

    def __call__(self, tasks: int, job: tuple[Any, ...], scratch: int = 0) -> None:
        values: list[Any] = [job]
        for index in self.nested:
            values[index : index + 1] = values[index]
        for index, dtype in self.tensors:
            if (tensor := values[index]) is None:
                values[index] = 0
            elif tensor.dtype is dtype and tensor.is_cpu and tensor.is_contiguous():
                values[index] = tensor.data_ptr()
            else:
                found = f"{tensor.dtype} on {tensor.device}"
                raise TypeError(f"A kernel needs contiguous {dtype} on the CPU, not {found}.")
        threads = min(torch.get_num_threads(), MOST_THREADS) if tasks > 1 else 1
        share = (4 * scratch // CACHE_LINE + 2) * CACHE_LINE
        words, address = _workspace.reserve(share * threads)
        self.words.pack_into(words, 0, 0, *values)
        if threads > 1 and _pool.acquire(blocking=False):
            try:
                runner = _runner(True)
                _workspace.use(threads)
                runner(self.address, tasks, address, address + JOB_BYTES, share, threads)
            finally:
                _pool.release()
        else:
            _runner(False)(self.address, tasks, address, address + JOB_BYTES)


class _Announcement(numba.core.event.Listener):
    """Explains the wait, once, if Numba compiles a kernel instead of loading it."""

    made = False

    def on_start(self, event: Any) -> None:
        if not self.made:
            self.made = True
            print("spikewise: compiling its CPU kernels, once for this installation.", file=sys.stderr)

    def on_end(self, event: Any) -> None:
        pass


_announcement = _Announcement()
_kernels: list[Kernel] = []


def kernel(job: type) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a kernel of a function whose arguments are the fields of the named tuple `job`."""

    def register(body: Callable[..., None]) -> Kernel:
        _kernels.append(Kernel(body, job))
        return _kernels[-1]

    return register


def compile_imported() -> None:
    for each in _kernels:
        _ = each.address
    _runner(False)
