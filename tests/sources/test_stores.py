"""s3://, gs:// and hf://, each against a server on 127.0.0.1, with made-up credentials or none."""

import os
import re
import subprocess
import sys
import threading
from urllib.parse import parse_qs, unquote, urlsplit

import boto3
import pytest
from moto.server import ThreadedMotoServer

import ckptscope
from ckptscope.errors import AccessError, FileChangedError, NotFoundError, UnsupportedError
from ckptscope.readers import AmbiguousModelError
from ckptscope.sources import location_of
from ckptscope.sources.remote import failures, services
from tests.servers import serving
from tests.support import FIXTURES, assert_true_values, path_of

CASES = ["catsdogs-run", "savedmodel-tf2", "safetensors-sharded"]


def set_environment(patch, prefixes, **values):
    for name in [name for name in os.environ if name.startswith(prefixes)]:
        patch.delenv(name)
    for name, value in (values | {"no_proxy": "*", "DO_NOT_TRACK": "1"}).items():
        patch.setenv(name, str(value))


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        set_environment(
            patch,
            "AWS_",
            AWS_ENDPOINT_URL=f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            AWS_ACCESS_KEY_ID="test",
            AWS_SECRET_ACCESS_KEY="test",
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        )
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket="zoo")
        for file in (file for case in CASES for file in (FIXTURES / case).rglob("*") if file.is_file()):
            client.put_object(Bucket="zoo", Key=file.relative_to(FIXTURES).as_posix(), Body=file.read_bytes())
        yield client
    server.stop()


@pytest.mark.parametrize("case", CASES)
def test_a_folder_in_s3_opens(s3, case):
    assert_true_values(ckptscope.open(f"s3://zoo/{case}"), case)


def test_a_bucket_is_a_folder(s3):
    with pytest.raises(AmbiguousModelError, match="s3://zoo/savedmodel-tf2"):
        ckptscope.open("s3://zoo")


def test_s3_names_what_is_missing_empty_or_changed(s3):
    for missing in ("s3://zoo/catsdogs-run/other.ckpt", "s3://no-such-bucket/m.onnx"):
        with pytest.raises(NotFoundError, match=missing):
            ckptscope.open(missing)
    s3.put_object(Bucket="zoo", Key="a b+c", Body=b"")
    assert location_of("s3://zoo/a b+c").open().size == 0
    s3.put_object(Bucket="zoo", Key="a b+c", Body=b"1" * 99_000)
    source = location_of("s3://zoo/a b+c").open()
    s3.put_object(Bucket="zoo", Key="a b+c", Body=b"2" * 99_000)
    with pytest.raises(FileChangedError):
        source.span(90_000, 10, "end").read()


def test_without_credentials_s3_is_asked_anonymously(s3):
    with open(path_of("safetensors"), "rb") as file:
        s3.put_object(Bucket="zoo", Key="public.safetensors", Body=file, ACL="public-read")
    script = "from ckptscope.cli.main import main; import sys; [main(['inspect', a]) for a in sys.argv[1:]]"
    urls = ["s3://zoo/public.safetensors", "s3://zoo/savedmodel-tf2/saved_model.pb"]
    environment = {name: value for name, value in os.environ.items() if "ACCESS_KEY" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script, *urls], env=environment, capture_output=True, text=True
    )
    assert urls[0] in done.stdout
    assert done.stderr.startswith(f"error: {urls[1]}: access is denied")


def entries_of(folder):
    return sorted((FIXTURES / folder).iterdir()) if (FIXTURES / folder).is_dir() else []


def key_of(path):
    return path.relative_to(FIXTURES).as_posix()


def google(handler):
    """The JSON API's listing and download, for a bucket `zoo` that holds the fixtures."""
    url = urlsplit(handler.path)
    if "/b/zoo/" not in url.path:
        return handler.answer(403)
    if url.path.startswith("/download/"):
        return handler.send_file(FIXTURES / unquote(url.path.partition("/o/")[2]))
    if not url.path.endswith("/o"):
        return handler.answer(404)
    entries = entries_of(parse_qs(url.query).get("prefix", [""])[0])
    items = [{"name": key_of(e), "size": str(e.stat().st_size)} for e in entries if e.is_file()]
    return handler.answer_json({"items": items, "prefixes": [f"{key_of(e)}/" for e in entries if e.is_dir()]})


def test_google_cloud_storage(monkeypatch):
    import fsspec.config

    monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon"})
    with serving(FIXTURES, intercept=google) as server:
        set_environment(
            monkeypatch, ("GOOGLE_", "GCE_"), STORAGE_EMULATOR_HOST=server.url, NO_GCE_CHECK="true"
        )
        for case in CASES:
            assert_true_values(ckptscope.open(f"gs://zoo/{case}"), case)
        with pytest.raises(NotFoundError, match="gs://zoo/none"):
            ckptscope.open("gs://zoo/none")
        with pytest.raises(AccessError, match=r"(?s)403.*gcloud"):
            ckptscope.open("gs://private/m.onnx")


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The repository me/zoo. Its commit `first` holds the fixtures, and any other nothing."""

    def answer(handler):
        path = unquote(urlsplit(handler.path).path)
        if "/me/gated/resolve" in path:
            return handler.answer(403, headers={"X-Error-Code": "GatedRepo"})
        if not re.search("/me/(zoo|gated)", path) or handler.headers["Authorization"] != "Bearer hf_test":
            return handler.answer(404, headers={"X-Error-Code": "RepoNotFound"})
        if "/resolve/first/" in path:
            link = f"{server.files.url}/{path.partition('/first/')[2]}?{server.link}"
            return handler.answer(302, headers={"Location": link})
        if "/tree/first" in path:
            return handler.answer_json(
                [
                    {"type": "file" if e.is_file() else "directory", "path": key_of(e)}
                    for e in entries_of(path.partition("/tree/first")[2].lstrip("/"))
                ]
            )
        if re.fullmatch(r"/api/models/me/\w+(/revision/refs/pr/1)?", path):
            return handler.answer_json({"sha": server.heads.pop(0) if server.heads else "first"})
        return handler.answer(404, headers={"X-Error-Code": "RevisionNotFound"})

    def refuse(handler):
        return (
            "hf_test" in str(handler.headers) or not handler.path.endswith(server.link)
        ) and handler.answer(403)

    with (
        serving(FIXTURES, intercept=refuse) as files,
        serving(tmp_path, intercept=answer, files=files, heads=[], link="old") as server,
    ):
        set_environment(monkeypatch, "HF_", HF_TOKEN="hf_test", HF_HOME=tmp_path)
        (tmp_path / "netrc").write_text("machine 127.0.0.1 login other password other")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setitem(services.SERVICES, "hf", services.Hub())
        yield server


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("revision", ["", "@refs/pr/1"])
def test_the_hub_is_read_at_one_commit_and_its_file_host_gets_no_token(hub, case, revision):
    hub.heads = ["first", "pushed"]
    assert_true_values(ckptscope.open(f"hf://me/zoo{revision}/{case}"), case)
    assert hub.heads == ["pushed"]


def test_a_file_is_resolved_again_only_when_its_link_expires(hub):
    file = max((FIXTURES / "alexnet").iterdir(), key=lambda each: each.stat().st_size)
    source, data = location_of(f"hf://me/zoo/{key_of(file)}").open(), file.read_bytes()
    for link, at, count in (("old", 40_000, 1), ("new", len(data) - 9, 2)):
        hub.link = link
        assert source.span(at, 9, "").read() == data[at : at + 9]
        assert sum("/resolve/" in path for path in hub.requests) == count


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("me/none", "no such repository"),
        ("me/zoo@v9/alexnet", "no such revision"),
        ("me/gated/safetensors-sharded", "is gated"),
    ],
)
def test_the_hub_names_the_cause(hub, address, cause):
    with pytest.raises((AccessError, NotFoundError), match=cause):
        ckptscope.open(f"hf://{address}")


def test_offline_mode_is_named_and_asks_nothing(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(AccessError, match="HF_HUB_OFFLINE"):
        ckptscope.open("hf://me/zoo/alexnet")
    assert not hub.requests


def test_a_silent_listing_times_out(hub, monkeypatch):
    answer, done = hub.intercept, threading.Event()
    hub.intercept = lambda handler: done.wait() if "/tree/" in handler.path else answer(handler)
    monkeypatch.setattr(failures, "TIMEOUT_SECONDS", 0.3)
    with pytest.raises(AccessError, match="timed out"):
        ckptscope.open("hf://me/zoo/alexnet")
    done.set()


def test_a_missing_extra_gives_the_command(monkeypatch):
    monkeypatch.setattr(services, "_s3", services._s3.__wrapped__)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(UnsupportedError, match=r'pip install "\.\[s3\]"'):
        ckptscope.open("s3://zoo/m.onnx")
