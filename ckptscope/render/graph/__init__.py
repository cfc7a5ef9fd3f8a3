"""The output of `graph`."""
