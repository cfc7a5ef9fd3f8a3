"""Whether a model is sound, and whether a checkpoint restores into a graph."""
