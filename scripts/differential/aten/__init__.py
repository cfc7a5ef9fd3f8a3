"""Generators for torch.export."""
