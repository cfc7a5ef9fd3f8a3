"""Quantized weights in files of named tensors. A scheme is a module here, with `RULES`."""
