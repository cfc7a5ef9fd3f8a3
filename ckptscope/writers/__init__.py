"""A `Model` to files."""
