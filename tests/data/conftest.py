import socket

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache, no prepared data sets, and a closed local port for downloads."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("JAXCL_CACHE", str(folder))
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path_factory.mktemp("prepared")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("JAXCL_TFDS_MIRROR", f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield folder
