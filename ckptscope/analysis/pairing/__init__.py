"""Which tensor of one model is which of another."""
