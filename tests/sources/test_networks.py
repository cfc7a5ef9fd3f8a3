"""Busy servers, dropped connections, proxies and forks. Every server is on 127.0.0.1."""

import os
import threading
import time
from email.utils import formatdate
from urllib.parse import urlsplit

import numpy as np
import pytest
from safetensors.numpy import save_file

import ckptscope
from ckptscope.errors import AccessError
from ckptscope.sources.remote import failures
from tests.servers import serving

VALUES = np.random.default_rng(0).normal(size=(1000, 1000)).astype("f4")


@pytest.fixture
def server(tmp_path):
    save_file({"w": VALUES}, tmp_path / "m.safetensors")
    with serving(tmp_path) as running:
        running.model = f"{running.url}/m.safetensors"
        yield running


@pytest.mark.parametrize("stated", [lambda: "30", lambda: formatdate(time.time() + 30, usegmt=True)])
def test_retry_after_is_honoured(server, monkeypatch, stated):
    monkeypatch.setattr(failures.time, "sleep", (pauses := []).append)
    server.intercept = lambda h: not pauses and h.answer(429, headers={"Retry-After": stated()})
    assert list(ckptscope.open(server.model).tensors) == ["w"]
    assert pauses == [pytest.approx(30, abs=5)]


def test_a_long_wait_is_told_and_not_sat_out(server):
    server.intercept = lambda handler: handler.answer(503, headers={"Retry-After": "3600"})
    with pytest.raises(AccessError, match="wait 3,600 seconds"):
        ckptscope.open(server.model)


def test_a_dropped_range_goes_on_where_it_stopped(server):
    server.drops, server.drops_after = 1000, 300_000
    np.testing.assert_array_equal(ckptscope.open(server.model).tensors["w"].numpy(), VALUES)
    assert server.drops > 900


def test_a_dropped_download_is_not_a_cut_file(server):
    def half_with_no_length(handler):
        handler.close_connection = True
        return handler.wfile.write(
            b"HTTP/1.0 200 OK\r\n\r\n" + (server.root / "m.safetensors").read_bytes()[:9000]
        )

    server.intercept = lambda handler: handler.path == "/m.safetensors" and half_with_no_length(handler)
    with pytest.raises(AccessError, match="connection may have dropped"):
        ckptscope.open(server.model)


def test_shards_open_side_by_side(server):
    names = [f"m-{number:05}-of-00004.safetensors" for number in range(1, 5)]
    for name in names:
        save_file({name: VALUES[0]}, server.root / name)
    both = threading.Barrier(2, timeout=15)
    server.intercept = lambda handler: handler.path[1:] in names[1:3] and both.wait() < 0
    assert list(ckptscope.open(f"{server.url}/{names[0]}").tensors) == names
    assert not both.broken


@pytest.fixture
def proxy(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with serving(tmp_path) as running:
        yield running


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY"])
def test_a_proxy_is_used_and_its_refusal_is_named(server, proxy, monkeypatch, variable):
    monkeypatch.setenv(variable, proxy.url)
    assert list(ckptscope.open(server.model).tensors) == ["w"]
    assert not server.requests and {urlsplit(each).port for each in proxy.requests} == {server.server_port}
    proxy.intercept = lambda handler: handler.answer(407)
    with pytest.raises(AccessError, match="the proxy asks for a login"):
        ckptscope.open(server.model)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert list(ckptscope.open(server.model).tensors) == ["w"]


def test_a_refused_tunnel_is_named(server, proxy, monkeypatch):
    monkeypatch.setattr(proxy.RequestHandlerClass, "do_CONNECT", lambda h: h.answer(407), raising=False)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with pytest.raises(AccessError, match="the proxy asks for a login"):
        ckptscope.open(server.model.replace("http", "https"))


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_private_authority_is_trusted_once_it_is_named(server, monkeypatch, variable):
    import ssl

    import trustme

    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(server.root / "ca.pem")
    accept, url = server.get_request, server.model.replace("http", "https")
    server.get_request = lambda: (context.wrap_socket((pair := accept())[0], server_side=True), pair[1])
    for name in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(AccessError, match="TLS failed"):
        ckptscope.open(url)
    monkeypatch.setenv(variable, str(server.root / "ca.pem"))
    assert list(ckptscope.open(url).tensors) == ["w"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("ranges", [True, False])
def test_a_forked_child_and_its_parent_both_read_on(server, ranges):
    import multiprocessing

    server.ranges = ranges
    tensor = ckptscope.open(server.model).tensors["w"]

    def read():
        np.testing.assert_array_equal(tensor.numpy(), VALUES)

    (child := multiprocessing.get_context("fork").Process(target=read, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0
    read()


def test_many_shards_from_a_server_without_ranges_hold_few_files(server):
    """Each is read in part, and then whole. aiohttp would wait for ever at 100 connections."""
    names = [f"m-{number:05}-of-00120.safetensors" for number in range(1, 121)]
    for number, name in enumerate(names):
        save_file({name: VALUES[:400] + number}, server.root / name)
    server.ranges, before = False, len(os.listdir("/dev/fd"))
    tensors = ckptscope.open(f"{server.url}/{names[0]}").tensors
    for rows in (slice(10, 12), slice(390, 400), slice(None)):
        for number, name in enumerate(names):
            np.testing.assert_array_equal(tensors[name][rows], VALUES[:400][rows] + number)
        assert len(os.listdir("/dev/fd")) < before + 80
    assert max(map(server.requests.count, set(server.requests))) <= 3
