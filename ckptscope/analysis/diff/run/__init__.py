"""Running two models on one input, to find the first activation that differs.

Each run leaves only a small sketch of each activation. Activations are recognised by their sketches, not by
their names. One that has no equal in the other model is harmless if all that it leads to agrees again, as
after a fused op; the first one from which the outputs never recover is the divergence.
"""
