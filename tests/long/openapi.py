"""Checks the daemon against the OpenAPI description that it serves, with schemathesis."""

import os
import subprocess


def test_the_daemon_keeps_to_its_description(taskd):
    daemon = taskd({"taskd.limits.batch-size": 100})
    known = [daemon.run("echo", "hi")["id"], daemon.run("fail", "no")["id"]]
    checks = ["not_a_server_error", "status_code_conformance", "content_type_conformance"]
    checks += ["response_schema_conformance", "unsupported_method"]
    command = [os.environ["SCHEMATHESIS"], "--config-file", "schemathesis.toml", "run", f"{daemon.url}/openapi.json"]
    command += ["--checks", ",".join(checks), "--max-examples", "25", "--seed", "1"]
    # Random names reach only the refusals, so a second round uses names that exist.
    real = f'[parameters]\ntype = "echo"\nname = "applicationTaskExecutor"\nid = "{known[0]}"\n'
    for parameters in ("", real):
        (daemon.folder / "schemathesis.toml").write_text(parameters)
        environment = {**os.environ, "NO_PROXY": "*"}
        assert subprocess.run(command, cwd=daemon.folder, env=environment, check=False).returncode == 0
