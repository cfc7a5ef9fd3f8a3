"""Generators for TFLite."""
