"""The output of `check`."""
