import hashlib
import http.server
import io
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from grabtorch.io import downloads


@pytest.fixture
def server(monkeypatch):
    """A loopback server of `body`, which first answers with each of `failures`."""
    state = SimpleNamespace(body=b"", failures=[], request_count=0)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.request_count += 1
            failure = state.failures.pop(0) if state.failures else None
            self.send_response(503 if failure == "unavailable" else 200)
            self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            self.wfile.write(state.body[: 2 if failure == "truncated" else None])

        def log_message(self, *_):
            pass

    def publish_file(body):
        state.body, url = body, f"http://127.0.0.1:{instance.server_port}/file"
        return downloads.RemoteFile("file", url, hashlib.sha256(body).hexdigest())

    instance, state.publish_file = http.server.HTTPServer(("127.0.0.1", 0), Handler), publish_file
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda _: None)  # between attempts
    threading.Thread(target=instance.serve_forever, args=(0.01,)).start()
    yield state
    instance.shutdown()
    instance.server_close()


def build_archive(*names):
    """Returns a tar archive with each name as a file's content, and one symbolic link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        link = tarfile.TarInfo("data/link")
        link.type, link.linkname = tarfile.SYMTYPE, "a"
        tar.addfile(link)
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = len(name)
            tar.addfile(member, io.BytesIO(name.encode()))
    return buffer.getvalue()


def test_download_is_retried_after_a_503_and_a_truncated_body(server, tmp_path):
    server.failures = ["unavailable", "truncated"]
    path = downloads.download_file(server.publish_file(b"content"), tmp_path)
    assert (path.read_bytes(), server.request_count) == (b"content", 3)


def test_persistent_failure_names_the_url_and_leaves_no_file(server, tmp_path):
    server.failures = ["unavailable"] * 9
    with pytest.raises(OSError, match=r"cannot download http://127.*503"):
        downloads.download_file(server.publish_file(b"content"), tmp_path)
    assert (server.request_count, list(tmp_path.iterdir())) == (4, [])


def test_environment_variables_may_start_with_a_tilde(server, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    for name in ("GRABTORCH_CACHE", "GRABTORCH_DATA"):
        monkeypatch.setenv(name, "~/x")
    path = downloads.download_file(server.publish_file(b"a"), downloads.get_cache_directory())
    assert path == downloads.find_local_data("file") == tmp_path / "x/file"


def test_concurrent_jobs_extract_once_without_tarfile_filters(server, tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile, "data_filter", raising=False)
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    (tmp_path / ".data.partial/data/stale").mkdir(parents=True)
    remote = server.publish_file(build_archive("data/a/1.jpg"))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(downloads.download_directory, [remote] * 2, [tmp_path / "data"] * 2))
    assert sorted(path.name for path in (tmp_path / "data").rglob("*")) == ["1.jpg", "a"]
    assert (tmp_path / "data/a/1.jpg").read_text() == "data/a/1.jpg"
    assert (server.request_count, (tmp_path / ".data.partial").exists()) == (1, False)


def test_archive_member_outside_the_directory_is_rejected(server, tmp_path):
    remote = server.publish_file(build_archive("data/1.jpg", "../outside"))
    with pytest.raises(ValueError, match="outside its directory"):
        downloads.download_directory(remote, tmp_path / "data")
    assert not any((tmp_path / name).exists() for name in ("outside", "data"))
