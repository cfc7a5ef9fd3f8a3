"""Statistics of one tensor, and the distance between two."""
