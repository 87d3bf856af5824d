"""Filters, counts, failures and times on the command line."""

import json
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from operating import run_taskd
from terminal import command, text

TRACE = "it broke\n\tat first()\nState       forged"


def test_the_filters_are_flags_of_every_command_that_picks_tasks(taskd):
    daemon = taskd()
    for order in "12":
        text(
            daemon, "submit", "echo", f'{{\n  "order": {order}\n}}', "--delay=1h", f"--context=order={order}"
        )
    heading, row = text(daemon, "list", "--context=order=2", "--since=yesterday").splitlines()
    assert row[heading.index("PAYLOAD") :].startswith('{ "order": 2 }')
    assert text(daemon, "count", "--since=1h") == "2\n" and text(daemon, "count", "--key=k") == "0\n"
    for empty in ("--context=", "--context=order=", "--key=", "--since=", "--error="):
        command(daemon, "cancel", "--type=echo", empty, status=2)
    assert text(daemon, "cancel", "--context=order=1") == "Cancelled 1 task.\n"

    routes = daemon.get("/openapi.json").json["paths"]["/tasks/cancel"]["post"]["parameters"]
    for name in ("list", "count", "failures", "cancel", "retry"):
        explained = text(daemon, name, "--help")
        assert [
            it["name"] for it in routes if f"--{it['name'].removesuffix('.NAME')} " not in explained
        ] == []


def test_failures_lead_to_a_retry(taskd):
    daemon = taskd()
    assert b"No failed task" in command(daemon, "failures").stderr
    for error in ("row 1 is bad", "row 22 is bad", "\x1b[2Jno disk"):
        daemon.run("fail", error)
    _, large, small = text(daemon, "failures").splitlines()
    assert large.split()[:2] == ["2", "fail"] and large.endswith("row 22 is bad")
    assert small.endswith(r"\x1b[2Jno disk")
    assert b"1 more task;" in command(daemon, "failures", "--limit=1").stderr
    assert json.loads(text(daemon, "failures", "--json")) == daemon.get("/failures").json
    assert text(daemon, "retry", "--cause", large.split()[2]) == "Retried 2 tasks.\n"


def test_a_task_between_attempts_is_listed_with_its_error(taskd):
    daemon = taskd({"taskd.tasks.mail": {"handler": "fail", "retry": {"max-attempts": 2, "delay": "1h"}}})
    daemon.wait_for_state(daemon.submit("mail", "no such address"), "SCHEDULED")
    assert re.search(r"retries in .*: no such address$", text(daemon, "list"))


def test_a_backtrace_keeps_its_lines_but_in_a_table(taskd):
    daemon = taskd()
    task = daemon.run("fail", TRACE)["id"]
    for shown in (
        text(daemon, "show", task),
        text(daemon, "wait", task, status=1),
        command(daemon, "submit", "fail", TRACE, "--wait", status=1).stderr.decode(),
    ):
        assert "it broke\n" in shown and "    at first()\n" in shown
        assert "\\n" not in shown and "\nState       forged" not in shown
    for table in ("list", "failures"):
        assert text(daemon, table).endswith("it broke ...\n")


def test_times_are_in_the_clients_zone(taskd):
    daemon, zone = taskd(), "Asia/Kolkata"

    def submitted(*options):
        return json.loads(text(daemon, "submit", "noop", *options, "--json", TZ=zone))

    assert submitted("--at=2099-01-02 18:30")["dueAt"] == "2099-01-02T13:00:00.000Z"
    assert submitted("--expires=2099-01-02")["expiresAt"] == "2099-01-01T18:30:00.000Z"
    now = datetime.now(ZoneInfo(zone)).replace(second=0, microsecond=0)
    for offset, wait in ((2, 2), (-2, 22)):
        due = submitted(f"--at={now + timedelta(hours=offset):%H:%M}")["dueAt"]
        assert datetime.fromisoformat(due) == now + timedelta(hours=wait)
    firing = text(daemon, "cron", "0 12 * * *", "--from=2030-05-06 12:30", "--count=1", TZ=zone)
    assert "2030-05-07" in firing


@pytest.mark.parametrize("time", ["24:00", "18:60", "2027-02-30", "6pm", "today18:30", "18:30\n"])
def test_a_time_that_is_none_is_refused_with_examples(time, tmp_path):
    run = run_taskd("submit", "noop", "x", f"--at={time}", env={"TASKD_STATE_DIR": str(tmp_path)})
    assert run.returncode == 2 and "a local time such as 18:30" in run.stderr
