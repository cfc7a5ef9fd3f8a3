import base64
import json
import os
import pickle
import socket
import threading

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.cli.main import main
from ckptscope.errors import AccessError, CkptscopeError, FileChangedError, NotFoundError
from ckptscope.readers.locating.training_run import TrainingRun
from ckptscope.sources import location_of
from ckptscope.sources.remote import failures
from tests.servers import serving
from tests.support import FIXTURES, assert_true_values, expected, path_of

CASES = ["alexnet", "sharded", "savedmodel-tf2", "onnx-external-data", "safetensors-sharded", "catsdogs-run"]
VALUES = np.random.default_rng(0).normal(size=(1000, 1000)).astype("f4")


def url_of(server, case):
    return f"{server.url}/{case}/{expected(case)['open']}".removesuffix("/.")


def output(capsys, *args, status=0):
    assert main([*map(str, args)]) == status
    return capsys.readouterr()


@pytest.fixture
def folder(tmp_path):
    save_file({"w": VALUES}, tmp_path / "m.safetensors")
    return tmp_path


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(
    "behaviour",
    [{}, {"lists": True}, {"ranges": False, "etags": False}, {"gzips": True}, {"status_if_missing": 403}],
    ids=str,
)
def test_values_are_true_whatever_the_server_can_do(case, behaviour):
    with serving(FIXTURES, **behaviour) as server, ckptscope.open(url_of(server, case)) as model:
        assert_true_values(model, case)
        with ckptscope.open(path_of(case)) as local:
            assert (model.format, model.graph is None) == (local.format, local.graph is None)


@pytest.mark.parametrize("command", ["inspect --stats", "collections", "graph", "check", "timeline"])
def test_a_command_answers_as_for_local_files(command, capsys):
    local = output(capsys, *command.split(), FIXTURES / "catsdogs-run", "--json").out
    with serving(FIXTURES, lists=True) as server:
        remote = output(capsys, *command.split(), f"{server.url}/catsdogs-run", "--json").out
    assert json.loads(remote.replace(server.url, str(FIXTURES))) == json.loads(local)


def test_with_no_listing_a_run_is_known_by_its_state_file_and_shards_by_their_pattern():
    with serving(FIXTURES) as server:
        run = TrainingRun(f"{server.url}/catsdogs-run").checkpoints()
        assert [each.step for each in run] == expected("catsdogs-run")["steps"]
        assert_true_values(ckptscope.open(url_of(server, "v1-sharded")), "v1-sharded")


def test_listing_250_mb_and_reading_a_row_move_under_2_mb(tmp_path, capsys):
    rows, row = 62_500, np.arange(1000, dtype="f4")
    header = json.dumps({"w": {"dtype": "F32", "shape": [rows, 1000], "data_offsets": [0, rows * 4000]}})
    with (tmp_path / "big.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.truncate(file.tell() + rows * 4000)
        file.seek(40_000 * 4000, os.SEEK_CUR)
        file.write(row.tobytes())
    output(capsys, "export", tmp_path / "big.safetensors", "-o", tmp_path / "model.ckpt-1")
    for name in ("model.ckpt-1", "big.safetensors"):
        with serving(tmp_path) as server:
            url = f"{server.url}/{name}"
            assert json.loads(output(capsys, "inspect", url, "--json").out)["tensors"][0]["bytes"] == 250e6
            assert json.loads(output(capsys, "get-tensor", url, "w[40000]", "--json").out)["values"] == list(
                row
            )
            assert server.sent_nbytes < 200_000
    (tmp_path / "model.ckpt-1.data-00000-of-00001").unlink()


@pytest.mark.parametrize("shape", [(2000, 500), (1, 8_000_000)], ids=["many small", "one large"])
def test_a_scan_takes_few_requests_and_moves_the_file_once(shape, tmp_path, capsys):
    file = tmp_path / "m.safetensors"
    save_file({f"t{n:04}": np.full(shape[1], n + 1, "f4") for n in range(shape[0])}, file)
    with serving(tmp_path) as server:
        listed = json.loads(
            output(capsys, "inspect", f"{server.url}/{file.name}", "--stats", "--json", "-j1").out
        )
    assert [each["stats"]["mean"] for each in listed["tensors"]] == list(range(1, shape[0] + 1))
    assert len(server.requests) < 15
    assert server.sent_nbytes < 2.1 * file.stat().st_size


def test_a_server_that_ignores_ranges_sends_the_file_once(folder):
    with serving(folder, ranges=False) as server:
        tensor = ckptscope.open(f"{server.url}/m.safetensors").tensors["w"]
        for row in (999, 3, 500, 998):
            np.testing.assert_array_equal(tensor[row], VALUES[row])
        assert server.requests.count("/m.safetensors") == 2  # The first is dropped once its headers show.


def test_a_range_from_the_wrong_place_is_not_believed(folder):
    with serving(folder) as server:
        tensor = ckptscope.open(f"{server.url}/m.safetensors").tensors["w"]
        server.intercept = lambda h: (
            "Range" in h.headers and h.headers.replace_header("Range", "bytes=8-99999")
        )
        np.testing.assert_array_equal(tensor[700], VALUES[700])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_dropped_connection_is_retried_a_few_times(folder, ranges):
    with serving(folder, ranges=ranges, drops=2, drops_after=50_000) as server:
        url = f"{server.url}/m.safetensors"
        np.testing.assert_array_equal(ckptscope.open(url).tensors["w"].numpy(), VALUES)
        server.drops, server.drops_after = 99, 100
        with pytest.raises(AccessError, match=r"m\.safetensors: the connection dropped .*3 tries"):
            ckptscope.open(url).tensors["w"].numpy()


def test_a_lost_server_is_an_error_of_check_and_no_finding(folder, capsys):
    def drop_past_the_header(handler):
        handler.server.drops = int(not handler.headers.get("Range", "").startswith("bytes=0-"))

    with serving(folder, intercept=drop_past_the_header) as server:
        assert "connection dropped" in output(capsys, "check", f"{server.url}/m.safetensors", status=2).err


@pytest.mark.parametrize("etags", [True, False])
def test_a_file_that_changes_is_not_mixed_with_its_old_self(folder, etags):
    with serving(folder, etags=etags) as server:
        url = f"{server.url}/m.safetensors"
        tensor = ckptscope.open(url).tensors["w"]
        save_file({"w": -VALUES if etags else -VALUES[:900]}, folder / "m.safetensors")
        with pytest.raises(FileChangedError, match="changed on the server"):
            tensor[800]
        np.testing.assert_array_equal(ckptscope.open(url).tensors["w"][0], -VALUES[0])


@pytest.mark.parametrize(
    ("status", "kind", "says"),
    [(404, NotFoundError, "404"), (403, AccessError, "denied.*403"), (503, AccessError, "503.*3 tries")],
)
def test_a_refusal_is_named(tmp_path, status, kind, says):
    with serving(tmp_path, status_if_missing=status) as server, pytest.raises(kind, match=says):
        ckptscope.open(f"{server.url}/run/model.ckpt-5")


def test_a_refused_shard_is_not_called_missing():
    with serving(FIXTURES, intercept=lambda h: ".data-" in h.path and h.answer(403)) as server:
        assert "403" in ckptscope.open(url_of(server, "alexnet")).problems[0].message


def test_a_silent_server_times_out(tmp_path, monkeypatch):
    monkeypatch.setattr(failures, "TIMEOUT_SECONDS", 0.05)
    done = threading.Event()
    with serving(tmp_path, intercept=lambda handler: done.wait(10)) as server:
        with pytest.raises(AccessError, match="timed out"):
            ckptscope.open(f"{server.url}/m.onnx")
        done.set()


def test_a_closed_port_is_named():
    with socket.socket() as unheard, pytest.raises(AccessError, match=r"cannot connect|timed out"):
        unheard.bind(("127.0.0.1", 0))
        ckptscope.open(f"http://127.0.0.1:{unheard.getsockname()[1]}/m.onnx")


def test_redirects_are_followed_but_not_for_ever(folder):
    targets = {"/latest": "/m.safetensors", "/loop": "/loop"}
    with serving(folder) as server:
        server.intercept = lambda h: (
            h.path in targets and h.answer(302, headers={"Location": targets[h.path]})
        )
        np.testing.assert_array_equal(ckptscope.open(f"{server.url}/latest").tensors["w"][900], VALUES[900])
        with pytest.raises(AccessError, match="redirects"):
            ckptscope.open(f"{server.url}/loop")


def test_an_empty_file_is_called_empty(tmp_path):
    (tmp_path / "m.onnx").touch()
    with serving(tmp_path) as server, pytest.raises(CkptscopeError, match="empty file"):
        ckptscope.open(f"{server.url}/m.onnx")


@pytest.fixture
def signed():
    """A run's URL that needs both a password and a signature."""
    login = "Basic " + base64.b64encode(b"me:SECRET@1").decode()

    def refuse(handler):
        is_allowed = (
            handler.path.endswith("?sig=SECRET%2F2&a=b") and handler.headers["Authorization"] == login
        )
        return not is_allowed and handler.answer(403)

    with serving(FIXTURES, intercept=refuse) as server:
        yield server.url.replace("//", "//me:SECRET%401@") + "/catsdogs-run?sig=SECRET%2F2&a=b"


def test_credentials_are_never_printed(signed, capsys):
    for status, *args in [
        (0, "inspect", signed),
        (0, "inspect", signed, "--json"),
        (2, "get-tensor", signed),
        (2, "get-tensor", signed, "no-such"),
        (2, "browse", signed),
        (2, "inspect", signed + "wrong"),
        (2, "inspect", signed, signed),
        (2, "inspect", signed, "-m", signed + "x"),
        (2, "inspect", signed.replace("http", "ftp")),
        (2, "inspect", signed.replace("%401", "/1")),
    ]:
        said = "".join(output(capsys, *args, status=status))
        assert said
        assert "SECRET" not in said


def test_the_shown_path_still_opens_and_a_tensor_still_pickles(signed):
    model = ckptscope.open(signed)
    assert "SECRET" not in model.path + repr(location_of(signed))
    assert_true_values(ckptscope.open(TrainingRun(model.path).checkpoints()[-1].path), "catsdogs-run")
    tensor = max(model.tensors.values(), key=lambda each: each.size)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(tensor)).numpy(), tensor.numpy())


@pytest.mark.parametrize("scheme", ["ftp", "simplecache::s3", "memory"])
def test_other_protocols_are_refused(scheme):
    with pytest.raises(CkptscopeError, match="cannot be read"):
        location_of(f"{scheme}://127.0.0.1/m.onnx")


def test_a_file_url_is_a_local_path():
    assert_true_values(ckptscope.open((FIXTURES / "alexnet").as_uri()), "alexnet")
