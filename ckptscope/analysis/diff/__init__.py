"""What differs between two models: `weights.diff_weights` and `activations.diff_activations`."""
