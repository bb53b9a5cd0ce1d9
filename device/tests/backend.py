"""An app's backend, which passes its devices' bytes to the relay. It also paces the test's apps."""

import base64
import json
import mimetypes
import threading
from collections import defaultdict
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

PAGE = '<!doctype html><script type="module" src="{}.js"></script>'


class Backend(ThreadingHTTPServer):
    def __init__(self, relay, token, files):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self._relay, self._token = files, relay, token
        self.ready, self.done = set(), {}
        self.statuses, self.payloads = defaultdict(list), defaultdict(set)
        self.on_visit, self.visiting = None, set()
        self.go = threading.Event()

    def ask_relay(self, method, path, body=None):
        connection = HTTPConnection(self._relay, timeout=60)
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            connection.request(method, path, body, headers)
            return connection.getresponse().read()
        finally:
            connection.close()

    def answer(self, action, name, query, body):
        match action:
            case "invitation":
                known = f"?known={query['known']}" if "known" in query else ""
                return self.ask_relay("GET", f"/v1/tasks/{name}/invitation{known}")
            case "report":
                request = {"user_id": query["user"], "payload": base64.b64encode(body).decode()}
                answer = self.ask_relay("POST", f"/v1/tasks/{name}/relayed", json.dumps(request))
                self.statuses[name].append(status := json.loads(answer)["status"])
                self.payloads[name].add(body)
                return status.encode()
            case "ready":
                self.ready.add(name)
                self.go.wait(200)
            case "visiting":
                self.on_visit()
                self.visiting.add(name)
            case "done":
                self.done[name] = body.decode()
        return b""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.server.files.get(urlsplit(self.path).path)
        if path:
            self._send(path.read_bytes(), mimetypes.guess_type(path)[0])
        else:
            self._send(
                PAGE.format("visit" if self.path.startswith("/visit") else "app").encode(),
                "text/html",
            )

    def do_POST(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = self.server.answer(*url.path[1:].split("/"), dict(parse_qsl(url.query)), body)
        self._send(answer, "application/octet-stream")

    def _send(self, body, kind):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(*arguments):
    with Backend(*arguments) as backend:
        threading.Thread(target=backend.serve_forever).start()
        try:
            yield backend
        finally:
            backend.go.set()
            backend.shutdown()
