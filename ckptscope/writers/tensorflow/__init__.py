"""TensorFlow's files: V2 checkpoints and frozen graphs."""
