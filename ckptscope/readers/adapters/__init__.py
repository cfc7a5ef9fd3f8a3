"""PEFT's adapters, applied to a base model as its weights are read."""
