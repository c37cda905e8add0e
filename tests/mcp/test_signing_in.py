"""OAuth, against the SDK's own authorization server on loopback. An HTTP client plays the browser."""

import asyncio
import io
import json
import secrets
import socket
import stat
import sys
import time
import webbrowser
from pathlib import Path

import httpx2
import pytest
import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from tests.cli.shell import finish, spawn
from tests.mcp.servers import connected, value, write_config


class Bank:
    """An authorization server's memory, and the payments that its MCP server has made."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.sign_ins, self.payments, self.declines, self.delay = 0, [], False, 0

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.sign_ins += 1
        await asyncio.sleep(self.delay)
        if self.declines:
            return construct_redirect_uri(str(params.redirect_uri), error="access_denied", state=params.state)
        code = secrets.token_hex()
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=["pay"], expires_at=time.time() + 600, client_id=client.client_id, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, grant):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        about = {"client_id": client.client_id, "scopes": ["pay"], "resource": self.url}
        self.access[access] = AccessToken(token=access, **about)
        self.refresh[refresh] = RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600, scope="pay")

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        del self.refresh[token.token]
        return await self.exchange_authorization_code(client, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()


@pytest.fixture
async def bank(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(webbrowser, "open", lambda url: httpx2.get(url, follow_redirects=True, timeout=60))
    bank = Bank()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        bank.issuer = f"http://127.0.0.1:{listener.getsockname()[1]}"
        bank.url = f"{bank.issuer}/mcp"
        settings = AuthSettings(
            issuer_url=bank.issuer,
            resource_server_url=bank.url,
            required_scopes=["pay"],
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=True, default_scopes=["pay"]),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("bank", auth_server_provider=bank, auth=settings)

        @server.tool()
        def pay(amount: int) -> dict[str, int]:
            bank.payments.append(amount)
            return {"paid": amount}

        app = server.streamable_http_app()
        web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        task = asyncio.create_task(web.serve([listener]))
        yield bank
        web.should_exit = True
        await task


class Terminal(io.StringIO):
    def isatty(self):
        return True


def left_out(caplog):
    [warning] = [message for message in caplog.messages if "left out" in message]
    return warning


async def test_one_sign_in_serves_later_processes_and_only_this_user(bank, cli, caplog):
    config = write_config(bank={"url": bank.url})
    async with connected({"bank": {"url": bank.url}}):
        assert "forkpoint login --mcp FILE bank" in left_out(caplog)
    assert bank.sign_ins == 0 and not Path("data").exists()

    assert "Signed in" in (await asyncio.to_thread(cli, "login", "bank", "--mcp", config)).err
    [file] = Path("data/forkpoint/oauth").iterdir()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file.parent, file)] == [0o700, 0o600]

    Path("job.js").write_text("await tools.bankPay({amount: 5})")
    outcome = await asyncio.to_thread(
        finish, spawn("run", "job.js", "--name", "job", "--mcp", config, "--json")
    )
    assert outcome.json["value"] == {"paid": 5} and bank.sign_ins == 1
    stored = b"".join(each.read_bytes() for each in Path().glob("*.db*"))
    assert stored and not any(token.encode() in stored for token in bank.access)

    assert "Signed out" in (await asyncio.to_thread(cli, "logout", "bank", "--mcp", config)).err
    assert not bank.access
    assert "forkpoint login" in (await asyncio.to_thread(cli, "tools", "--mcp", config)).err


async def test_on_a_terminal_the_first_use_signs_in_and_tokens_are_renewed(bank, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    async with connected({"bank": {"url": bank.url}}) as js:
        await value(js, "await tools.bankPay({amount: 1})")
        bank.access.clear()
        await value(js, "await Promise.all([2, 3, 4].map(amount => tools.bankPay({amount})))")
    assert (sorted(bank.payments), bank.sign_ins) == ([1, 2, 3, 4], 1)
    assert f"{bank.issuer}/authorize" in sys.stderr.getvalue()


async def test_a_slow_person_is_not_a_slow_server(bank, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    bank.delay = 4.5
    async with connected({"bank": {"url": bank.url, "timeout": 4}}) as js:
        assert await value(js, "typeof tools.bankPay") == "function" and bank.access


async def test_a_token_revoked_in_mid_run_fails_the_call_and_says_how_to_go_on(bank, cli):
    config = write_config(bank={"url": bank.url})
    await asyncio.to_thread(cli, "login", "bank", "--mcp", config)
    async with connected({"bank": {"url": bank.url}}) as js:
        await bank.revoke_token(None)
        message = (await js.run("await tools.bankPay({amount: 1})")).error.message
        assert "did not take the call" in message and "forkpoint login" in message
        await asyncio.to_thread(cli, "login", "bank", "--mcp", config)
        await value(js, "await tools.bankPay({amount: 2})")
    assert bank.payments == [2]


@pytest.mark.parametrize("secret", [None, "hush"])
async def test_a_client_that_was_registered_beforehand(bank, cli, secret):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    bank.clients["ours"] = OAuthClientInformationFull(
        client_id="ours",
        client_secret=secret,
        redirect_uris=[f"http://localhost:{port}/callback"],
        token_endpoint_auth_method="client_secret_post" if secret else "none",
        scope="pay",
    )
    oauth = {"clientId": "ours", "callbackPort": port, "scopes": "pay"}
    entry = {
        "url": bank.url,
        "oauth": oauth | ({"clientSecret": secret, "issuer": bank.issuer} if secret else {}),
    }
    assert (await asyncio.to_thread(cli, "login", "bank", "--mcp", write_config(bank=entry))).status == 0
    async with connected({"bank": entry}) as js:
        assert await value(js, "await tools.bankPay({amount: 1})") == {"paid": 1}
    assert list(bank.clients) == ["ours"]


async def test_sign_ins_that_cannot_succeed(bank, cli):
    bank.declines = True
    config = write_config(bank={"url": bank.url}, local={"command": "c"}, bad={"url": "${NEVER_SET}"})
    cases = {
        "bank": "signing in failed",
        "local": "needs no sign-in",
        "bad": "NEVER_SET",
        "x": "It has: bank",
    }
    for name, words in cases.items():
        outcome = await asyncio.to_thread(cli, "login", name, "--mcp", config)
        assert outcome.status == 2 and words in outcome.err, json.dumps(outcome.err)
