"""Ordinary mishaps with a TensorFlow checkpoint: each gives the right values, or names its cause."""

import os
import re
import shutil

import pytest

import ckptscope
from ckptscope.errors import ChecksumError, CkptscopeError, FileChangedError, NotFoundError
from tests.support import FIXTURES, copy_of, expected, sha256

CASE = "catsdogs-run"
STEPS = expected(CASE)["steps"]
NEWEST, OLDER = (f"model.ckpt-{step}" for step in (STEPS[-1], STEPS[-2]))
DATA = ".data-00000-of-00001"
SUFFIXES = (".index", ".meta", DATA)
TRUE = {name: entry["sha256"] for name, entry in expected(CASE)["tensors"].items()}
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 57984\n"


@pytest.fixture
def run(tmp_path):
    return copy_of(CASE, tmp_path)


def rows(*cases):
    return [pytest.param(*case[1:], id=case[0]) for case in cases]


def read_all(model):
    """The errors of the tensors that cannot be read. Every other must have its true values."""
    assert set(model.tensors) == set(TRUE)
    errors = {}
    for name, tensor in model.tensors.items():
        try:
            assert sha256(tensor.numpy()) == TRUE[name]
        except CkptscopeError as error:
            errors[name] = str(error)
    return errors


def open_intact(path):
    model = ckptscope.open(path)
    assert read_all(model) == {}
    assert all(problem.is_warning for problem in model.problems)
    return model


def said(model):
    return "\n".join([*model.notes, *(problem.message for problem in model.problems)])


def edit(file, change):
    file.write_bytes(change(file.read_bytes()))


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def remove(run, prefix, suffixes=SUFFIXES):
    for suffix in suffixes:
        (run / f"{prefix}{suffix}").unlink()


@pytest.mark.parametrize(
    ("typed", "announces"),
    rows(
        ("index", f"/{NEWEST}.index", False),
        ("meta", f"/{NEWEST}.meta", False),
        ("data", f"/{NEWEST}{DATA}", False),
        ("state", "/checkpoint", True),
        ("folder", "", True),
        ("folder-slash", "/", True),
        ("parent", "/..", True),
        ("dot", f"/{NEWEST}.", False),
        ("slash", f"/{NEWEST}/", False),
        ("no-step", "/model.ckpt", True),
        ("dash", "/model.ckpt-", True),
    ),
)
def test_any_name_for_the_checkpoint_opens_it(run, typed, announces):
    model = open_intact(f"{run}{typed}")
    assert model.graph is not None
    assert model.step == STEPS[-1]
    assert (NEWEST in said(model)) == announces


def test_several_models_below_are_listed(run):
    shutil.copytree(run, run.parent / "second")
    with pytest.raises(CkptscopeError, match="holds 2 models") as caught:
        ckptscope.open(run.parent)
    assert caught.value.candidates == (str(run / NEWEST), str(run.parent / "second" / NEWEST))


def state(path):
    return f'model_checkpoint_path: "{path}"\nall_model_checkpoint_paths: "{path}"\n'


@pytest.mark.parametrize(
    ("name", "content"),
    rows(
        ("txt", "checkpoint.txt", state(OLDER).encode()),
        ("moved", "checkpoint", state(f"/home/gone/{OLDER}").encode()),
        ("copied", "checkpoint", state(FIXTURES / CASE / OLDER).encode()),
        ("windows", "checkpoint", state(rf"C:\\Users\\me\\{OLDER}").encode()),
        ("backslashes", "checkpoint", state(rf"C:\Users\new\100\{OLDER}").encode()),
        ("crlf", "checkpoint", state(OLDER).replace("\n", "\r\n").encode()),
        ("bom", "checkpoint", state(OLDER).encode("utf-8-sig")),
        ("utf-16", "checkpoint", state(OLDER).encode("utf-16")),
        ("utf-16-no-bom", "checkpoint", state(OLDER).encode("utf-16-le")),
        ("stray-spaces", "checkpoint", f'\n  model_checkpoint_path :  " {OLDER} "  \n'.encode()),
    ),
)
def test_the_state_file_is_followed_to_the_files_beside_it(run, name, content):
    (run / "checkpoint").unlink()
    (run / name).write_bytes(content)
    model = ckptscope.open(run)
    assert (model.path, model.problems) == (str(run / OLDER), ())
    assert len(model.notes) == 1
    assert str(run / OLDER) in model.notes[0]


@pytest.mark.parametrize(
    ("content", "says"),
    rows(
        ("missing", None, "newest complete"),
        ("stale", state("model.ckpt-99999"), "names model.ckpt-99999, which is missing"),
        ("empty", "", "newest complete"),
    ),
)
def test_without_a_useful_state_file_the_newest_opens(run, content, says):
    (run / "checkpoint").unlink()
    if content is not None:
        (run / "checkpoint").write_text(content)
    assert says in said(open_intact(run))


def test_an_incomplete_newest_step_is_passed_over(run):
    (run / "checkpoint").unlink()
    edit(run / f"{NEWEST}{DATA}", lambda data: data[:100])
    model = ckptscope.open(run)
    assert model.step == STEPS[-2]
    assert f"incomplete: '{NEWEST}'" in said(model)


def test_octal_escapes_are_utf8(run):
    for suffix in SUFFIXES:
        (run / f"{NEWEST}{suffix}").rename(run / f"模型{suffix}")
    (run / "checkpoint").write_text(state(r"\346\250\241\345\236\213"))
    open_intact(run)


@pytest.mark.parametrize("name", ["my run", "模型", "run [1]"])
def test_a_folder_may_have_any_name(run, name):
    open_intact(run.rename(run.parent / name) / NEWEST)


@pytest.mark.parametrize("renamed", rows(("all", SUFFIXES), ("index", [".index"]), ("data", [DATA])))
@pytest.mark.parametrize("by_folder", [False, True])
def test_files_that_a_browser_renamed_are_paired(run, renamed, by_folder):
    for suffix in renamed:
        (run / f"{NEWEST}{suffix}").rename(run / f"{NEWEST} (1){suffix}")
    model = open_intact(run if by_folder else next(run.glob(f"{NEWEST}*.index")))
    assert model.graph is not None
    assert ("size and checksums fit" in said(model)) == (len(renamed) == 1)


def test_a_stray_shard_of_another_step_is_not_paired(run):
    remove(run, NEWEST, [DATA])
    remove(run, OLDER, [".index"])
    assert "is missing" in said(ckptscope.open(run / NEWEST))


def test_extensions_match_in_any_case(run):
    for suffix in SUFFIXES:
        (run / f"{NEWEST}{suffix}").rename(run / f"{NEWEST}{suffix.upper()}")
    assert open_intact(run / NEWEST).graph is not None


def test_siblings_are_found_before_links_are_followed(run, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, file in enumerate(list(run.iterdir())):
        file.symlink_to(file.rename(tmp_path / "blobs" / f"{number:040x}"))
    assert open_intact(run / f"{NEWEST}.index").graph is not None


def test_weights_open_without_their_graph(run):
    remove(run, NEWEST, [".meta"])
    model = open_intact(run / NEWEST)
    assert model.graph is None
    assert "weights only" in said(model)
    assert ckptscope.open(run / NEWEST, graph=run / f"{OLDER}.meta").graph is not None


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_run_still_in_its_archive_opens(run, tmp_path, kind):
    assert open_intact(shutil.make_archive(tmp_path / "packed", kind, run)).path.endswith(NEWEST)


def test_an_unfinished_save_is_named(run):
    (run / "model.ckpt-99999_temp").mkdir()
    assert "'model.ckpt-99999' never finished" in said(open_intact(run))
    with pytest.raises(NotFoundError, match=rf"(?s)never finished.*{NEWEST} is complete"):
        ckptscope.open(run / "model.ckpt-99999")


@pytest.mark.parametrize(
    ("change", "says"),
    rows(
        ("missing", None, r"\.index: is missing"),
        ("flipped", lambda data: flip(data, 100), "fails its checksum"),
        ("cut", lambda data: data[:-20], r"\.index: is cut short"),
        ("empty", lambda data: b"", r"\.index: is an empty file"),
    ),
)
def test_with_a_bad_index_the_graph_still_opens(run, change, says):
    if change is None:
        remove(run, NEWEST, [".index"])
    else:
        edit(run / f"{NEWEST}.index", change)
    model = ckptscope.open(run / NEWEST)
    assert model.graph is not None
    assert re.search(says, said(model))
    remove(run, NEWEST, [".meta"])
    with pytest.raises(CkptscopeError, match=says):
        ckptscope.open(run / NEWEST)


def test_the_sound_blocks_of_an_index_are_listed(tmp_path):
    folder = copy_of("many-variables", tmp_path)
    whole = ckptscope.open(FIXTURES / "many-variables")
    edit(folder / "model.ckpt.index", lambda data: flip(data, 100))
    model = ckptscope.open(folder)
    assert 0 < len(model.tensors) < len(whole.tensors)
    assert "fails its checksum" in said(model)
    name = list(model.tensors)[-1]
    assert sha256(model.tensors[name].numpy()) == sha256(whole.tensors[name].numpy())


@pytest.mark.parametrize(
    ("change", "says", "some_survive"),
    rows(
        ("missing", None, f"{DATA}: is missing", False),
        ("cut", lambda data: data[:20000], r"is cut short: it has 20,000 of [\d,]+ bytes", True),
        ("empty", lambda data: b"", r"is an empty file, where [\d,]+ bytes are expected", False),
        ("pointer", lambda data: POINTER, r"Git LFS pointer \(real size 57,984 bytes\)", False),
        ("page", lambda data: b"<html><title>Sign in</title>" + b" " * 99999, "page titled 'Sign in'", False),
        ("crlf", lambda data: data.replace(b"\n", b"\r\n"), r"\d+ bytes too long.*text-mode transfer", None),
    ),
)
def test_a_shard_of_the_wrong_size_is_explained_at_open(run, change, says, some_survive):
    if change is None:
        remove(run, NEWEST, [DATA])
    else:
        edit(run / f"{NEWEST}{DATA}", change)
    model = ckptscope.open(run / NEWEST)
    errors = read_all(model)
    (problem,) = model.problems
    assert re.search(f"{says}.*; {len(errors)} of {len(TRUE)} tensors lost", problem.message)
    assert set(problem.tensors) == set(errors) != set()
    assert some_survive in (None, len(errors) < len(TRUE))
    assert all(re.search(says, error) for error in errors.values())


def test_a_zero_filled_tail_is_named(run):
    edit(run / f"{NEWEST}{DATA}", lambda data: data[:20000].ljust(len(data), b"\0"))
    errors = read_all(ckptscope.open(run / NEWEST))
    assert 0 < len(errors) < len(TRUE)
    for name, error in errors.items():
        assert re.search(rf"{name}.*zeros from byte (20,000|19,9\d\d) on, as an unfinished download", error)


def test_a_flipped_bit_costs_one_tensor(run):
    edit(run / f"{NEWEST}{DATA}", lambda data: flip(data, 20000))
    ((name, error),) = read_all(ckptscope.open(run / NEWEST)).items()
    assert re.search(rf"tensor '{name}': .* fail their checksum\n", error)


@pytest.mark.parametrize("index_is_there", [True, False])
def test_data_from_another_step_is_named(run, index_is_there):
    shutil.copy(run / f"{OLDER}{DATA}", run / f"{NEWEST}{DATA}")
    if not index_is_there:
        remove(run, OLDER)
    with pytest.raises(ChecksumError, match=f"fits {OLDER}.index" if index_is_there else "another save"):
        ckptscope.open(run / NEWEST).tensors["local3/weights"].numpy()


def test_pointers_for_all_files_are_named(run):
    for file in run.glob("model.*"):
        file.write_bytes(POINTER)
    with pytest.raises(CkptscopeError, match=r"(?s)Git LFS pointer.*git lfs pull"):
        ckptscope.open(run)


def test_files_deleted_while_open_are_still_read(run):
    model = ckptscope.open(run)
    shutil.rmtree(run)
    assert read_all(model) == {}


@pytest.mark.parametrize(
    "change", rows(("cut", lambda data: data[:100]), ("rewritten", lambda data: data[::-1]))
)
def test_a_shard_that_changes_while_open_says_so(run, change):
    os.utime(run / f"{NEWEST}{DATA}", (0, 0))
    model = ckptscope.open(run)
    edit(run / f"{NEWEST}{DATA}", change)
    with pytest.raises(FileChangedError, match="changed on disk"):
        model.tensors["local3/weights"].numpy()
