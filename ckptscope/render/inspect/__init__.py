"""The output of `inspect`."""
