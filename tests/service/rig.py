"""Real service processes and a real PostgreSQL, with a model that runs what its prompt lists."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.gateways import free_port
from tests.scripted import ScriptedModel, run, say
from tests.support import COMMAND, cli, environment, read_valid, wait_for

TOKEN = "service-token-0123456789"
ENDED = ("completed", "failed", "cancelled")
_FOREIGN = re.compile(
    r"KERNEL_AGENT_.*|OPENAI_.*|ANTHROPIC_.*|.*_API_KEY|VIRTUAL_ENV|CONDA_.*|JPY_.*|PG.*"
    r"|PROCRASTINATE_.*|KOSMOS_TOML"
)


def task(*cells):
    """An input for `obedient`."""
    return {"cells": list(cells)}


def obedient(request):
    """Runs the cells of the latest task, each once, and then repeats the last one's output."""
    cells, results = [], []
    for message in request.messages:
        text = message.get("content") or ""
        text = text if isinstance(text, str) else "".join(p.get("text", "") for p in text)
        if message["role"] == "tool":
            results.append(text)
        elif message["role"] == "user" and (at := text.rfind('{"cells": [')) >= 0:
            cells, results = json.JSONDecoder().raw_decode(text, at)[0]["cells"], []
    if len(results) < len(cells):
        return run(cells[len(results)])
    return say(re.sub(r"\n\[.*\]$", "", results[-1]).strip() if results else "Hello.")


def blocking(name):
    """A cell that says it has begun, and goes on until a file `go` appears in its folder."""
    return (
        f"import os, time\nrt.log(f'{name} {{os.getpid()}} {{os.getcwd()}}')\n"
        "while not os.path.exists('go'):\n    time.sleep(0.02)"
    )


class Process:
    """One process of the service, with its output in a log file."""

    def __init__(self, rig, name, arguments, ready, env):
        self.log = rig.folder / f"{name}-{len(rig.processes)}.log"
        self._ready = ready
        with self.log.open("w") as log:
            self.popen = subprocess.Popen(
                [*COMMAND, *map(str, arguments)],
                cwd=rig.project,
                env=rig.env | env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_until_ready(self):
        self.wait_for_log(self._ready)

    def wait_for_log(self, text, times=1):
        """Wait until the process has logged this text. Fails at once if it exits without it."""

        def found():
            has_exited = self.popen.poll() is not None  # Checked first, so the log is then whole.
            log = self.log.read_text()
            assert log.count(text) >= times or not has_exited, log
            return log.count(text) >= times

        wait_for(found)

    def kill(self):
        self.popen.kill()
        self.popen.wait()

    def stop(self):
        self.popen.terminate()
        return self.popen.wait(90)


class Rig:
    """A project with its own user folders, its model, and the processes started in it."""

    def __init__(self, folder, config="", **env):
        self.folder, self.project = Path(folder), Path(folder) / "project"
        self.project.mkdir(exist_ok=True)
        self.model, self.processes, self.port = ScriptedModel(), [], free_port()
        self.model.on("turn", obedient)
        self.env = {k: v for k, v in environment().items() if not _FOREIGN.fullmatch(k)}
        for kind in ("CONFIG", "CACHE", "STATE", "DATA"):
            self.env[f"XDG_{kind}_HOME"] = str(self.folder / kind.lower())
        self.env |= {
            "IPYTHONDIR": str(self.folder / "ipython"),
            "KERNEL_AGENT_BASE_URL": self.model.url,
            "KERNEL_AGENT_MODEL": "scripted",
            "KERNEL_AGENT_SERVICE_TOKEN": TOKEN,
            **env,
        }
        self.configure(config)
        self.url = f"http://127.0.0.1:{self.port}"
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=120, trust_env=False)

    def configure(self, text):
        file = self.folder / "config" / "kernel-agent" / "config.toml"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def _start(self, name, arguments, ready, wait, env):
        self.processes.append(process := Process(self, name, arguments, ready, env))
        if wait:
            process.wait_until_ready()
        return process

    def serve(self, *flags, wait=True, **env):
        return self._start("serve", ["serve", "--port", self.port, *flags], "Runs are", wait, env)

    def worker(self, *flags, wait=True, **env):
        return self._start("worker", ["worker", "start", *flags], "is ready", wait, env)

    def cli(self, *arguments, input="", **env):
        return cli(*arguments, input=input, cwd=self.project, env=self.env | env, timeout=120)

    def call(self, method, path, body=None, **options):
        response = self.http.request(method, path, json=body, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def create(self, *cells):
        return self.call("POST", "/run/", {"input": task(*cells)})["id"]

    def get(self, run_id):
        return self.call("GET", f"/run/{run_id}")

    def until(self, run_id, *statuses):
        """Wait until the run has one of these statuses, and return it."""

        def reached():
            found = self.call("GET", f"/run/{run_id}", params={"wait": 0.5})
            assert found["status"] in statuses or found["status"] not in ENDED, found
            return found["status"] in statuses and found

        return wait_for(reached)

    def result(self, run_id):
        return self.until(run_id, "completed")["result_text"]

    def begun(self, run_id, name):
        """Waits for a `blocking` cell. Returns its kernel's process id, and its folder."""
        _, pid, folder = self.logged(run_id, f"^{name} ").split(" ", 2)
        return int(pid), Path(folder)

    def logged(self, run_id, pattern):
        """Wait for a line of the run's log that matches, and return it."""
        deadline = time.monotonic() + 120
        with self.http.stream("GET", f"/run/{run_id}/events") as stream:
            for line in stream.iter_lines():
                event = json.loads(line[6:]) if line.startswith("data: ") else {}
                if event.get("type") == "log" and re.search(pattern, event["message"]):
                    return event["message"]
                if time.monotonic() > deadline:
                    break
        raise AssertionError(f"It never logged {pattern}: {self.get(run_id)}")

    def chat(self):
        return self.call("POST", "/chat/")["session_id"]

    def say(self, chat_id, given):
        return self.call("POST", f"/chat/{chat_id}", {"input": given})

    def notebook(self, run_id):
        file = self.folder / f"{run_id}.ipynb"
        file.write_bytes(self.http.get(f"/run/{run_id}/notebook").raise_for_status().content)
        read_valid(file)
        return file

    def events(self, run_id, **options):
        """The run's events as (number, data), once it has ended."""
        text = self.http.get(f"/run/{run_id}/events", **options).raise_for_status().text
        found = re.findall(r"^id: (\d+)\nevent: .*\ndata: (.*)$", text, re.MULTILINE)
        return [(int(number), json.loads(data)) for number, data in found]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        self.http.close()
        self.model.close()
        faults = [p.log.read_text() for p in self.processes if "Traceback" in p.log.read_text()]
        assert not faults, faults[0]


class Postgres:
    """A cluster of its own on a loopback port. It wants a password, as a real one would."""

    PASSWORD = "database-password-42"

    def __init__(self, folder, durable):
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
        assert found[-1], "PostgreSQL's server is not installed"
        self._bin, self._folder, self.port = Path(found[-1]).parent, folder, free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        self._durable, self._databases = durable, 0
        (folder / "password").write_text(self.PASSWORD)
        if self._user:
            shutil.chown(folder, self._user)
        init = [self._bin / "initdb", "-D", "data", "-U", "agent", "-A", "md5", "-E", "UTF8"]
        init += ["--no-sync", "--no-locale", "--pwfile=password"]
        subprocess.run(init, cwd=folder, user=self._user, check=True, capture_output=True)

    def _dsn(self, database):
        return f"postgresql://agent:{self.PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-p", str(self.port), "-h", "127.0.0.1"]
        command += ["-k", "", *([] if self._durable else ["-F"])]
        self.process = subprocess.Popen(
            command, cwd=self._folder, user=self._user, stderr=subprocess.DEVNULL
        )
        ready = [self._bin / "pg_isready", "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        wait_for(lambda: subprocess.run(ready).returncode == 0)

    def stop(self):
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def database(self):
        """Create an empty database, and return its DSN."""
        import psycopg

        self._databases += 1
        with psycopg.connect(self._dsn("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE runs{self._databases}")
        return self._dsn(f"runs{self._databases}")

    def dump(self, dsn):
        return subprocess.check_output([self._bin / "pg_dump", dsn], text=True)


@contextmanager
def postgres(*, durable=False):
    with ExitStack() as stack:
        # Not under pytest's folders, which only their owner may enter.
        server = Postgres(Path(stack.enter_context(tempfile.TemporaryDirectory())), durable)
        server.start()
        stack.callback(server.stop)
        yield server


def kernel_pids(pid):
    """The ids of the Python processes under this one that run a kernel."""
    found = set()
    for process in descendants(pid):
        with suppress(psutil.NoSuchProcess):
            # A sandbox's own processes have the kernel's command line among their arguments too.
            is_python = Path(process.exe()).name.startswith("python")
            if is_python and any(word.endswith("launcher.py") for word in process.cmdline()):
                found.add(process.pid)
    return found


def descendants(pid):
    """The living processes under this one."""
    alive = []
    for process in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive
