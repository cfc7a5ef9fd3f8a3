"""Adapters for the ATen ops of `torch.export`."""
