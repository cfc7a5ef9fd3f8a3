import errno
import os

import pytest

from ckptscope.errors import AccessError, UsageError
from ckptscope.writers.atomic import atomic_file, atomic_files


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_file_appears_only_when_it_is_whole(tmp_path):
    with atomic_files([str(tmp_path / "a"), str(tmp_path / "b")]) as (a, b):
        a.write(b"1")
        b.write(b"2")
        assert not (tmp_path / "a").exists()
    assert contents(tmp_path) == {"a": b"1", "b": b"2"}


def test_only_force_replaces_a_file(tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    with pytest.raises(UsageError, match="`force=True`"), atomic_file(str(path)):
        pass
    with atomic_file(str(path), force=True) as file:
        file.write(b"new")
    assert contents(tmp_path) == {"a": b"new"}


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(UsageError, match="already exists"), atomic_file(str(tmp_path / "a")):
        (tmp_path / "a").write_bytes(b"theirs")
    assert contents(tmp_path) == {"a": b"theirs"}


def test_an_input_is_not_replaced_under_any_name(tmp_path):
    (path := tmp_path / "a").write_bytes(b"model")
    os.link(path, other := str(tmp_path / "b"))
    with pytest.raises(UsageError, match="is an input"), atomic_file(other, force=True, inputs=[str(path)]):
        pass


@pytest.mark.parametrize(
    ("mishap", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), AccessError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_mishap_leaves_the_old_file_and_nothing_else(mishap, raised, tmp_path):
    (path := tmp_path / "a").write_bytes(b"old")
    with pytest.raises(raised), atomic_file(str(path), force=True) as file:
        file.write(b"half")
        raise mishap
    assert contents(tmp_path) == {"a": b"old"}


def test_a_folder_and_a_missing_folder_are_named(tmp_path):
    with pytest.raises(UsageError, match="not a regular file"), atomic_file(str(tmp_path), force=True):
        pass
    with pytest.raises(AccessError, match="there is no folder"), atomic_file(str(tmp_path / "no" / "a")):
        pass
