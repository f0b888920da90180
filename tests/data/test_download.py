"""Downloads, from a loopback server that misbehaves as real ones do."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from sfp import UserError
from sfp.data.sources import catalog
from sfp.data.sources.download import ATTEMPTS, download
from sfp.data.sources.fetch import fetch, fetched
from tests import miniatures

PART = 70_000  # bytes, which is more than one chunk


class Handler(BaseHTTPRequestHandler):
    """Replies as the path says. With commas in it, each request takes the next behaviour."""

    def do_GET(self):
        self.server.asked.append(self.path)
        behaviours = self.path[1:].split(",")
        turn = min(self.server.asked.count(self.path), len(behaviours)) - 1
        self.behave(behaviours[turn])

    def behave(self, behaviour):
        good = self.server.good
        start = int(self.headers.get("Range", "bytes=0-")[len("bytes=") : -1])
        self.server.starts.append(start)
        match behaviour:
            case "dead":
                pass  # closes the connection without a reply
            case "404" | "429" | "503":
                self.send_error(int(behaviour))
            case "html":
                self.reply(b"<!DOCTYPE html><p>Quota exceeded")
            case "apology":
                self.reply(b'{"error": "try later"}')
            case "empty":
                self.reply(b"")
            case "short":
                self.reply(good[:999])
            case "cut":
                self.reply(good[:999], length=len(good))
            case "part":
                self.reply(good[start : start + PART], start, length=len(good) - start)
            case "unmeasured":  # cut short, with no length to show it
                self.send_response(200)
                self.end_headers()
                self.wfile.write(good[:PART])
            case "rest":
                self.reply(good[start:], start)
            case "good":
                self.reply(good)

    def reply(self, body, start=0, length=None):
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    def __init__(self, good):
        super().__init__(("127.0.0.1", 0), Handler)
        self.good = good
        self.md5 = hashlib.md5(good).hexdigest()
        self.asked = []
        self.starts = []

    def offer(self, *paths, md5=None):
        """Return a download of PACS that has these paths for its mirrors."""
        urls = tuple(f"http://127.0.0.1:{self.server_port}/{path}" for path in paths)
        return catalog.Download("PACS.zip", (catalog.PACS_IMAGES,), urls, megabytes=1, md5=md5)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    files = miniatures.pacs() | {"padding.bin": bytes(300_000)}
    return miniatures.save(files, tmp_path_factory.mktemp("served") / "PACS.zip")


@pytest.fixture
def server(served, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("sfp.data.sources.download.time.sleep", lambda seconds: None)
    with Server(served.read_bytes()) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        yield http
        http.shutdown()


@pytest.fixture
def make_pacs(monkeypatch):
    """Make a download the only way to get PACS."""

    def make(wanted):
        monkeypatch.setitem(catalog.SOURCES, "pacs", catalog.Source(("pacs",), (wanted,)))

    return make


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
    server, make_pacs, tmp_path, path, md5, message
):
    make_pacs(server.offer(path, md5=md5))
    with pytest.raises(UserError, match=f"(?s){message}.*Put PACS.zip"):
        fetch("pacs", None, tmp_path)
    left = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert all(file.suffix == ".partial" and path == "cut" for file in left)


@pytest.mark.parametrize("paths", [("dead", "good"), ("html", "cut", "good"), ("404,good",)])
def test_a_later_mirror_or_attempt_succeeds(server, tmp_path, paths):
    assert download(server.offer(*paths, md5=server.md5), tmp_path).read_bytes() == server.good


def test_a_cut_download_goes_on_from_where_it_was(server, tmp_path):
    assert download(server.offer("part", md5=server.md5), tmp_path).read_bytes() == server.good
    assert len(server.asked) > ATTEMPTS
    assert [path.name for path in tmp_path.iterdir()] == ["PACS.zip"]


@pytest.mark.parametrize("fault", ["503", "429", "404", "dead", "html", "apology", "empty", "cut"])
def test_what_has_arrived_survives_a_fault_and_the_end_of_the_command(server, tmp_path, fault):
    wanted = server.offer(",".join(["part", *[fault] * ATTEMPTS, "rest"]), md5=server.md5)
    with pytest.raises(UserError, match="kept for the next try"):
        download(wanted, tmp_path)
    assert download(wanted, tmp_path).read_bytes() == server.good
    assert server.starts[-1] > 60_000


def test_a_cut_that_no_length_shows_is_resumed(server, tmp_path):
    assert download(server.offer("unmeasured,rest"), tmp_path).read_bytes() == server.good
    assert server.starts == [0, PART]


def test_a_server_that_cannot_resume_starts_again(server, tmp_path):
    assert download(server.offer("part,good"), tmp_path).read_bytes() == server.good
    assert [path.name for path in tmp_path.iterdir()] == ["PACS.zip"]


def test_the_users_copy_comes_before_a_download(server, served, make_pacs, tmp_path):
    make_pacs(server.offer("good"))
    fetch("pacs", served.parent, tmp_path / "a")
    assert not server.asked
    fetch("pacs", None, tmp_path / "b")
    assert server.asked == ["/good"]
    assert len(fetched("pacs", tmp_path / "b").find(catalog.PACS_IMAGES)) == 112


def test_the_config_gives_another_address(server, make_pacs, tmp_path):
    make_pacs(server.offer("404"))
    (address,) = server.offer("good").urls
    fetch("pacs", None, tmp_path, addresses=address)
    assert server.asked == ["/good"]
    with pytest.raises(UserError, match=r"did you mean 'PACS\.zip'"):
        fetch("pacs", None, tmp_path, addresses={"pacs.zp": address})
