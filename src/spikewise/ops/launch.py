"""Compiling every kernel ahead of its first use."""

from importlib import import_module


def compile_kernels() -> None:
    """Fill Numba's cache, so that worker processes load the kernels instead of each compiling them."""
    for module in ("attention.cpu", "synapse.cpu"):  # These import the others.
        import_module(f"spikewise.ops.{module}")
    import_module("spikewise.ops.jit.launch").compile_imported()
