"""Where new kernels come from: seeds, the tuner, and a model."""
