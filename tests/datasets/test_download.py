import hashlib
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from pyod_context.datasets import download, load_dataset

ARFF = b"@relation r\n@attribute 'a b' {1,2}\n@attribute class {1,0} % note\n@data\n1,0\n?,0\n2,1\n"
NAME = "categorical/cmc-nominal.arff"


@pytest.fixture
def published(tmp_path, monkeypatch):
    """A file on a loopback server, as the registry's only entry."""
    (tmp_path / "cmc.arff").write_bytes(ARFF)
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        url = f"http://127.0.0.1:{server.server_port}/cmc.arff"
        (tmp_path / "registry").write_text(f"{NAME} {hashlib.sha256(ARFF).hexdigest()} {url}\n")
        monkeypatch.setattr(download, "REGISTRY", tmp_path / "registry")
        monkeypatch.setenv("PYOD_CONTEXT_DATA", str(tmp_path / "data"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield tmp_path / "cmc.arff"
        server.shutdown()


def test_a_file_is_downloaded_once_and_parsed(published):
    data = load_dataset("cmc")
    assert data.y.tolist() == [0, 0, 1]
    assert data.X["a b"].isna().tolist() == [False, True, False]
    published.unlink()
    assert load_dataset("cmc").X.equals(data.X)


def test_a_wrong_download_is_not_kept(published, tmp_path):
    published.write_bytes(ARFF + b"1,1\n")
    with pytest.raises(ValueError, match="SHA256"):
        load_dataset("cmc")
    assert not (tmp_path / "data" / NAME).exists()


def test_a_changed_local_file_is_refused_and_left_alone(published):
    (path := download.fetch(NAME)).write_text("mine")
    with pytest.raises(ValueError, match="not the published file"):
        load_dataset("cmc")
    assert path.read_text() == "mine"


def test_an_unknown_name():
    with pytest.raises(ValueError, match="nearest name is 'census'"):
        load_dataset("sensus")
