"""What every request passes first: the token, the size of its body, and the headers of its reply."""

import hmac
import re
from collections.abc import Mapping

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from forkpoint.server.access import Access
from forkpoint.server.replies import Refusal, error_reply

MAX_JSON_BYTES = 8 * 2**20
MAX_FILE_BYTES = 64 * 2**20

# Whatever is not listed needs the token, so a new route cannot be left open by mistake.
_OPEN = re.compile(r"/|/healthz|/static/[\w.-]+")
_FILE = re.compile(r"/v1/sandboxes/[^/]+/files/")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, tokens: Mapping[str, Access]) -> None:
        self._app, self._tokens = app, {token.encode(): access for token, access in tokens.items()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        # Routes match the path as it was sent, so that %2F in a name does not end the name.
        path = scope["path"] = scope["raw_path"].decode("latin-1")
        is_file = _FILE.match(path)
        limit = MAX_FILE_BYTES if is_file else MAX_JSON_BYTES
        if refusal := self._admit(scope, limit):
            await error_reply(refusal)(scope, receive, send_with_headers)
            return
        if not is_file:
            # `curl -d` calls everything a form. The token already rules out a form on another site.
            MutableHeaders(scope=scope)["Content-Type"] = "application/json"
        await self._app(scope, _limited(receive, limit), send_with_headers)

    def _admit(self, scope: Scope, limit: int) -> Exception | None:
        """Notes whose request it is, or gives the reason for refusing it."""
        headers, path = Headers(scope=scope), scope["path"]
        scheme, _, token = headers.get("authorization", "").partition(" ")
        sent = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        if found := [access for known, access in self._tokens.items() if hmac.compare_digest(sent, known)]:
            scope["access"] = found[0]
            if refusal := found[0].refusal_of(scope["method"], path):
                return refusal
        elif not _OPEN.fullmatch(path):
            return Refusal(401, "unauthorized", "Send the server's token as `Authorization: Bearer TOKEN`.")
        return _too_large(limit) if int(headers.get("content-length", 0)) > limit else None


def _limited(receive: Receive, limit: int) -> Receive:
    """For a body that does not state its length."""
    size = 0

    async def receive_some() -> Message:
        nonlocal size
        message = await receive()
        size += len(message.get("body", b""))
        if size > limit:
            raise _too_large(limit)
        return message

    return receive_some


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"The body may have at most {limit // 2**20} MiB.")
