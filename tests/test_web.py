"""The page, in Chromium, and its server's limits. Every request goes to a server that the test starts on loopback."""

import http.client
import shutil
import subprocess
from urllib.parse import urlparse

import pytest
from helpers import chromium, need, need_module, start, untrained_model

from consign_jax.config import Preprocessing

LABELS = ("<img/src=x/onerror=alert(1)>", "<b>A</b>", "<i>B</i>", "<u>C</u>", "<s>D</s>")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its address, and the folder where it puts uploads."""
    need_module("starlette")
    folder, settings = (
        tmp_path_factory.mktemp("web"),
        Preprocessing(fps=5, frame_size=(48, 40), stored_size=(24, 20), keypoint_count=None),
    )
    kind = {"translator": "spatio_temporal", "encoder": {"resnet_width": 0.1, "resnet_layers": 1}}
    model = untrained_model(folder / "model", settings, LABELS, (" <p>x", " <br>y", " <hr>z"), **kind)
    process = start("serve", model, "--port", 0, "--max-upload", 1, env={"TMPDIR": str(folder)})
    yield process.stdout.readline().strip(), folder
    process.terminate()
    assert "Traceback" not in process.communicate()[1]


@pytest.fixture(scope="module")
def webm(small_corpus, tmp_path_factory):
    need(shutil.which("ffmpeg"), "ffmpeg")
    file = tmp_path_factory.mktemp("clip") / "my <clip>.webm"
    subprocess.run(
        ["ffmpeg", "-v", "error", "-i", small_corpus.parent / "videos/synthetic_00000.mp4", file], check=True
    )
    return file


def request(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection(urlparse(server[0]).netloc, timeout=120)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    response = connection.getresponse()
    return response.status, response.read().decode()


def test_an_uploaded_or_recorded_clip_plays_with_its_labels_as_text(server, webm):
    with chromium() as page:
        requested, errors = [], []
        page.on("request", lambda request: requested.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(server[0])
        page.set_input_files("#file", webm)
        page.get_by_text("Done: my <clip>.webm").wait_for()
        first = page.locator("#glosses button").first
        label = first.inner_text().splitlines()[0]
        assert label in LABELS and page.locator("#results :is(img, b, i, u, s, p, br, hr)").count() == 0
        first.click()
        page.locator("#glosses .now").wait_for()
        assert label in page.inner_text("#caption") and page.is_hidden("#unplayable")
        with page.expect_download() as download:
            page.get_by_text("Download .eaf").click()
        assert "ANNOTATION_DOCUMENT" in download.value.path().read_text()

        page.click("#record")
        page.wait_for_function(
            "() => document.querySelector('video').currentTime > 1.5 && document.querySelector('video').srcObject"
        )
        page.get_by_text("Stop").click()
        page.get_by_text("Done: recording.").wait_for()
    assert errors == [] and all(url.removeprefix("blob:").startswith((server[0], "data:")) for url in requested)
    assert list(server[1].glob("consign-upload-*")) == []


def test_the_server_is_local_and_refuses_all_else(server, webm):
    assert urlparse(server[0]).hostname == "127.0.0.1"
    for path in ("/server.py", "/../model/model.json", "/model/model.json", "/%2e%2e/page.html"):
        assert request(server, "GET", path)[0] == 404
    assert request(server, "GET", "/", Host="rebound.invalid")[0] == 400
    assert request(server, "POST", "/transcribe", webm.read_bytes())[0] == 405
    assert request(server, "PUT", "/transcribe", Content_Length=str(2**21))[0] == 413
    assert request(server, "PUT", "/transcribe", iter([bytes(2**20), b"x"]))[0] == 413
    playlist = f"ffconcat version 1.0\nfile '{webm}'\n"
    assert "a.mp4 is not an MP4" in request(server, "PUT", "/transcribe?name=../a.mp4", playlist)[1]
    status, message = request(server, "PUT", "/transcribe?name=a.mp4", b"\0\0\0\x18ftypbroken")
    assert status == 400 and "a.mp4 cannot be read" in message and str(server[1]) not in message
    assert list(server[1].glob("consign-upload-*")) == []
