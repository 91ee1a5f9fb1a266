"""A Hugging Face hub on loopback."""

import contextlib
import hashlib
import http.server
import threading

import huggingface_hub.constants


@contextlib.contextmanager
def serving(models, cache, monkeypatch, refusals=()):
    """Gives the requests so far. `models` has each name's folders by commit, with main last.

    While the list `refusals` has a status and its headers left, a request for a file takes one.
    """
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            requests.append(self.path)
            name, _, rest = self.path[1:].partition("/resolve/")
            revision, _, file = rest.partition("/")
            commits = models.get(name, {})
            commit = next(reversed(commits), None) if revision == "main" else revision
            content, headers = b"", {"X-Repo-Commit": commit}
            if commit not in commits:
                headers = {"X-Error-Code": "RevisionNotFound" if commits else "RepoNotFound"}
            elif (path := commits[commit] / file).is_file():
                content = path.read_bytes()
                headers["ETag"] = hashlib.sha256(content).hexdigest()
            else:
                headers["X-Error-Code"] = "EntryNotFound"
            status = 200 if content else 404
            if file and refusals:
                (status, headers), content = refusals.pop(0), b""
            self.send_response(status)
            for header, value in (headers | {"Content-Length": len(content)}).items():
                self.send_header(header, str(value))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings = {
        "HF_HUB_CACHE": str(cache),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        use_port(monkeypatch, server.server_port)
        try:
            yield requests
        finally:
            server.shutdown()


def use_port(monkeypatch, port):
    endpoint = f"http://127.0.0.1:{port}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
