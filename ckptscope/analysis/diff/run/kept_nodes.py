"""The nodes to keep in float32, so that a simulated model is accurate enough."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ckptscope.analysis.diff.run.accuracy import GOOD_SQNR, Bounds, Noise
from ckptscope.analysis.diff.run.layer_errors import LayerError, LayerErrors
from ckptscope.analysis.diff.run.report import Keep
from ckptscope.analysis.diff.run.runner import Runner
from ckptscope.analysis.diff.run.trials import Trial

_MAX_LAYERS = 8
_FLOAT16_MAX = 65504


def nodes_to_keep(a: Runner, b: Runner, trial: Trial, layers: LayerErrors, bounds: Bounds) -> Keep | None:
    """The costliest layers, one after the other, until this sample is within the bounds."""
    assert b.simulation is not None
    wanted, globs, sqnr = a.visit(trial.a), list(b.simulation.keep), -np.inf
    least, steps = bounds.min_sqnr or GOOD_SQNR, layers.by_cost()[:_MAX_LAYERS]
    overflowing = [
        each for each in layers.layers if b.simulation.precision == "float16" and each.largest > _FLOAT16_MAX
    ]
    groups = [[*overflowing, *(each for each in layers.layers if any(e in overflowing for e in each.inputs))]]
    for group in filter(None, [*groups, *([each] for each in steps)]):
        globs = list(dict.fromkeys([*globs, *(name for each in group for name in _nodes_of(each))]))
        found = b.simulating(replace(b.simulation, keep=globs)).visit(trial.b)
        pairs = (
            pair
            for pair in zip(wanted, found, strict=True)
            if getattr(pair[0], "dtype", np.dtype("O")).kind == "f"
        )
        if (sqnr := min((Noise.in_output(*pair).sqnr for pair in pairs), default=np.inf)) >= least:
            break
    return Keep(globs, sqnr, sqnr >= least) if globs != [*b.simulation.keep] else None


def _nodes_of(layer: LayerError) -> Iterator[str]:
    """From its main node to its end."""
    each, names = layer.at.a, []
    while each.node is not None:
        names.append(glob.escape(each.node.name))
        if each is layer.at.layer:
            break
        each = each.parents[0]
    return reversed(names)
