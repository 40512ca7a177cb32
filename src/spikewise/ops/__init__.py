"""The operations of a spiking network: each a plain PyTorch reference beside its kernels."""
