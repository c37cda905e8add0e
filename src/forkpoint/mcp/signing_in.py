"""OAuth for remote MCP servers. The SDK runs the flow and refreshes tokens. This says where they are kept."""

import shlex
from pathlib import Path

import platformdirs
from mcp.client.oauth import (
    AuthContext,
    AuthorizationHandler,
    AuthorizationRequiredError,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from forkpoint.errors import UsageError
from forkpoint.mcp.config import Config, ServerConfig, read_servers


class _Tokens(FileOAuthStore):
    """A file that only this user can read. Until the first sign-in there is none, and none is needed."""

    def __init__(self) -> None:
        self._folder = Path(platformdirs.user_data_dir("forkpoint"), "oauth")
        super().__init__(self._folder, encryption_key=None)

    async def get(self, key: StoreKey) -> str | None:
        return await super().get(key) if self._folder.exists() else None


def auth_for(server: ServerConfig, ask: AuthorizationHandler | None) -> UserAuth | None:
    """None for a server that does not sign in. Without `ask`, only a stored token is used."""
    if (oauth := server.oauth) is None:
        return None
    issuer = oauth.issuer

    async def settings(_: AuthContext) -> ServerSettings:
        nonlocal issuer
        client = None
        if oauth.client_id:
            if not issuer:
                plain = OAuthApp("forkpoint", store=_Tokens()).auth(server.url, user_id="local")
                issuer = str((await plain.discover()).authorization_server.issuer)
            client = RegisteredClient(
                issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret or None
            )
        return ServerSettings(
            client=client,
            issuer=issuer or None,
            scopes=oauth.scopes,
            redirect_uri=f"http://localhost:{oauth.port}/callback" if oauth.port else None,
            allow_fixed_redirect_uri=bool(oauth.port),
        )

    app = OAuthApp("forkpoint", store=_Tokens(), authorization_handler=ask, server_settings=settings)
    return app.auth(server.url, user_id="local")


def explain(server: ServerConfig, error: OAuthError) -> str:
    """Why the server cannot be used, as the end of a sentence."""
    if isinstance(error, AuthorizationRequiredError):
        command = f"forkpoint login --mcp {shlex.quote(server.file or 'FILE')} {shlex.quote(server.name)}"
        if error.challenge and error.challenge.insufficient_scope:
            scopes = " ".join(error.challenge.scopes or ()) or "more scopes"
            return f'it needs {scopes!r:.200}. Add that to "scopes" in its "oauth", and run `{command}`'
        return f'it answered HTTP 401. Sign in with `{command}`, or check the key in its "headers"'
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"{error.issuer:.200} signs in only applications that it knows. Register one there, and give "
            'its "clientId" and "callbackPort" in the server\'s "oauth"'
        )
    return f"signing in failed: {str(error).replace(server.url, 'its address'):.300}".rstrip(".")


async def sign_in(config: Config, name: str) -> None:
    """Sends the user to the server's sign-in page, and keeps the token."""
    server, auth = _find(config, name)
    try:
        await auth.authorize()
    except OAuthError as error:
        raise UsageError(f"The MCP server {name!r} is not available: {explain(server, error)}.") from error


async def sign_out(config: Config, name: str) -> bool:
    """Deletes the token. Returns whether the server has revoked it too."""
    _, auth = _find(config, name)
    return await auth.delete_tokens()


def _find(config: Config, name: str) -> tuple[ServerConfig, UserAuth]:
    servers = {each.name: each for each in read_servers(config)}
    if (server := servers.get(name)) is None:
        raise UsageError(f"{config} has no server named {name!r}. It has: {', '.join(servers) or 'none'}.")
    if server.problem:
        raise UsageError(server.problem)
    if (auth := auth_for(server, authorize_in_browser)) is None:
        raise UsageError(
            f"The MCP server {name!r} needs no sign-in: it is local, or has its own credentials."
        )
    return server, auth
