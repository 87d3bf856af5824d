"""Checks the daemon against the OpenAPI description that it serves. The argument is schemathesis's path."""

import os
import subprocess
import sys
import tempfile

from harness import Daemon

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
    "unsupported_method",
]


def conforms(daemon, parameters):
    config = daemon.folder / "schemathesis.toml"
    config.write_text(
        "[parameters]\n" + "".join(f'"{name}" = "{value}"\n' for name, value in parameters.items())
    )
    command = [sys.argv[1], "--config-file", config, "run", f"{daemon.url}/openapi.json"]
    command += ["--checks", ",".join(CHECKS), "--max-examples", "25", "--seed", "1"]
    environment = {**os.environ, "NO_PROXY": "*"}
    return subprocess.run(command, cwd=daemon.folder, env=environment, check=False).returncode == 0


def main():
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(folder).start()
        try:
            # Random names reach only the refusals, so the other rounds use names that exist.
            real = {"query.type": "echo", "path.name": "applicationTaskExecutor"}
            ids = [daemon.run("fail", "no")["id"], daemon.post("/batches", "a", type="echo").json["id"]]
            rounds = [real | {"path.id": id} for id in ids] + [{}]
            passed = all([conforms(daemon, parameters) for parameters in rounds])
        finally:
            status = daemon.finish()
    return 0 if passed and status == 0 else 1


sys.exit(main())
