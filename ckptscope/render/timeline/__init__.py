"""The output of `timeline`."""
