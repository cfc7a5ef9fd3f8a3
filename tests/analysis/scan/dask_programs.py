"""`dask scheduler` and `dask worker` as processes on 127.0.0.1. Nothing here may import ckptscope."""

import multiprocessing
import os
import sys
from contextlib import contextmanager
from importlib import import_module

_LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]

if "forkserver" in multiprocessing.get_all_start_methods():  # Importing Dask takes seconds, so do it once.
    _CONTEXT = multiprocessing.get_context("forkserver")
    _CONTEXT.set_forkserver_preload(
        ["numpy", "distributed.cli.dask_scheduler", "distributed.cli.dask_worker"]
    )
else:
    _CONTEXT = multiprocessing.get_context("spawn")


@contextmanager
def running(folder, program, *args, settings=None):
    """The program finds modules in `folder` first. `settings` are Dask's."""
    process = _CONTEXT.Process(target=_run, args=(str(folder), program, list(map(str, args)), settings or {}))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _run(folder, program, args, settings):
    import dask

    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    os.chdir(folder)
    os.environ["no_proxy"] = "*"
    sys.path.insert(0, folder)
    dask.config.set({"temporary-directory": folder, **settings})
    import_module(f"distributed.cli.dask_{program}").main([*_LOOPBACK, *args])
