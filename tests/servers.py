"""A file server on 127.0.0.1 that counts what it sends, and can be told to misbehave."""

import gzip
import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        if server.intercept(self):
            return
        file = server.root / unquote(urlsplit(self.path).path).lstrip("/")
        if file.is_dir() and server.lists:
            self.directory = str(server.root)
            super().do_GET()
        else:
            self.send_file(file)

    def send_file(self, file):
        server = self.server
        if not file.is_file():
            return self.answer(server.status_if_missing)
        size = file.stat().st_size
        headers = {"ETag": f'"{file.stat().st_mtime_ns}"'} if server.etags else {}
        if server.gzips:
            return self.answer(200, gzip.compress(file.read_bytes(), 1), {"Content-Encoding": "gzip"})
        status, start, stop = 200, 0, size
        if server.ranges and (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            status, start, stop = 206, int(asked[1]), min(int(asked[2]) + 1, size)
            if start >= size:
                return self.answer(416)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}"
        self.answer(status, b"", headers | {"Content-Length": stop - start})
        if server.drops and stop - start > server.drops_after:
            server.drops -= 1
            stop, self.close_connection = start + server.drops_after, True
        with file.open("rb") as data:
            data.seek(start)
            while chunk := data.read(min(stop - data.tell(), 1 << 16)):
                server.sent_nbytes += len(chunk)
                self.wfile.write(chunk)
        return True

    def answer(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.server.sent_nbytes += len(body)
        self.wfile.write(body)
        return True

    def answer_json(self, value):
        return self.answer(200, json.dumps(value).encode(), {"Content-Type": "application/json"})


class Server(ThreadingHTTPServer):
    ranges = etags = True
    lists = gzips = False
    status_if_missing = 404
    drops, drops_after = 0, 100
    """How many answers break off, and after how many bytes."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = Path(root)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.sent_nbytes = 0
        self.intercept = lambda handler: False


@contextmanager
def serving(root, **behaviour):
    with Server(root) as server:
        vars(server).update(behaviour)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
