import json
import re

import pytest
from harness import until

NASTY = "x\n<0>forged\r\x1b[2J\x9b\u2028\u202e\x7f"


def log_nasty_text(daemon):
    """A refused reload quotes the file's name."""
    daemon.write_config({"spring.config.import": f"{NASTY}.yml"})
    until(lambda: "reload refused" in daemon.log)
    daemon.stop()
    assert "forged" in daemon.log
    assert daemon.log.replace("\n", "").isprintable()
    return daemon.log_file.read_bytes().decode().splitlines()


def test_text_cannot_forge_a_line_or_drive_the_terminal(taskd):
    for line in log_nasty_text(taskd()):
        assert re.match(r"\d{4}-\S+Z +(INFO|WARN|ERROR) taskd[.\w]*: ", line)


def test_the_journal_gets_priorities_and_no_times(taskd):
    daemon = taskd(start=False)
    daemon.log_file.touch()
    stream = daemon.log_file.stat()
    daemon.env["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
    lines = log_nasty_text(daemon.start())
    assert {line[:8] for line in lines} == {"<6>taskd", "<3>taskd"}


def test_an_inherited_journal_variable_does_not_mark_another_stream(taskd):
    assert "<6>" not in taskd(env={"JOURNAL_STREAM": "1:1"}).log


@pytest.mark.parametrize(
    "format, read",
    [
        ("ecs", lambda event: (event["log"]["level"], event["log"]["logger"], event["message"])),
        ("logstash", lambda event: (event["level"], event["logger_name"], event["message"])),
        ("gelf", lambda event: (event["_level_name"], event["_log_logger"], event["short_message"])),
    ],
)
def test_structured_formats_give_one_object_a_line(taskd, format, read):
    daemon = taskd(args=[f"--logging.structured.format.console={format}"])
    events = [read(json.loads(line)) for line in log_nasty_text(daemon)]
    assert ("INFO", "taskd.daemon", "stopped") in events
    assert any(level == "ERROR" and "forged" in message for level, _, message in events)


def test_levels_are_inherited_and_follow_reloads(taskd):
    daemon = taskd({"logging.level": {"root": "error", "taskd.daemon": "info"}})
    daemon.post("/actuator/refresh")
    assert "is ready at" in daemon.log and "reloaded" not in daemon.log

    daemon.reconfigure({"logging.level": {"root": "error", "taskd": "info"}})
    assert "reloaded" in daemon.log
    levels = daemon.get("/actuator/loggers/taskd.daemon").json
    assert (levels.get("configuredLevel"), levels["effectiveLevel"]) == (None, "INFO")


def test_a_level_set_over_http_outlives_a_reload_that_leaves_its_key_alone(taskd):
    daemon = taskd({"logging.level.taskd.store": "warn"})
    json_type = {"Content-Type": "application/json"}
    daemon.post("/actuator/loggers/taskd.store", '{"configuredLevel": "DEBUG"}', headers=json_type)

    daemon.reconfigure({"logging.level.taskd.store": "warn", "info.owner": "me"})
    assert daemon.get("/actuator/loggers/taskd.store").json["effectiveLevel"] == "DEBUG"
    daemon.reconfigure({"logging.level.taskd.store": "error"})
    assert daemon.get("/actuator/loggers/taskd.store").json["effectiveLevel"] == "ERROR"
