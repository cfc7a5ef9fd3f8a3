import gzip
import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save, save_file

import ckptscope
from ckptscope import limits
from ckptscope.errors import CkptscopeError, CorruptFileError, LimitError, NotFoundError
from ckptscope.readers import AmbiguousModelError
from ckptscope.sources import MemorySource, as_archive, inflate, location_of
from ckptscope.sources.archives import members
from ckptscope.sources.archives.compressed import GzipSource
from tests.servers import serving
from tests.support import FIXTURES, assert_true_values, copy_of, path_of

KINDS = ["zip", "tar", "gztar", "bztar", "xztar"]
MODEL = save({"w": np.arange(5, dtype="f4")})


def packed(case, folder, kind):
    return Path(shutil.make_archive(folder / "zoo", kind, FIXTURES, case))


def tar_of(file, entries):
    """A value that is text is a link's target."""
    with tarfile.open(file, "w:gz") as archive:
        for name, value in entries.items():
            entry = tarfile.TarInfo(name)
            if isinstance(value, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, value
            else:
                entry.size = len(value)
            archive.addfile(entry, None if isinstance(value, str) else io.BytesIO(value))
    return file


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", ["savedmodel-tf2", "onnx-external-data"])
def test_an_archive_opens_as_its_folder_would(case, kind, tmp_path):
    archive = packed(case, tmp_path, kind)
    model = ckptscope.open(archive)
    assert_true_values(model, case)
    assert_true_values(ckptscope.open(model.path), case)
    assert list(tmp_path.iterdir()) == [archive]
    tensor = max(model.tensors.values(), key=lambda each: each.size)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tensor)).numpy(), tensor.numpy())


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_remote_archive_opens(kind, ranges, tmp_path):
    archive = packed("catsdogs-run", tmp_path, kind)
    with serving(tmp_path, ranges=ranges) as server:
        server.intercept = lambda handler: not handler.path.endswith("?SECRET") and handler.answer(403)
        model = ckptscope.open(f"{server.url}/{archive.name}?SECRET")
        assert "SECRET" not in model.path
        assert_true_values(ckptscope.open(model.path), "catsdogs-run")


def test_a_path_into_the_archive_picks_one_of_several(tmp_path, monkeypatch):
    for case in ("alexnet", "safetensors"):
        copy_of(case, tmp_path / "all")
    shutil.make_archive(tmp_path / "zoo", "gztar", tmp_path / "all")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(AmbiguousModelError) as raised:
        ckptscope.open("zoo.tar.gz")
    for path, case in zip(raised.value.candidates, ("alexnet", "safetensors"), strict=True):
        assert_true_values(ckptscope.open(path), case)
    assert_true_values(ckptscope.open("zoo.tar.gz/alexnet/"), "alexnet")
    with pytest.raises(NotFoundError, match=r"Did you mean.*alexnet"):
        ckptscope.open("zoo.tar.gz/alexnit")


def test_a_gzipped_file_opens_even_in_several_streams(tmp_path):
    data = Path(path_of("safetensors")).read_bytes()
    (tmp_path / "m.safetensors.gz").write_bytes(
        gzip.compress(data[:99]) + gzip.compress(data[99:]) + bytes(9)
    )
    assert_true_values(ckptscope.open(tmp_path / "m.safetensors.gz"), "safetensors")


@pytest.mark.parametrize("case", ["torch-state-dict", "npz-compressed"])
def test_a_zip_that_is_a_model_is_no_archive(case, tmp_path):
    file = shutil.copy(path_of(case), tmp_path / "model.zip")
    assert ckptscope.open(file).path == str(file)
    assert_true_values(ckptscope.open(packed(case, tmp_path, "zip")), case)


def test_nothing_leads_out_and_litter_is_ignored(tmp_path):
    outside = tmp_path / "outside.safetensors"
    outside.write_bytes(MODEL)
    strays = (
        "../up.safetensors",
        "/abs.safetensors",
        "a/../../b.safetensors",
        "__MACOSX/c",
        "._d.safetensors",
    )
    entries = dict.fromkeys(strays, MODEL) | {"far.safetensors": str(outside), "near": f"../{outside.name}"}
    entries |= {"loop": "loop", "blobs/1": MODEL, "snapshot/m.safetensors": "../blobs/1"}
    file = tar_of(tmp_path / "zoo.tgz", entries)
    assert [each.name for each in as_archive(location_of(str(file))).children()] == ["blobs", "snapshot"]
    assert ckptscope.open(file).tensors["w"].numpy().tolist() == [0, 1, 2, 3, 4]
    with zipfile.ZipFile(tmp_path / "zoo.zip", "w") as archive:
        for name in strays:
            archive.writestr(name, MODEL)
    with pytest.raises(NotFoundError, match="holds no model"):
        ckptscope.open(tmp_path / "zoo.zip")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.1, 0.7])
def test_a_cut_archive_says_so(kind, share, tmp_path):
    file = packed("savedmodel-tf2", tmp_path, kind)
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * share) // 512 * 512])
    with pytest.raises(CorruptFileError, match=rf"{file.name}: is cut short"):
        ckptscope.open(file)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_flipped_bit_gives_no_wrong_value(kind, tmp_path):
    (tmp_path / "in").mkdir()
    save_file(
        {"w": np.random.default_rng(0).integers(256, size=99_000, dtype="u1")}, tmp_path / "in/m.safetensors"
    )
    file = Path(shutil.make_archive(tmp_path / "zoo", kind, tmp_path / "in"))
    data = bytearray(file.read_bytes())
    data[50_000] ^= 1
    file.write_bytes(data)
    with pytest.raises(CkptscopeError, match="check"):
        ckptscope.open(file).tensors["w"].numpy()


@pytest.mark.parametrize("kind", ["zip", "gztar", "bztar"])
def test_expansion_and_the_number_of_members_are_limited(kind, tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    save_file({"w": np.zeros(3_000_000, "u1")}, tmp_path / "in/m.safetensors")
    file = shutil.make_archive(tmp_path / "zoo", kind, tmp_path / "in")
    monkeypatch.setattr(limits, "MAX_EXPANDED_NBYTES", 1000)
    with pytest.raises(LimitError, match="expand"):
        ckptscope.open(file)
    monkeypatch.setattr(members, "MAX_ARCHIVE_MEMBERS", 2)
    with pytest.raises(LimitError, match="members"):
        ckptscope.open(packed("alexnet", tmp_path / "other", kind))


def test_reading_gzip_anywhere_costs_no_pass_and_bounded_memory(monkeypatch):
    class Counted(MemorySource):
        nbytes_read = 0

        def read_into(self, offset, buffer):
            self.nbytes_read += len(buffer)
            super().read_into(offset, buffer)

    monkeypatch.setattr(inflate, "_MIN_CHECKPOINT_GAP", 1 << 14)
    monkeypatch.setattr(inflate, "_MAX_CHECKPOINTS", 32)
    data = np.random.default_rng(0).bytes(8 << 20)
    compressed = Counted(gzip.compress(data, 1))
    source = GzipSource(compressed)
    source.measure()
    assert source.size == len(data)
    assert len(source._checkpoints) <= 32
    for offset in range(len(data) - 100, 0, -999_999):
        compressed.nbytes_read = 0
        assert source.span(offset, 100, "part").read() == data[offset : offset + 100]
        assert compressed.nbytes_read < len(data) / 8
