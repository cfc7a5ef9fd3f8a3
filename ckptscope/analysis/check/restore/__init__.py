"""Whether a checkpoint restores into a graph."""
