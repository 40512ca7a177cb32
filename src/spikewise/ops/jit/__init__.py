"""What the CPU kernels are written with: pointers, vectors and one launcher, on Numba."""
