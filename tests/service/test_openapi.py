"""The API against its own OpenAPI spec."""

import subprocess

from tests.service.rig import TOKEN, Rig, postgres
from tests.support import BIN, ROOT

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


def test_generated_requests_never_meet_a_server_error(tmp_path):
    """On PostgreSQL, which is stricter than SQLite. With no worker, no run starts a kernel."""
    with postgres() as server, Rig(tmp_path, PROCRASTINATE_DSN=server.database()) as rig:
        rig.serve()
        # Real ids get past the 404. Waiting would only be slow, and a live stream never ends.
        ended, queued, doomed, chat = rig.create(), rig.create(), rig.create(), rig.chat()
        rig.call("POST", f"/run/{ended}/cancel")
        (tmp_path / "schemathesis.toml").write_text(
            f"""
            [parameters]
            "query.wait" = 0
            [[operations]]
            include-path-regex = "^/chat/"
            exclude-method = "DELETE"
            parameters = {{ "path.id" = "{chat}", "query.wait" = 0 }}
            [[operations]]
            include-path-regex = "/(input|logs|artifacts)"
            exclude-path-regex = "^/chat/"
            parameters = {{ "path.id" = "{queued}" }}
            [[operations]]
            include-path-regex = "/(events|notebook|complete)"
            parameters = {{ "path.id" = "{ended}" }}
            [[operations]]
            include-name = ["POST /run/{{id}}/cancel", "DELETE /run/{{id}}", "DELETE /chat/{{id}}"]
            parameters = {{ "path.id" = "{doomed}" }}
            """
        )
        command = [BIN / "schemathesis", "run", f"{rig.url}/openapi.json", "--checks", CHECKS]
        command += ["--header", f"Authorization: Bearer {TOKEN}", "--max-examples", "10"]
        command += ["--phases", "examples,coverage,fuzzing", "--generation-deterministic"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        print(done.stdout)
        assert done.returncode == 0, done.stderr
        assert rig.get(queued)["logs"] and rig.get(queued)["input_buffer"]

        manual = (ROOT / "docs/unattended/service.md").read_text(encoding="utf-8")
        for path, methods in rig.call("GET", "/openapi.json")["paths"].items():
            for method in methods:
                assert f"`{method.upper()} {path}`" in manual
