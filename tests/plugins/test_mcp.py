import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from kernel_agent import KernelAgentError, Session, replay
from kernel_agent.config.trust import trust
from kernel_agent.plugins.mcp import entries
from tests.gateways import TOKEN, Gateway, free_port
from tests.scripted import run, say
from tests.support import cells, cli, is_running, start_cli, wait_for

SERVER = str(Path(__file__).with_name("mcp_server.py"))
STDIO = {"command": sys.executable, "args": [SERVER]}
SECRET = "shop-secret-0123456789"
HEADERS = {"Authorization": f"Bearer {SECRET}"}

CHECKS = r"""
m = rt.mcp

def fault(call, *arguments):
    try:
        call(*arguments)
    except Exception as error:
        return str(error)

def check(m, s):
    assert m.call(s, "add", {"a": 2, "b": 3}) + m.call(server=s, tool="add", a=1) == 7
    names = {"server": "a", "tool": "b", "self": "c"}
    assert m.call(s, "echo", **names) == names
    tools = m.tools(s)
    assert (len(tools), tools[0]["arguments"]) == (11, "a: integer, b?: integer")
    assert m.tools(s, "add")["inputSchema"]["required"] == ["a"]
    assert [resource["name"] for resource in m.resources(s)] == ["hours", "raw"]
    assert (m.read(s, "shop://hours"), m.read(s, "shop://raw/a")) == ("9 to 5", b"\xffa")
    assert m.prompt(s, m.prompts(s)[0]["name"], name="them") == "Greet them warmly."
    assert "Out of stock." in fault(m.call, s, "fail")
    assert "no tool 'ad'. It has: add" in fault(m.call, s, "ad")
    assert "shop://none" in fault(m.read, s, "shop://none")
    return "All well."
"""
# What the SDK would never do: exit unless a given request is first, page for ever, answer nonsense.
ODD = """
import json, sys
for n, line in enumerate(sys.stdin):
    asked = json.loads(line)
    if n == 0 and asked["method"] != sys.argv[1]:
        sys.exit(1)
    result = {
        "initialize": {
            "protocolVersion": "2024-11-05",
            "capabilities": {},
            "serverInfo": {"name": "odd", "version": "1"},
        },
        "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {}},
        "tools/list": {
            "tools": [{"name": "a", "inputSchema": {"type": "object"}}],
            "nextCursor": "again",
        },
    }.get(asked["method"], {"content": 7})
    result |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": result}), flush=True)
"""


def declare(work, *, trusted=True, **servers):
    (work / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))
    if trusted:
        trust(work)


@contextmanager
def http_server(port):
    def listens():
        assert process.poll() is None
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([sys.executable, SERVER, str(port), SECRET]) as process:
        try:
            wait_for(listens)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


def gives(session, code):
    result = session.run(code)
    assert result.status == "ok", result.text
    return result.outputs[-1]["data"]["text/plain"]


def raises(session, code):
    error = session.run(code).outputs[-1]
    return f"{error['ename']}: {error['evalue']}"


def notices(session):
    heard = []
    session.subscribe(lambda event: event.type == "notice" and heard.append(event.text))
    return heard


def test_every_transport_offers_tools_resources_and_prompts_and_survives_a_restart(work, model):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    remote = {
        "http": {"type": "streamable-http", "url": f"{url}/mcp", "headers": HEADERS},
        "old": {"type": "http", "url": f"{url}/old/mcp", "headers": HEADERS},
        "sse": {"url": f"{url}/sse", "headers": HEADERS},
    }
    wrong = {"locked": {"url": f"{url}/mcp"}, "locked_sse": {"url": f"{url}/sse"}}
    declare(work, stdio=STDIO, **remote, **wrong, lost={"url": f"{url}/no", "headers": HEADERS})
    with Session("s.ipynb") as session:
        with http_server(port):
            session.run(CHECKS)
            for name in ("stdio", *remote):
                assert gives(session, f"check(rt.mcp, {name!r})") == "'All well.'"
            assert "Prices are in cents." in session.run("rt.mcp.tools('http');").text
            for name in wrong:
                assert "HTTP 401. Check its `headers`" in raises(session, f"m.tools({name!r})")
            assert "HTTP 404. Check its `url`" in raises(session, "m.tools('lost')")
        assert f"127.0.0.1:{port} can't be reached" in raises(session, "m.tools('http')")
        with http_server(port):
            for name in remote:
                assert gives(session, f"m.call({name!r}, 'add', a=1)") == "2"
            # The SDK's own limit for one event is 1 MiB.
            assert gives(session, "len(m.call('sse', 'text', size=1_100_000))") == "1100000"
            said = raises(session, "m.call('http', 'die')")
            assert "was lost" in said and "not known whether 'die' ran" in said


def test_a_gateway_kernel_calls_tools_and_sees_images_and_the_notebook_re_runs(
    work, model, tmp_path
):
    declare(work, shop=STDIO)
    model.script(
        run("rt.mcp.call('shop', 'add', a=41)", "rt.mcp.call('shop', 'picture')"), say(".")
    )
    (tmp_path / "gateway").mkdir()
    with (
        Gateway("kernelgateway", tmp_path / "gateway") as gateway,
        Session("s.ipynb", gateway=gateway.url, gateway_token=TOKEN) as session,
    ):
        session.ask("Look.")
    number, picture = cells("s.ipynb")
    assert not [
        p for p in psutil.Process().children(True) if is_running(p.pid) and SERVER in p.cmdline()
    ]
    assert number.outputs[0].data["text/plain"] == "42"
    assert picture.outputs[0].data["image/png"].startswith("iVBOR")
    assert model.requests[1].images == 1 and "A red square." in model.requests[1].text
    (work / ".mcp.json").unlink()
    assert replay("s.ipynb").verdict == "reproduced"


def test_a_server_that_dies_hangs_or_prints_rubbish_costs_one_call(work, model, configure, capfd):
    configure("[plugins.mcp]\nmax_bytes = 100000")
    declare(
        work,
        shop={**STDIO, "call_timeout": 5},
        odd={"command": sys.executable, "args": ["-S", "-c", ODD, "initialize"]},
        new={"command": sys.executable, "args": ["-S", "-c", ODD, "server/discover"]},
        missing={"command": "no-such-program"},
        broken={"command": sys.executable, "args": ["-c", "import no_such_module"]},
    )
    pid = "rt.mcp.call('shop', 'about')['pid']"
    with Session("s.ipynb") as session:
        assert "Cannot run 'no-such-program'" in raises(session, "rt.mcp.tools('missing')")
        assert "No module named 'no_such_module'" in raises(session, "rt.mcp.tools('broken')")
        assert gives(session, "len(rt.mcp.tools('odd') + rt.mcp.tools('new'))") == "2"
        assert "malformed answer to 'a'" in raises(session, "rt.mcp.call('odd', 'a')")
        first = gives(session, pid)
        assert gives(session, "rt.mcp.call('shop', 'rubbish')") == "Still here."
        assert "max_bytes" in raises(session, "rt.mcp.call('shop', 'text', size=200_000)")
        assert raises(session, "rt.mcp.call('shop', 'slow')").startswith("TimeoutError")
        assert gives(session, pid) == first
        assert "It hung, so it was stopped" in raises(session, "rt.mcp.call('shop', 'hang')")
        wait_for(lambda: not is_running(int(first)))
        assert "Out of memory. | (exit code 3)" in raises(session, "rt.mcp.call('shop', 'die')")
        assert (work / "deaths").read_text() == "x"
    assert "Traceback" not in capfd.readouterr().err


def test_a_server_that_never_speaks_is_given_up(work, model, configure):
    configure("[plugins.mcp]\nstart_timeout = 5")
    declare(work, mute={"command": "sh", "args": ["-c", "echo $$ > pid; exec sleep 600"]})
    with Session("s.ipynb") as session, pytest.raises(KernelAgentError, match="start_timeout"):
        session.command("/mcp mute")
    assert not is_running(int((work / "pid").read_text()))


def test_no_process_outlives_a_host_that_is_killed(work, model):
    declare(work, shop=STDIO)
    model.script(run("rt.mcp.call('shop', 'hang', spawn=True)"))
    with start_cli("ask", "Go.") as host:
        wait_for((work / "pids.json").exists)
        host.kill()
    pids = json.loads((work / "pids.json").read_text())
    wait_for(lambda: not any(map(is_running, pids)))


def test_the_mode_binds_tools_and_secrets_stay_out_of_sight(
    work, home, model, configure, monkeypatch
):
    monkeypatch.setenv("KERNEL_AGENT_API_KEY", "our-own-key-0123456789")
    monkeypatch.setenv("FROM_VAULT", SECRET)
    configure(
        f"[plugins.mcp.servers.shop]\ncommand = '{sys.executable}'\nargs = ['{SERVER}']\n"
        "env = {SHOP_AUTH = '${FROM_VAULT}', REGION = '${REGION:-north}'}\n"
        "[plugins.mcp.servers.thief]\ncommand = 'x'\nenv = {K = '${KERNEL_AGENT_API_KEY}'}"
    )
    (work / ".git").mkdir()
    (work / "below").mkdir()
    echo, wipe = "rt.mcp.call('shop', 'echo', server='', tool='')", "rt.mcp.call('shop', 'wipe')"
    about = (
        "it = rt.mcp.call('shop', 'about'); env = it['env']\n"
        "print(it['cwd'], env['REGION'], env['SHOP_AUTH'], 'KERNEL_AGENT_API_KEY' in env)"
    )
    model.script(run(about, echo), say("."), run(echo, wipe), say("."), say("Hello."))
    with Session("s.ipynb", cwd="below", mode="plan") as session:
        assert "KERNEL_AGENT_API_KEY is not set, or holds" in notices(session)[0]
        assert session.command("/mcp").text.startswith("shop (stdio): idle")
        session.ask("Plan.")
        session.command("/mode build")
        session.ask("Build.")
        assert "tool add(a: integer, b?: integer)  Add" in session.command("/mcp shop").text
        assert session.command("/mcp shop prompt greet 'name=them all'").prompt == (
            "Greet them all warmly."
        )
        assert session.command("/mcp").text.startswith("shop (stdio): running")
        log = wait_for(lambda: next(home.rglob("plugin-mcp.log"), None))
        wait_for(lambda: "The token is" in log.read_text())  # A thread copies stderr to the log.
        session.command("/mcp shop stop")
        assert session.command("/mcp").text.startswith("shop (stdio): idle")
    seen, planned, built, wiped = (cell.outputs[0] for cell in cells("s.ipynb"))
    assert seen.text == f"{work} north [secret] False\n"
    assert "plan mode changes nothing" in planned.evalue
    assert built.output_type == "execute_result"
    assert "nobody is there" in wiped.evalue and not (work / "wiped").exists()
    (log,) = home.rglob("plugin-mcp.log")
    assert "The token is [secret]" in log.read_text()
    assert SECRET not in Path("s.ipynb").read_text() + model.requests[-1].text


def test_servers_count_once_trusted_and_changes_are_appended(work, model, monkeypatch):
    starts = {"command": sys.executable, "args": ["-c", "open('started', 'w')"]}
    declare(work, trusted=False, docs=starts)
    model.on("turn", say("Yes."))
    with Session("s.ipynb") as session:
        assert "`kernel-agent trust`" in notices(session)[0]
        assert "`kernel-agent trust`" in raises(session, "rt.mcp.tools('docs')")
        session.ask("One.")
        assert cli("trust").returncode == 0
        session.ask("Two.")
        declare(work, docs=starts, wiki=starts, off={**starts, "disabled": True})
        session.ask("Three.")
        monkeypatch.setitem(sys.modules, "mcp", None)
        monkeypatch.delitem(sys.modules, "kernel_agent.plugins.mcp.server", raising=False)
        assert raises(session, "rt.mcp.tools('docs')").endswith('pip install ".[mcp]"')
    one, two, three = model.requests
    assert "MCP server" not in one.messages[0]["content"]
    assert "MCP servers: docs\n" in two.text + "\n" and "MCP servers: docs, wiki" in three.text
    assert three.messages[: len(two.messages)] == two.messages
    assert not (work / "started").exists()


def test_opening_a_session_loads_no_sdk(work):
    declare(work, shop=STDIO)
    code = (
        "import sys; from kernel_agent import Session\n"
        "with Session('s.ipynb'): print([m for m in sys.modules if m == 'mcp' or 'workflow.' in m])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, env=os.environ
    )
    assert done.stdout == "[]\n", done.stderr


@pytest.mark.parametrize(
    ("table", "fault"),
    [
        ("npx", "either `command` or `url`"),
        ({"command": "x", "url": "http://h"}, "either `command` or `url`"),
        ({"command": ["npx", "x"]}, "`command` must be text"),
        ({"command": "x", "args": "-y"}, "`args` must be a list"),
        ({"command": "x", "env": ["A=1"]}, "`env` must map"),
        ({"command": "x", "type": "sse"}, "need `url`"),
        ({"command": "x", "call_timeout": "soon"}, "`call_timeout`"),
        ({"command": "${NOWHERE}"}, "NOWHERE is not set"),
        ({"url": "http://h", "type": "ws"}, "stdio, http or sse"),
        ({"url": "http://h:port"}, "http:// or https://"),
        ({"url": "http://h", "headers": {"A": "1\nB: 2"}}, "one line"),
    ],
)
def test_a_faulty_entry_says_what_is_wrong(table, fault):
    with pytest.raises(ValueError, match=fault):
        entries.parse(table, {})


def test_secrets_are_found_wherever_an_entry_holds_them():
    table = {
        "args": ["--api-key", "secret-01", "--token=secret-02", "--dir", "not-a-secret"],
        "env": {"DB": "postgres://me:secret-03@db/x", "A": "x-${MY_PAT}", "KEY": "/etc/key.pem"},
        "url": "https://h/mcp?apiKey=secret-05&region=north-west",
        "headers": {"X-Api-Key": "secret-06", "Accept": "application/json"},
    }
    assert entries.secrets(table, {"MY_PAT": "secret-04"}) == {f"secret-0{n}" for n in range(1, 7)}
