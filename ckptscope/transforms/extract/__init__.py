"""Cutting a part out of a graph, as a graph that stands on its own."""
