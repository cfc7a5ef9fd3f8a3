"""What a model stores, listed and arranged by scope."""
