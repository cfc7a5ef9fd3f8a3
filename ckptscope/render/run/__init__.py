"""The output of `run`."""
