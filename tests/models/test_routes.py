"""URLs, headers, redirects, proxies, certificates and presets."""

import base64
import contextlib
import select
import socket
import socketserver
import ssl
import threading
import tomllib
from importlib.resources import files
from pathlib import Path

import httpx
import pytest
import trustme

from kernel_agent.config.models import Endpoint, ProviderSettings
from kernel_agent.errors import ModelError
from kernel_agent.models.route import proxy_url
from tests.models.conversation import converse
from tests.scripted import ScriptedModel, raw, say


class Relay(socketserver.BaseRequestHandler):
    """A proxy that sends everything to one loopback port, whatever host was asked for."""

    def handle(self):
        client, head = self.request, b""
        while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
            head += byte
        self.server.heads.append(head.decode())
        if base64.b64encode(b"me:hunter2") not in head:
            client.sendall(b"HTTP/1.1 407 Who are you\r\nContent-Length: 0\r\n\r\n")
            return
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            if head.startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(head)
            other = {client: upstream, upstream: client}
            with contextlib.suppress(OSError):
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)


@pytest.fixture(autouse=True)
def no_ambient_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads, server.heads = True, []
        server.url = f"http://me:hunter2@127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    """The scripted server's options, and the file of the authority behind them."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(context)
    path = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    return {"tls": context}, str(path)


@pytest.mark.parametrize(
    ("tail", "settings", "expected"),
    [
        ("/v1/", {}, "/v1/chat/completions"),
        ("/v1/chat/completions", {}, "/v1/chat/completions"),
        ("", {"api": "anthropic_messages"}, "/v1/messages"),
        ("/team/v1", {"api": "anthropic_messages"}, "/team/v1/messages"),
        ("/a?x=1", {"path": "/b/chat/completions?y=2"}, "/a/b/chat/completions?x=1&y=2"),
    ],
)
def test_the_path_is_built_from_the_base_url(tail, settings, expected):
    with converse(say("ok"), base_url="http://127.0.0.1:{port}" + tail, **settings) as talk:
        talk.step()
    assert talk.sent.path == expected


def test_the_key_and_extra_headers_go_where_they_are_told():
    with converse(say("ok"), api_key="k", api_key_header="api-key", headers={"X-A": "b"}) as talk:
        talk.step()
    headers = talk.sent.headers
    assert (headers["api-key"], headers["x-a"], headers.get("authorization")) == ("k", "b", None)


def test_a_redirect_is_followed_only_within_the_server():
    with ScriptedModel(say("Elsewhere")) as elsewhere:
        inside = raw("", 307, {"Location": "/v2/chat/completions"})
        outside = raw("", 307, {"Location": f"{elsewhere.url}/chat/completions"})
        with converse(inside, say("ok"), outside, api_key="k", server={"key": "k"}) as talk:
            assert (talk.step().message.text, talk.sent.path) == ("ok", "/v2/chat/completions")
            with pytest.raises(ModelError, match=f"redirects to {elsewhere.url}"):
                talk.step()
    assert elsewhere.connections == 0


def test_a_private_authority_must_be_named(tls, monkeypatch):
    server, bundle = tls
    with converse(server=server) as talk, pytest.raises(ModelError, match=r"trust.*ca_bundle"):
        talk.step()
    with converse(say("ok"), server=server, ca_bundle=bundle) as talk:
        assert talk.step().message.text == "ok"
    monkeypatch.setenv("SSL_CERT_FILE", bundle)
    with converse(say("ok"), server=server) as talk:
        assert talk.step().message.text == "ok"


def test_https_to_a_plain_server_suggests_http(tls):
    class Plain(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(65536)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            # Closing with unread data would reset the connection before the client has the reply.
            with contextlib.suppress(OSError):
                while self.request.recv(65536):
                    pass

    with socketserver.TCPServer(("127.0.0.1", 0), Plain) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"https://127.0.0.1:{server.server_address[1]}/v1"
        with (
            converse(base_url=url, ca_bundle=tls[1]) as talk,
            pytest.raises(ModelError, match="start the base URL with http://"),
        ):
            talk.step()


def test_the_proxy_setting_holds_even_for_loopback(proxy):
    with converse(say("ok"), proxy=proxy.url) as talk:
        proxy.target = talk.server.port
        assert talk.step().message.text == "ok"
    assert proxy.heads[0].startswith(f"POST {talk.server.url}")


def test_https_proxy_tunnels_and_never_sees_the_key(proxy, tls, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    settings = {"base_url": "https://model.test/v1", "ca_bundle": tls[1], "api_key": "sk-secret"}
    with converse(say("ok"), server=tls[0], **settings) as talk:
        proxy.target = talk.server.port
        assert talk.step().message.text == "ok"
    assert proxy.heads[0].startswith("CONNECT model.test:443")
    assert "sk-secret" not in proxy.heads[0]


def test_a_proxy_that_refuses_is_named_without_its_password(proxy, tls):
    settings = {"proxy": proxy.url.replace("hunter2", "wrong-word"), "ca_bundle": tls[1]}
    with (
        converse(server=tls[0], retries=0, **settings) as talk,
        pytest.raises(ModelError, match=r"through the proxy http://127.0.0.1:\d+ \(407"),
    ):
        talk.step()


def test_the_environment_s_proxy_is_not_used_for_this_machine(proxy, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", proxy.url)
    with converse(say("ok")) as talk:
        talk.step()
    assert not proxy.heads


@pytest.mark.parametrize(
    ("host", "is_proxied"),
    [("a.corp.test", False), ("192.0.2.7:8000", False), ("localhost", False), ("b.test", True)],
)
def test_no_proxy_takes_domains_and_networks(monkeypatch, host, is_proxied):
    monkeypatch.setenv("ALL_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", ".corp.test, 192.0.2.0/24")
    chosen = proxy_url(Endpoint(provider="custom", model="m"), httpx.URL(f"http://{host}/v1"))
    assert chosen == ("http://127.0.0.1:3128" if is_proxied else None)


def test_every_preset_is_valid_and_documented():
    presets = tomllib.loads(files("kernel_agent.config").joinpath("presets.toml").read_text())
    rows = (Path(__file__).parents[2] / "docs/setup/providers.md").read_text().splitlines()
    for name, table in presets.items():
        preset = ProviderSettings(**table)
        (row,) = (row for row in rows if row.startswith(f"| `{name}` |"))
        for fact in (table.get("api"), preset.base_url, preset.api_key_env, preset.default_model):
            assert (fact or "") in row
