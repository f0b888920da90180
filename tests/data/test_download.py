import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sfp import UserError
from sfp.data.sources import catalog as sources
from sfp.data.sources import download as module
from sfp.data.sources.download import download
from sfp.data.sources.fetch import fetch, fetched
from tests import miniatures


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback server whose path names the fault."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(module.time, "sleep", lambda seconds: None)
    padding = {"notes.bin": bytes(300_000)}
    good = miniatures.save(
        miniatures.pacs() | padding, tmp_path / "served" / "PACS.zip"
    ).read_bytes()
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if self.path == "/dead":
                return  # closes the connection without a reply
            if self.path == "/404" or (self.path == "/flaky" and len(asked) == 1):
                self.send_error(404)
                return
            bodies = {
                "/html": b"<!DOCTYPE html><p>Quota exceeded",
                "/empty": b"",
                "/short": good[:999],
            }
            body = bodies.get(self.path, good)
            if self.path == "/in_parts":  # always cut short, but able to go on
                start = int(self.headers.get("Range", "bytes=0-")[6:-1])
                self.send_response(206 if start else 200)
                self.send_header("Content-Length", str(len(good) - start))
                self.end_headers()
                self.wfile.write(good[start : start + 70_000])
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:999] if self.path == "/cut" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()

        def offer(*paths, md5=None):
            urls = tuple(f"http://127.0.0.1:{http.server_port}/{path}" for path in paths)
            return sources.Download("PACS.zip", (sources.PACS_IMAGES,), urls, 1, md5)

        offer.good, offer.asked = good, asked
        yield offer
        http.shutdown()


@pytest.mark.parametrize(
    ("path", "md5", "message"),
    [
        ("dead", None, "no connection"),
        ("404", None, "HTTP 404"),
        ("html", None, "a web page"),
        ("empty", None, "empty"),
        ("cut", None, "cut short"),
        ("short", None, "incomplete"),
        ("good", "0" * 32, "wrong checksum"),
    ],
)
def test_a_bad_reply_leaves_nothing_and_says_what_to_do(
    server, tmp_path, monkeypatch, path, md5, message
):
    monkeypatch.setitem(
        sources.SOURCES, "pacs", sources.Source(("pacs",), (server(path, md5=md5),))
    )
    with pytest.raises(UserError, match=f"(?s){message}.*Put PACS.zip"):
        fetch("pacs", None, tmp_path / "results")
    left = [file for file in (tmp_path / "results").rglob("*") if file.is_file()]
    assert all(file.suffix == ".partial" and path == "cut" for file in left)


@pytest.mark.parametrize("paths", [("dead", "good"), ("html", "cut", "good"), ("flaky",)])
def test_a_later_mirror_or_attempt_succeeds(server, tmp_path, paths):
    wanted = server(*paths, md5=hashlib.md5(server.good).hexdigest())
    assert download(wanted, tmp_path / "downloads").read_bytes() == server.good


def test_the_users_copy_comes_before_a_download(server, tmp_path, monkeypatch):
    monkeypatch.setitem(sources.SOURCES, "pacs", sources.Source(("pacs",), (server("good"),)))
    fetch("pacs", tmp_path / "served", tmp_path / "a")
    assert not server.asked
    fetch("pacs", None, tmp_path / "b")
    assert server.asked == ["/good"]
    assert len(fetched("pacs", tmp_path / "b").find(sources.PACS_IMAGES)) == 112


def test_a_cut_download_goes_on_from_where_it_was(server, tmp_path):
    wanted = server("in_parts", md5=hashlib.md5(server.good).hexdigest())
    assert download(wanted, tmp_path / "downloads").read_bytes() == server.good
    assert len(server.asked) > module.ATTEMPTS
    assert [path.name for path in (tmp_path / "downloads").iterdir()] == ["PACS.zip"]


def test_the_config_gives_another_address(server, tmp_path, monkeypatch):
    monkeypatch.setitem(sources.SOURCES, "pacs", sources.Source(("pacs",), (server("404"),)))
    fetch("pacs", None, tmp_path, addresses=server("good").urls[0])
    assert server.asked == ["/good"]
    with pytest.raises(UserError, match=r"did you mean 'PACS\.zip'"):
        fetch("pacs", None, tmp_path, addresses={"pacs.zp": server("good").urls[0]})
