"""The command line, as a person at a terminal sees it."""

import json
import re
import signal
import subprocess

from operating import run_taskd
from terminal import Terminal, command, on_terminal, text, uncoloured, width

HOSTILE = "a\x1b]0;title\x07\x1b[2J\u009b2J\u202e\x7f\rb\nState       forged"


def test_colour_is_for_terminals_only(taskd):
    daemon = taskd()
    task = daemon.run("fail", "why")["id"]
    for arguments in [["list"], ["show", task], ["status"]]:
        assert re.search(r"\x1b\[31m(1 )?FAILED", on_terminal(daemon, *arguments))
        assert "\x1b" not in on_terminal(daemon, *arguments, NO_COLOR="1")
        assert "\x1b" not in on_terminal(daemon, *arguments, TERM="dumb")
        assert "\x1b" not in text(daemon, *arguments)


def test_users_text_cannot_drive_the_terminal_or_forge_a_line(taskd):
    daemon = taskd({"taskd.tasks.say": {"handler": "exec", "settings.command": ["sh", "-c", "cat >&2"]}})
    failed, echoed, said = (daemon.run(type, HOSTILE, key=HOSTILE)["id"] for type in ["fail", "echo", "say"])

    def shown(*arguments, status=0):
        output = on_terminal(daemon, *arguments, status=status, size=(40, 400), NO_COLOR="1")
        output = output.replace("\r\x1b[K", "")
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", output) and "title" in output
        return output

    lines = shown("list") + shown("show", failed) + shown("show", echoed) + shown("wait", failed, status=1)
    lines += command(daemon, "submit", "fail", HOSTILE, "--wait", status=1).stderr.decode()
    lines += command(daemon, "show", HOSTILE, status=1).stderr.decode()
    assert not re.search("^State +forged", lines, re.M) and "\x1b" not in lines
    shown("log", said)
    shown("show", echoed, "--result")
    assert json.loads(shown("show", echoed, "--json"))["result"] == HOSTILE
    assert "\x1b" not in text(daemon, "log", said)
    assert text(daemon, "log", said, "--raw") == HOSTILE


def test_columns_line_up_with_wide_characters_and_fit_the_window(taskd):
    daemon = taskd(
        {"taskd.tasks": {"[画像の縮小]": {"handler": "fail"}, "[cafe\u0301]": {"handler": "fail"}}}
    )
    for type in ["画像の縮小", "cafe\u0301", "fail"]:
        daemon.run(type, "長" * 100)
    for columns in [60, 80, 120]:
        heading, *rows = uncoloured(on_terminal(daemon, "list", size=(24, columns))).splitlines()
        assert {width(row.split("FAILED")[0]) for row in rows} == {heading.index("STATE")}
        assert len(rows) == 3 and max(map(width, rows)) < columns
    assert "長" * 100 in text(daemon, "list")


def test_submit_does_not_wait_for_a_payload_to_be_typed(taskd):
    daemon = taskd()
    assert daemon.wait(on_terminal(daemon, "submit", "echo").strip())["result"] == ""


def test_a_batch_has_a_progress_bar(taskd, tmp_path):
    daemon = taskd()
    (lines := tmp_path / "lines").write_text("0\n0\n0\n600000\n")
    with lines.open() as stdin, Terminal(daemon, "submit", "sleep", "--lines", stdin=stdin) as terminal:
        terminal.expect(r"\[#{18}-{6}\]  75%  3/4")
        text(daemon, "cancel", "--type=sleep")
        assert uncoloured(terminal.finish(status=1)).endswith("3 SUCCEEDED, 1 CANCELLED\n")


def test_watch_is_live_fits_the_window_and_outlasts_a_restart(taskd):
    daemon = taskd({f"taskd.executors.pool{n}.core-size": 1 for n in range(12)})
    with Terminal(daemon, "status", "--watch", "--interval=100ms", size=(12, 50)) as terminal:
        terminal.expect(r"Unfinished +none(?s:.*)more lines(?s:.*)\x1b\[J")
        frame = re.sub(r"\x1b\[\d*[mHK]", "", terminal.shown.split("\x1b[J")[0]).splitlines()
        assert len(frame) == 11 and max(map(width, frame)) < 50
        daemon.submit("noop", delay="1h")
        terminal.expect("1 SCHEDULED")
        daemon.stop()
        terminal.expect(r"trying\s+again|trying\x1b")
        daemon.start()
        terminal.expect("1 SCHEDULED")
        terminal.process.send_signal(signal.SIGINT)
        terminal.finish()


def test_bash_completes_from_the_tables_and_the_daemon(taskd):
    daemon = taskd({"taskd.executors.images.core-size": 1})
    task = daemon.run("noop")["id"]
    with Terminal(
        daemon, "--norc", "-i", program="bash", PS1="ready> ", INPUTRC="/dev/null", HISTFILE=""
    ) as bash:
        bash.expect("ready> ")
        bash.type("source <(taskd completion); echo $((6*7))\n")
        bash.expect(r"42\n.*ready> ")
        for typed, completed in [
            ("sub\tsha\t--exec\tim\t", "submit sha256 --executor images "),
            ("list --state=failed,ti\t", "(TIMED_OUT) "),
            (f"list --url {daemon.url} --type=sl\t", "--type=sleep "),
            ("pause images app\t", "applicationTaskExecutor "),
            ("show \t", f"show {task} "),
            ("store b\tcon\t", "store backup conf/"),
            ("check --config conf/p\t", "conf/pools.yml "),
        ]:
            bash.type(f"\x15taskd {typed}")
            bash.expect(completed)


def test_each_command_has_a_manual_page_with_all_its_options(tmp_path):
    assert run_taskd("manual", "--into", tmp_path).returncode == 0

    def read(page):
        shown = subprocess.run(
            ["groff", "-man", "-ww", "-Tascii", "-P-cbou", tmp_path / page], capture_output=True
        )
        assert (shown.returncode, shown.stderr) == (0, b"")
        return shown.stdout.decode()

    overview = read("taskd.1")
    for name in re.findall(r"^  (\w+)  ", run_taskd("--help").stdout, re.M):
        page = read(f"taskd-{name}.1")
        assert f"taskd-{name}(1)" in overview
        for option in re.findall(r"^  (--\S+)", run_taskd(name, "--help").stdout, re.M):
            assert option in page
