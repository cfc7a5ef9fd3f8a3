"""TensorFlow's checkpoints and graphs, read without TensorFlow."""
