"""Adapters for TFLite. Integer results are those of its reference kernels."""
