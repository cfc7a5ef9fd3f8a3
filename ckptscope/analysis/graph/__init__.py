"""Questions about a graph's structure."""
