"""An HTTP server for one page, which only this computer can reach."""

import secrets
import threading
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from socketserver import ThreadingMixIn
from typing import Any, NamedTuple
from urllib.parse import parse_qsl
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from neat_gym.errors import NeatGymError
from neat_gym.storage.files import get_file_signature

LOOPBACK_ADDRESS = "127.0.0.1"


class Request(NamedTuple):
    method: str
    query: dict[str, str]
    cached_version: str | None


class Response(NamedTuple):
    status: HTTPStatus
    content: bytes = b""
    headers: tuple[tuple[str, str], ...] = ()


class PageServer(ThreadingMixIn, WSGIServer):
    """Passes each request for `url` to `respond`, one at a time.

    The path of `url` is random, so that neither another user nor a web site can request it.
    """

    daemon_threads = True  # A browser keeps idle connections open.

    def __init__(self, respond: Callable[[Request], Response], port: int = 0) -> None:
        try:
            super().__init__((LOOPBACK_ADDRESS, port), _QuietHandler)
        except OSError as error:
            raise NeatGymError(
                f"Cannot listen on port {port}: {error.strerror}. Choose another, or omit it."
            ) from error
        self._respond = respond
        self._lock = threading.Lock()
        self._path = f"/{secrets.token_urlsafe(12)}"
        self.url = f"http://{LOOPBACK_ADDRESS}:{self.server_port}{self._path}"
        self.set_app(self._handle_request)

    def serve_until_interrupted(self, opens_browser: bool) -> None:
        with self, suppress(KeyboardInterrupt):
            print(f"Open {self.url} in a browser. Ctrl-C stops the server.", flush=True)
            if opens_browser:
                webbrowser.open(self.url)
            self.serve_forever()

    def _handle_request(self, environment: dict[str, Any], start_response: Any) -> list[bytes]:
        response = Response(HTTPStatus.NOT_FOUND)
        if environment["PATH_INFO"] == self._path:
            request = Request(
                method=environment["REQUEST_METHOD"],
                query=dict(parse_qsl(environment["QUERY_STRING"])),
                cached_version=environment.get("HTTP_IF_NONE_MATCH"),
            )
            with self._lock:
                response = self._respond(request)
        headers = [("Content-Type", "text/html; charset=utf-8"), ("Cache-Control", "no-store")]
        status = response.status
        start_response(f"{status.value} {status.phrase}", [*headers, *response.headers])
        return [response.content]


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *arguments: Any) -> None:
        return


def serve_report(path: Path, request: Request) -> Response:
    """Return the report at `path` unless the browser has that version. Mark it as live."""
    signature = get_file_signature(path)
    if signature is None:
        content = b"<!doctype html><title>Waiting</title>Waiting for the first generation."
        return Response(HTTPStatus.OK, content, (("Refresh", "1"),))
    version = f'"{"-".join(map(str, signature))}"'
    if request.cached_version == version:
        return Response(HTTPStatus.NOT_MODIFIED)
    attribute = f"<html data-live-version='{version}' ".encode()
    content = path.read_bytes().replace(b"<html ", attribute, 1)
    return Response(HTTPStatus.OK, content)
