"""What differs between two models: `weights.diff_weights` and `run.diff_run`."""
