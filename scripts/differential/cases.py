"""A case is a model file with feeds and its framework's answers. A generator draws one from a seed."""

import io
import json
import lzma
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import ckptscope

GENERATORS = {}


class Case(NamedTuple):
    suffix: str
    data: bytes
    feeds: dict
    wanted: dict
    rtol: float = 1e-4
    atol: float = 1e-4
    steps: int = 0
    """By which integers may differ."""
    about: str = ""


class RefusedError(Exception):
    """The framework does not take what was drawn."""


def cases(*names):
    def register(generator):
        GENERATORS.update(dict.fromkeys(names, generator))
        return generator

    return register


def difference(case, device, folder):
    """None if ckptscope gives the case's answers."""
    path = Path(folder, f"model{case.suffix}")
    path.write_bytes(case.data)
    try:
        with ckptscope.open(path) as model:
            names = None if "output 0" in case.wanted else list(case.wanted)
            results = ckptscope.Session(model, device).run(names, case.feeds)
    except ckptscope.CkptscopeError as error:
        return str(error)
    for (name, want), got in zip(case.wanted.items(), results, strict=True):
        got = (
            got.astype("f4")
            if got.dtype.name == "bfloat16"
            else got.astype("S")
            if got.dtype == object
            else got
        )
        if (got.dtype.kind, got.shape) != (want.dtype.kind, want.shape) or (
            got.dtype != want.dtype and got.dtype.kind != "S"
        ):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        if want.dtype.kind in "fc":
            agree = np.isclose(got, want, case.rtol, case.atol, equal_nan=True)
        else:
            agree = abs(got.astype("i8") - want) <= case.steps if case.steps else got == want
        if not np.all(agree):
            return f"{name}: {np.sum(~agree)} differ, as {got[~agree][:3]} from {want[~agree][:3]}"
    return None


def save(path, named):
    """Solid, as the files of one framework are much alike."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, case in named.items():
            arrays = io.BytesIO()
            np.savez(arrays, *case.feeds.values(), *case.wanted.values())
            head = case._replace(data=None, feeds=[*case.feeds], wanted=[*case.wanted], about="")
            for suffix, data in (
                ("json", json.dumps(head)),
                ("model", case.data),
                ("npz", arrays.getvalue()),
            ):
                archive.writestr(zipfile.ZipInfo(f"{name}.{suffix}"), data)
    path.write_bytes(lzma.compress(packed.getvalue(), preset=9))


def load(path):
    archive, named = zipfile.ZipFile(io.BytesIO(lzma.decompress(path.read_bytes()))), {}
    for name in (each.removesuffix(".json") for each in archive.namelist() if each.endswith(".json")):
        head = Case(*json.loads(archive.read(f"{name}.json")))
        arrays = iter(np.load(io.BytesIO(archive.read(f"{name}.npz"))).values())
        feeds, wanted = ({key: next(arrays) for key in keys} for keys in (head.feeds, head.wanted))
        named[name] = head._replace(data=archive.read(f"{name}.model"), feeds=feeds, wanted=wanted)
    return named
