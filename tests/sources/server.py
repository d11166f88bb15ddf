"""An HTTP server on loopback that answers late, and counts what it sends."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class Server(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.latency, self.ranges, self.listings = 0.0, True, True
        self.refusal = lambda request: None
        """The status with which to refuse a request, if any."""
        self.lock, self.active = threading.Lock(), 0
        self.reset()

    def reset(self):
        self.sent = self.requests = self.most_at_once = 0

    def handle_error(self, request, address):
        """Clients hang up on answers that they do not need."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        with server.lock:
            server.active += 1
            server.requests += 1
            server.most_at_once = max(server.most_at_once, server.active)
        time.sleep(server.latency)
        status, headers, body = self.answer()
        with server.lock:
            server.active -= 1
            server.sent += len(body) * (self.command == "GET")
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def answer(self):
        path = self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if status := self.server.refusal(self):
            return status, {}, b""
        if path.is_dir() and self.server.listings:
            names = [item.name + "/" * item.is_dir() for item in path.iterdir()]
            links = "".join(f'<a href="{name}">{name}</a>' for name in names)
            return 200, {"Content-Type": "text/html"}, f"<html>{links}</html>".encode()
        if not path.is_file():
            return 404, {}, b""
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'}
        if "Range" not in self.headers or not self.server.ranges:
            return 200, headers, path.read_bytes()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        with path.open("rb") as stream:
            stream.seek(first)
            body = stream.read(last + 1 - first)
        span = f"bytes {first}-{first + len(body) - 1}/{path.stat().st_size}"
        return 206, headers | {"Content-Range": span}, body

    def log_message(self, *message):
        pass


@contextmanager
def serving(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
