"""Serves the web page, and transcribes the clips that it uploads. Nothing else is served, and nothing is kept."""

import asyncio
import dataclasses
import ipaddress
import socket
import tempfile
from collections.abc import Callable
from importlib import resources
from pathlib import Path, PurePosixPath
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from consign_jax.errors import UserError
from consign_jax.files.containers import container_kind
from consign_jax.inference.formats import render
from consign_jax.inference.recognizer import Recognizer
from consign_jax.progress import log

_FILES = {
    "/": ("page.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MOST_UPLOADS = 4


def run_server(model: Recognizer, host: str, port: int, megabytes: int) -> None:
    family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    with socket.create_server((host, port), family=family) as listener:
        is_local, name = ipaddress.ip_address(address[0]).is_loopback, f"[{host}]" if ":" in host else host
        if not is_local:
            log.warning(f"anyone who can reach {host} can use this page: it has no password and no encryption")
        app = make_app(model, megabytes, [name, "localhost"] if is_local else ["*"])
        print(f"http://{name}:{listener.getsockname()[1]}/", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])


def make_app(model: Recognizer, megabytes: int, hosts: list[str]) -> Starlette:
    """Builds the web application, which answers only to the host names in `hosts`.

    That keeps another site from pointing its own name at this server to reach it through a browser.
    """
    uploads, one_at_a_time = asyncio.Semaphore(_MOST_UPLOADS), asyncio.Lock()

    async def describe(request: Request) -> Response:
        card = model.card
        facts = {"glosses": len(card.glosses), "translates": bool(card.tokens), "synthetic": card.synthetic}
        return _json({**facts, "megabytes": megabytes})

    async def transcribe(request: Request) -> Response:
        if uploads.locked():
            return _json({"error": "The model is busy. Try again shortly."}, 503)
        name = PurePosixPath(request.query_params.get("name", "").replace("\\", "/")).name or "clip"
        async with uploads:
            with tempfile.TemporaryDirectory(prefix="consign-upload-") as folder:
                file = Path(folder, "clip")
                try:
                    if not await _receive(request, file, megabytes << 20):
                        return _json({"error": f"The clip is larger than {megabytes} MB."}, 413)
                    async with one_at_a_time:
                        return _json(await run_in_threadpool(_results, model, file, name))
                except (UserError, OSError, ClientDisconnect) as error:
                    return _json({"error": str(error).replace(str(file), name)}, 400)

    # Uploads use PUT, because a browser sends PUT to another origin only with a CORS permission, which this server
    # never gives.
    routes = [Route("/model", describe), Route("/transcribe", transcribe, methods=["PUT"])]
    routes += [Route(path, _static(*file)) for path, file in _FILES.items()]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=hosts)])


async def _receive(request: Request, file: Path, limit: int) -> bool:
    if int(request.headers.get("content-length", 0)) > limit:
        return False
    with file.open("wb") as stored:
        async for chunk in request.stream():
            if stored.tell() + len(chunk) > limit:
                return False
            stored.write(chunk)
    return True


def _results(model: Recognizer, file: Path, name: str) -> dict[str, Any]:
    # FFmpeg also opens playlists, which could name this machine's files or other hosts.
    if container_kind(file) is None:
        raise UserError(f"{name} is not an MP4, MOV, WebM, MKV or AVI video.")
    transcript = dataclasses.replace(model.transcribe(file), file=name)
    return {
        **transcript.to_dict(),
        "downloads": {kind: render(transcript, kind) for kind in ("srt", "vtt", "eaf", "json")},
    }


def _static(name: str, media_type: str) -> Callable[[Request], Response]:
    content = resources.files("consign_jax.web").joinpath(name).read_bytes()
    return lambda request: Response(content, headers=_HEADERS, media_type=media_type)


def _json(value: Any, status: int = 200) -> Response:
    return JSONResponse(value, status, _HEADERS)
