"""The special functions of probability distributions."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ckptscope.runtime.arrays import HostArray
from ckptscope.runtime.context import OpContext
from ckptscope.runtime.kernels import gamma
from ckptscope.runtime.registry import tf_op


def _register(name: str, function: Callable[..., HostArray]) -> None:
    @tf_op(name, cpu_only=True)
    def in_float64(ctx: OpContext, first: HostArray, *others: HostArray) -> HostArray:
        return function(*(x.astype(np.float64) for x in (first, *others))).astype(first.dtype)


_register("Lgamma", gamma.log_gamma)
_register("Digamma", gamma.digamma)
_register("Polygamma", gamma.polygamma)
_register("Zeta", gamma.zeta)
_register("Igamma", partial(gamma.incomplete_gamma, upper=False))
_register("Igammac", partial(gamma.incomplete_gamma, upper=True))
_register("Betainc", gamma.incomplete_beta)
_register("Ndtri", gamma.normal_quantile)
_register("Erfinv", gamma.inverse_erf)
