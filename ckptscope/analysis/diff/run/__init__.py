"""Running two models on one input, to find where their activations part.

Each run leaves only a small sketch of each activation. Activations are recognised by their sketchs, not by
their names. One that has no equal in the other model is harmless if all that it leads to agrees again, as
after a fused op; the first one from which the outputs never recover is the divergence.
"""

from ckptscope.analysis.diff.run.compare import diff_run
from ckptscope.analysis.diff.run.divergence import Compared, Divergence, RunDiff

__all__ = ["Compared", "Divergence", "RunDiff", "diff_run"]
