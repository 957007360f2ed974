"""Servers on loopback: a Hub that the real clients can push to and pull from, and a plain file server."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlparse

TOKEN, READ_ONLY_TOKEN = "hf_write", "hf_read"


class Server:
    """Calls `answer(method, path, headers, body)`, which returns a status, a body and perhaps headers."""

    def __init__(self):
        self.requests = []
        owner = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path = unquote(urlparse(self.path).path)
                owner.requests.append((self.command, path))
                status, content, *headers = owner.answer(self.command, path, self.headers, body)
                content = content if isinstance(content, bytes) else json.dumps(content).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(content), **(headers[0] if headers else {})}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(content)

            do_GET = do_HEAD = do_POST = do_PUT = serve

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # clients hang up on purpose in some tests
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.server.shutdown()
        self.server.server_close()


class Files(Server):
    """Serves `files`, by path. A value is bytes, or a function that gives the whole answer."""

    def __init__(self):
        self.files = {}
        super().__init__()

    def answer(self, method, path, headers, body):
        content = self.files.get(path.lstrip("/"))
        return (404, b"") if content is None else content() if callable(content) else (200, content)


class Repo:
    def __init__(self, private=False, files=None):
        self.private, self.branches, self.commits = private, {"main": dict(files or {})}, 0

    @classmethod
    def of(cls, folder):
        return cls(files={path.name: path.read_bytes() for path in Path(folder).iterdir()})

    @property
    def files(self):
        return self.branches["main"]

    def at(self, revision):
        """The commit hash and the files of a branch or a hash."""
        for name, files in self.branches.items():
            sha = hashlib.sha1(b"".join(key.encode() + files[key] for key in sorted(files))).hexdigest()
            if revision in (name, sha):
                return sha, files
        return None, None


class Hub(Server):
    def __init__(self):
        self.repos, self.blobs = {}, {}  # by (kind, id), and by SHA-256
        self.drop_uploads = False
        super().__init__()

    def answer(self, method, path, headers, body):
        if path == "/api/validate-yaml":
            return 200, {}
        if path.startswith("/blobs/"):
            if self.drop_uploads:
                return 408, {"error": "the upload broke off"}
            self.blobs[hashlib.sha256(body).hexdigest()] = body
            return 200, {}
        if method == "POST" and "/paths-info/" not in path and headers.get("Authorization") != f"Bearer {TOKEN}":
            return (403 if headers.get("Authorization") == f"Bearer {READ_ONLY_TOKEN}" else 401), {"error": "refused"}
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        if path.endswith(".git/info/lfs/objects/batch"):
            upload = {"actions": {"upload": {"href": f"{self.url}/blobs/new"}}}
            return 200, {"objects": [{**one, **upload} for one in json.loads(body)["objects"]]}
        route = r"/(?:api/)?(?:(model|dataset|space)s/)?([^/]+/[^/]+)(?:/([^/]+)/([^/]+)/?(.*))?"
        found = re.fullmatch(route, path)
        kind, repo_id, action, revision, name = found.groups() if found else [None] * 5
        if not (repo := self.repos.get((kind or "model", repo_id))):
            return 404, {"error": "Repository not found"}, {"X-Error-Code": "RepoNotFound"}
        if action == "branch":
            repo.branches.setdefault(revision, dict(repo.files))
        sha, files = repo.at(revision or "main")
        if sha is None:
            return 404, {"error": "Revision not found"}, {"X-Error-Code": "RevisionNotFound"}
        if action == "resolve":
            return self._download(files.get(name), sha, headers.get("Range"))
        if action in ("tree", "paths-info"):
            return self._list(files, name)
        if action == "preupload":
            paths = [one["path"] for one in json.loads(body)["files"]]
            modes = ["lfs" if path.endswith((".safetensors", ".parquet", ".png")) else "regular" for path in paths]
            pairs = zip(paths, modes, strict=True)
            return 200, {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in pairs]}
        if action == "commit":
            self._commit(files, body)
            repo.commits += 1
            sha = repo.at(revision)[0]
            return 200, {"commitUrl": f"{self.url}/{repo_id}/commit/{sha}", "commitOid": sha}
        return 200, {"id": repo_id, "sha": sha, "private": repo.private, "siblings": [{"rfilename": f} for f in files]}

    def _create(self, request):
        kind, repo_id = request.get("type", "model"), f"{request['organization']}/{request['name']}"
        url = {"url": f"{self.url}/{'' if kind == 'model' else kind + 's/'}{repo_id}"}
        if (kind, repo_id) in self.repos:
            return 409, url
        self.repos[kind, repo_id] = Repo(private=request.get("visibility") == "private")
        return 200, url

    def _commit(self, files, body):
        for line in map(json.loads, body.splitlines()):
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]

    @staticmethod
    def _download(content, sha, span):
        if content is None:
            return 404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha}
        headers = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"', "X-Repo-Commit": sha}
        if span:
            first, last = span.removeprefix("bytes=").split("-")
            return 206, content[int(first) : int(last) + 1 if last else None], headers
        return 200, content, headers

    @staticmethod
    def _list(files, folder):
        names = [name for name in files if name.startswith(f"{folder}/" if folder else "")]
        if folder and not names:
            return 404, {"error": "Entry not found"}, {"X-Error-Code": "EntryNotFound"}
        folders = {name.rpartition("/")[0] for name in names} - {"", folder}
        entries = [{"type": "directory", "path": name, "oid": "0" * 40} for name in folders]
        return 200, entries + [{"type": "file", "path": n, "size": len(files[n]), "oid": "0" * 40} for n in names]
