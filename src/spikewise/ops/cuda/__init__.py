"""What the Triton kernels share. The kernels themselves are each operation's `cuda.py`."""
