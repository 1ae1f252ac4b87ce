"""An MCP server for the tests: `mcp_server.py` on stdio, or `mcp_server.py PORT TOKEN` on HTTP.

On HTTP it has /mcp, /sse, and /old/mcp, which knows only the `initialize` handshake.
"""

import io
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import anyio
from mcp import types
from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from PIL import Image as Picture

READS = types.ToolAnnotations(read_only_hint=True)
STDOUT = os.dup(1)  # The SDK keeps stray prints off the real one.


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools = (await super()._handle_list_tools(ctx, params)).tools
        start = int(params.cursor) if params and params.cursor else 0
        more = str(start + 4) if start + 4 < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + 4], next_cursor=more)


app = Paged("shop", instructions="Prices are in cents.", log_level="CRITICAL")


@app.tool(annotations=READS)
def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


@app.tool()
def echo(server: str, tool: str, self: str = "") -> dict[str, str]:
    return {"server": server, "tool": tool, "self": self}


@app.tool(annotations=READS, structured_output=False)
def text(size: int):
    return "x" * size


@app.tool(annotations=READS, structured_output=False)
def picture():
    Picture.new("RGB", (8, 8), "red").save(buffer := io.BytesIO(), "PNG")
    return ["A red square.", Image(data=buffer.getvalue(), format="png")]


@app.tool()
def fail() -> str:
    raise ToolError("Out of stock.")


@app.tool(annotations=types.ToolAnnotations(destructive_hint=True))
def wipe() -> str:
    Path("wiped").touch()
    return "Wiped."


@app.tool(annotations=READS)
def about() -> dict[str, object]:
    print("The token is", os.environ.get("SHOP_AUTH"), file=sys.stderr, flush=True)
    return {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ)}


@app.tool()
async def slow() -> str:
    await anyio.sleep_forever()


@app.tool()
async def hang(spawn: bool = False) -> str:
    """Block the whole server, which then doesn't notice that its stdin has closed."""
    if spawn:
        stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
        command = [sys.executable, "-S", "-c", stubborn]
        pids = [subprocess.Popen(command, start_new_session=own).pid for own in (False, True)]
        Path("pids.tmp").write_text(json.dumps([os.getppid(), os.getpid(), *pids]))
        Path("pids.tmp").rename("pids.json")
    time.sleep(600)


@app.tool()
def die() -> str:
    with open("deaths", "a") as file:
        file.write("x")
    print("Out of memory.", file=sys.stderr, flush=True)
    os._exit(3)


@app.tool()
def rubbish() -> str:
    os.write(STDOUT, b'Loading...\n\xff\xfe\n{"not": "mcp"}\n')
    return "Still here."


@app.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@app.resource("shop://raw/{name}", mime_type="application/octet-stream")
def raw(name: str) -> bytes:
    return b"\xff" + name.encode()


@app.prompt()
def greet(name: str) -> str:
    """Greet a customer."""
    return f"Greet {name} warmly."


def serve(port, token):
    import uvicorn
    from starlette.responses import PlainTextResponse

    http, sse = app.streamable_http_app(), app.sse_app()

    async def route(scope, receive, send):
        if scope["type"] != "http":
            return await http(scope, receive, send)
        headers = dict(scope["headers"])
        if headers.get(b"authorization") != f"Bearer {token}".encode():
            return await PlainTextResponse("No.", 401)(scope, receive, send)
        if scope["path"] == "/old/mcp":
            if headers.get(b"mcp-method") == b"server/discover":
                return await PlainTextResponse("Unknown.", 400)(scope, receive, send)
            scope = {**scope, "path": "/mcp"}
        return await (http if scope["path"] == "/mcp" else sse)(scope, receive, send)

    uvicorn.run(route, host="127.0.0.1", port=port, log_level="critical")


if __name__ == "__main__":
    serve(int(sys.argv[1]), sys.argv[2]) if sys.argv[1:] else app.run()
