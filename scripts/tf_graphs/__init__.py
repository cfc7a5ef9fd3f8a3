"""Whole graphs that real TensorFlow builds and runs, saved with its answers as fixtures."""
