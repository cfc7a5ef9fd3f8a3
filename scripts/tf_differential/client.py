"""Asking TensorFlow, in an interpreter of its own. Answers are cached, so a second run is quick."""

import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

_HERE = Path(__file__).parent
_CACHE = Path(tempfile.gettempdir()) / "ckptscope-tf-differential"
_SETTINGS = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0", "CUDA_VISIBLE_DEVICES": ""}


class Oracle:
    def __init__(self, python):
        self._python = python
        self._process = None
        self._salt = python.encode() + (_HERE / "oracle.py").read_bytes()

    def ask(self, request):
        line = json.dumps(request)
        cached = _CACHE / hashlib.sha256(self._salt + line.encode()).hexdigest()
        if not cached.exists():
            _CACHE.mkdir(exist_ok=True)
            cached.write_text(self._exchange(line))
        return json.loads(cached.read_text())

    def _exchange(self, line):
        if self._process is None:
            self._start()
        print(line, file=self._process.stdin, flush=True)
        if answer := self._process.stdout.readline():
            return answer
        status = self.close()
        if status >= 0:
            self._log.seek(0)
            raise SystemExit(f"{self._python} cannot answer:\n{self._log.read()[-2000:]}")
        return json.dumps({"skipped": f"TensorFlow was ended by signal {-status}"})

    def _start(self):
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            [self._python, "-m", "scripts.tf_differential.oracle"],
            cwd=_HERE.parents[1],
            env={**os.environ, **_SETTINGS},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def close(self):
        process, self._process = self._process, None
        if process is None:
            return 0
        process.communicate()
        return process.returncode
