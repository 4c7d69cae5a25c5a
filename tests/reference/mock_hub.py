"""As much of the Hugging Face Hub as its client needs, on localhost."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c0ffee" * 6 + "0123"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (
            {"Content_Length": len(body), "X_Repo_Commit": COMMIT} | headers
        ).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        hub.requests.append(path)
        repository, rest = re.fullmatch(r"(?:/api/models)?/([^/]*/?[^/]*)(.*)", path).groups()
        files = hub.repositories.get(repository)
        if files is None:
            return self.reply(404, X_Error_Code="RepoNotFound")
        if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            return self.reply(401, X_Error_Code="GatedRepo")
        oids = {name: hashlib.sha1(content).hexdigest() for name, content in files.items()}
        if rest.startswith("/tree/"):
            entries = [
                {"type": "file", "path": n, "size": len(files[n]), "oid": oids[n]} for n in files
            ]
            return self.reply(200, json.dumps(entries).encode())
        if path.startswith("/api/"):
            info = {"id": repository, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            return self.reply(200, json.dumps(info).encode())
        name = rest.split("/", 3)[3]
        if name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound")
        part = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        body = files[name][int(part[1]) : int(part[2]) + 1] if part else files[name]
        if self.command == "GET":
            hub.sent[name] = hub.sent.get(name, 0) + len(body)
        return self.reply(206 if part else 200, body, ETag=f'"{oids[name]}"')

    do_HEAD = do_GET


class MockHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}  # by name, each one's files by path
        self.token = None
        self.requests = []
        self.sent = {}  # bytes, by path
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
