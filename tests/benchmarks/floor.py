"""The floor: a bare jupyter_client kernel behind a minimal HTTP loop.

python floor.py URL [--tuned]     # --tuned starts the kernel the way that ours starts
"""

import json
import sys

import httpx
from jupyter_client.manager import KernelManager

_TUNED = (
    "import gc, sys; gc.disable(); sys.modules['debugpy'] = None;"
    "from ipykernel.kernelapp import IPKernelApp; app = IPKernelApp.instance(); app.initialize();"
    "gc.freeze(); gc.enable(); app.start()"
)


def start_kernel(tuned, **options):
    manager = KernelManager(transport="ipc") if tuned else KernelManager()
    if tuned:
        import zmq

        flags = ["--HistoryManager.enabled=False", "--IPythonKernel._execute_sleep=0"]
        manager.kernel_spec.argv = [sys.executable, "-c", _TUNED, "-f", "{connection_file}", *flags]
    manager.start_kernel(**options)
    client = manager.client()
    if tuned:
        client.context.setsockopt(zmq.RECONNECT_IVL, 5)
    client.start_channels()
    if not tuned:
        client.wait_for_ready()
        return manager, client
    # wait_for_ready ends by waiting 0.2 s for silence, which a tuned client need not.
    while True:
        client.kernel_info(reply=True)
        if client.iopub_channel.msg_ready():
            return manager, client


def take_turn(client, http, url, messages):
    messages.append({"role": "user", "content": "Go."})
    while True:
        body = {"model": "scripted", "stream": True, "messages": messages}
        call = {"id": "", "type": "function", "function": {"name": "run_python"}}
        arguments = ""
        with http.stream("POST", f"{url}/chat/completions", json=body) as response:
            for line in response.iter_lines():
                for choice in json.loads(line[6:])["choices"] if "choices" in line else ():
                    for part in choice["delta"].get("tool_calls") or ():
                        call["id"] = part.get("id") or call["id"]
                        arguments += part["function"].get("arguments", "")
        if not arguments:
            break
        call["function"]["arguments"] = arguments
        outputs = []
        client.execute_interactive(json.loads(arguments)["code"], output_hook=outputs.append)
        contents = [output["content"] for output in outputs]
        text = "".join(c.get("text") or c.get("data", {}).get("text/plain", "") for c in contents)
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": text})


def main(url, tuned):
    manager, client = start_kernel(tuned)
    with httpx.Client(timeout=600) as http:
        take_turn(client, http, url, [])
    client.stop_channels()
    manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    main(sys.argv[1], "--tuned" in sys.argv)
