"""Adapters for Keras layers, and for the functions between them."""
