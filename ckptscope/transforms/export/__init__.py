"""Selecting, renaming and casting a model's tensors into a new file."""
