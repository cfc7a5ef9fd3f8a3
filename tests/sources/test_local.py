import os

import pytest

from ckptscope.errors import AccessError, CorruptFileError, FileChangedError
from ckptscope.sources import local, location_of


@pytest.fixture(params=[True, False], ids=["preadv", "seek"])
def file(request, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_HAS_PREADV", request.param and local._HAS_PREADV)
    path = tmp_path / "model"
    path.write_bytes(b"0123456789")
    return path


def test_a_span_reads_its_bytes(file):
    assert location_of(str(file)).open().span(2, 3, "x").read() == b"234"


def test_a_large_read_is_put_together_from_its_parts(file, monkeypatch):
    monkeypatch.setattr(local, "_PART_NBYTES", 2)
    span = location_of(str(file)).open().span(1, 9, "x")
    assert span.read() == b"123456789"
    file.write_bytes(b"01234567")
    with pytest.raises(FileChangedError):
        span.read()


def test_a_span_past_the_end_gives_both_sizes(file):
    with pytest.raises(CorruptFileError, match="tensor x: expected 8 bytes at offset 4, found a file of 10"):
        location_of(str(file)).open().span(4, 8, "tensor x")


@pytest.mark.parametrize("content", [b"01", b"abcdefghij"])
def test_a_file_that_changes_while_open_gives_no_bytes(file, content):
    span = location_of(str(file)).open().span(0, 5, "x")
    file.write_bytes(content)
    os.utime(file, (1, 1))
    with pytest.raises(FileChangedError, match="changed on disk"):
        span.read()


@pytest.mark.parametrize("name", ["../x", "/etc/passwd", "a/../../x", "..\\x", "C:\\x", ""])
def test_a_model_cannot_refer_outside_its_folder(tmp_path, name):
    with pytest.raises(AccessError, match="outside the model's folder"):
        location_of(str(tmp_path / "model.onnx")).inside(name)


def test_a_link_may_lead_beside_the_models_own_target_only(tmp_path):
    for name in ("blobs/1", "blobs/2", "elsewhere/3", "snapshot/4"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    for link, target in [("model", "blobs/1"), ("data", "blobs/2"), ("other", "elsewhere/3")]:
        (tmp_path / "snapshot" / link).symlink_to(tmp_path / target)
    model = location_of(str(tmp_path / "snapshot/model"))
    assert model.inside("data").open().head == b"blobs/2"
    with pytest.raises(AccessError, match="`follow_links=True`"):
        model.inside("other")
    assert model.inside("other", follow_links=True).open().head == b"elsewhere/3"
