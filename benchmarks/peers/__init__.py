"""Our networks in other libraries, each set up for its best speed and loaded with our weights.

Every peer convolves a still image once rather than at each step, multiplies Kᵀ by V first, and folds batch
norm for inference. The PyTorch peers keep channels last. ONNX Runtime is faster with channels first and time
unrolled over the whole network, so it gets that.
"""
