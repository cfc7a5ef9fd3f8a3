import pickle
from concurrent.futures import Executor, Future

import numpy as np
import pytest

from ckptscope.analysis.scan import scanner as scan
from ckptscope.analysis.scan.scanner import CancelledError, Job, Reducer, Scanner
from ckptscope.errors import ChecksumError, CorruptFileError
from ckptscope.model import DecodedStorage, MissingStorage, RawStorage, Tensor
from ckptscope.model.dtypes import DTYPES
from ckptscope.sources import location_of
from ckptscope.sources.checksum import Checksum, Crc

INT32 = DTYPES["int32"]


class Collect(Reducer):
    def map(self, blocks, start):
        return [row for step in blocks for row in zip(*(block.tolist() for block in step), strict=True)]

    def merge(self, earlier, later):
        return earlier + later


class Ignore(Collect):
    def map(self, blocks, start):
        return [start]


class Pickling(Executor):
    """Stands where a cluster would: all that crosses is pickled."""

    submitted = 0

    def submit(self, function, *args):
        self.submitted += 1
        function, args = pickle.loads(pickle.dumps((function, args)))
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(function(*args))))
        return future


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(scan, "TASK_SIZE", 20)
    monkeypatch.setattr(scan, "_MIN_COST", 1)
    monkeypatch.setattr(scan, "BLOCK_SIZE", 7)


@pytest.fixture
def stored(tmp_path):
    def store(name, count, damaged=False):
        data = np.arange(count, dtype="<i4").tobytes()
        (tmp_path / name).write_bytes(data[:-1] + b"\1" if damaged else data)
        span = location_of(str(tmp_path / name)).open().span(0, len(data), name)
        return Tensor(name, INT32, (count,), RawStorage(span, INT32, Checksum(Crc.ZIP, Crc.ZIP.of(data))))

    return store


@pytest.mark.parametrize("scanner", [Scanner(1), Scanner(3), Scanner(2, Pickling())])
def test_each_job_gets_its_own_result_or_error_in_order(scanner, stored):
    lost = Tensor("lost", INT32, (1 << 45,), MissingStorage(CorruptFileError("gone")))
    tensors = [stored("a", 95), stored("b", 50, damaged=True), lost, stored("c", 0), stored("d", 2)]
    a, b, gone, c, d = scanner.scan([Job(Collect(), (tensor,)) for tensor in tensors])
    assert (a, c, d) == ([(at,) for at in range(95)], [], [(0,), (1,)])
    assert isinstance(b, ChecksumError) and "'b'" in str(b)
    assert isinstance(gone, CorruptFileError)


def test_tensors_that_are_stored_differently_are_read_in_step(stored):
    decoded = Tensor("b", INT32, (45,), DecodedStorage(lambda: -np.arange(45, dtype="i4"), 45))
    assert Scanner().reduce(Collect(), stored("a", 45), decoded) == [(at, -at) for at in range(45)]


def test_the_checksum_is_verified_even_if_the_reducer_reads_nothing(stored):
    assert Scanner().reduce(Ignore(), stored("a", 45)) == [0, 20, 40]
    with pytest.raises(ChecksumError):
        Scanner().reduce(Ignore(), stored("b", 45, damaged=True))


def test_small_tensors_travel_together_and_few_tasks_are_in_flight(stored):
    executor = Pickling()
    results = Scanner(2, executor).scan([Job(Collect(), (stored("a", 2),))] * 100)
    next(results)
    assert executor.submitted == 4
    assert len(list(results)) == 99 and executor.submitted == 10


def test_progress_is_reported_until_the_scan_is_cancelled(stored):
    seen = []
    scanner = Scanner(
        2, on_progress=lambda *progress: seen.append(progress), is_cancelled=lambda: len(seen) > 1
    )
    with pytest.raises(CancelledError):
        scanner.reduce(Collect(), stored("a", 500))
    assert seen == [(20, 500), (40, 500)]
