"""Adapters from the nodes of each dialect to kernels."""
