"""The conformance suite's part on durable steps, which each SDK's conformance program has to pass."""

import json
import subprocess

import pytest
from harness import TASKD, until
from plugin_kit import log_of, outcomes, status
from program_kit import PROGRAMS, call

# How each is started, and what its handlers' names end in.
VARIANTS = {
    "python": ("python", "worker", ""),
    "python-async": ("python", "worker", "-async"),
    "python-async-shared": ("python", "plugin", "-async"),
    "node": ("node", "plugin", ""),
    "java": ("java", "plugin", ""),
}
RETRIES = {"taskd.task-defaults.retry": {"max-attempts": 2, "delay": "1ms"}}
RECEIPT = {"cents": [17, None], "text": "é\n"}


def serve(taskd, variant):
    language, isolation, suffix = VARIANTS[variant]
    return PROGRAMS[language].require().start(taskd, RETRIES, isolation=isolation), suffix


def approve(daemon, task, value):
    until(lambda: daemon.task(task).get("awaitsSignal") == "approved")
    assert daemon.post(f"/tasks/{task['id']}/signals/approved", value).status == 204
    return daemon.wait(task)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_workflow_goes_on_from_its_stored_steps(taskd, variant):
    daemon, suffix = serve(taskd, variant)

    def submit(items, timeout_ms=3_600_000):
        return daemon.submit(f"workflow{suffix}", json.dumps({"items": items, "timeout": timeout_ms}))

    record = approve(daemon, submit([1, 2, 3]), '{"by": "é"}')
    assert json.loads(record["result"]) == [RECEIPT, [2, 4, 6], {"by": "é"}]
    assert outcomes(record) == ["FAILED", "SUCCEEDED"]
    assert [step["name"] for step in record["steps"]] == ["charge", "nothing", "doubles", "pause", "approved"]
    log = log_of(daemon, record).decode()
    assert log.count("charging") == log.count("doing nothing") == 1 and "suspended" not in log.lower()
    # The first run has logged the step's value too.
    assert len({line for line in log.splitlines() if line.startswith("receipt")}) == 1
    assert len(daemon.get("/tasks", type="double").json["tasks"]) == 3

    assert json.loads(daemon.wait(submit([], timeout_ms=1))["result"]) == [RECEIPT, [], "late"]
    assert json.loads(approve(daemon, submit([]), "")["result"]) == [RECEIPT, [], None]
    garbled = approve(daemon, submit([]), "secret")
    assert outcomes(garbled) == ["FAILED"] and "JSON" in garbled["error"] and "secret" not in garbled["error"]
    assert "is negative" in daemon.wait(submit([1, -1]))["error"]
    assert status(daemon, PROGRAMS[VARIANTS[variant][0]].name)["hostRestarts"] == 0


@pytest.mark.parametrize("variant", ["python", "node", "java"])
def test_checkpoints_and_missteps(taskd, variant):
    daemon, _ = serve(taskd, variant)
    assert call(daemon, "resume") == "second"
    for how, error in {"twice": "twice", "unencodable": "JSON", "missing-type": "no type"}.items():
        record = daemon.run("misstep", json.dumps({"how": how}))
        assert record["state"] == "FAILED" and error in record["error"]
        assert len(record["attempts"]) == 1 or how == "missing-type"
    swallower = daemon.submit("misstep", '{"how": "swallow"}')
    assert approve(daemon, swallower, "7")["result"] == "7"


@pytest.mark.parametrize("variant", ["python-async", "python-async-shared", "node"])
def test_a_step_that_is_under_way_beside_a_suspension_is_stored(taskd, variant):
    daemon, _ = serve(taskd, variant)
    record = approve(daemon, daemon.submit("side-by-side"), "7")
    assert (record["result"], log_of(daemon, record)) == ("[1,7]", b"charging\n")


@pytest.mark.parametrize("language", ["python", "node", "java"])
def test_try_runs_a_workflow(language, tmp_path):
    program = PROGRAMS[language].require()
    (tmp_path / "try.yml").write_text(json.dumps(program.keys()))
    plugin = program.name if program.command else program.file
    command = [TASKD, "try", "--config=try.yml", plugin, "workflow", "--signal", "approved=true"]
    payload = b'{"items": [4], "timeout": 0}'
    done = subprocess.run(command, input=payload, capture_output=True, cwd=tmp_path, timeout=60, check=True)
    assert json.loads(done.stdout) == [RECEIPT, [8], True] and done.stderr.count(b"charging") == 1
