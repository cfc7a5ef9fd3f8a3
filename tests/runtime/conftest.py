import os

import pytest

from ckptscope.runtime.backend import CudaBackend
from scripts.strict_arrays import strict_backend

_GPU = [pytest.param("cuda", marks=pytest.mark.gpu)] if os.environ.get("CKPTSCOPE_TEST_GPU") else []


@pytest.fixture(params=["cpu", "stand-in", *_GPU])
def device(request):
    """What to pass as a session's `device`. Set CKPTSCOPE_TEST_GPU=1 to add a real GPU."""
    if request.param == "cuda":
        return CudaBackend(0, None, host_size=-1)
    return strict_backend() if request.param == "stand-in" else "cpu"
