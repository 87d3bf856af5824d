"""Unknown settings of `exec` and `http` are refused with the configuration, and bad values are warned of."""

import json
import re
import shutil
import subprocess

import pytest
from harness import ROOT, TASKD, until
from plugin_kit import put, result, small
from shipped import assert_failed

URL = "http://127.0.0.1:1/s3cret"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "conf").mkdir()
    (tmp_path / "plugins").mkdir()

    def run(config, *command):
        (tmp_path / "conf/pools.yml").write_text(config if isinstance(config, str) else json.dumps(config))
        done = subprocess.run(
            [TASKD, *(command or ["check"])], cwd=tmp_path, capture_output=True, text=True, timeout=30
        )
        assert "s3cret" not in done.stdout + done.stderr
        return done.returncode, done.stderr

    return run


def job(handler, settings):
    return {"taskd.tasks.job": {"handler": handler, "settings": settings}}


def command(settings):
    return job("exec", {"command": ["true"], **settings})


def webhook(settings):
    return job("http", {"url": URL, **settings})


def test_check_and_start_name_each_unknown_setting_with_its_position(run):
    config = (
        "taskd.tasks.backup:\n"
        "  handler: exec\n"
        "  settings:\n"
        "    comand: [ls]\n"
        "    user: alice\n"
        "    cwd: /srv\n"
    )
    for arguments in ["check"], ["serve", "--server.port=0"]:
        status, errors = run(config, *arguments)
        assert status == 2
        assert re.search(r"pools.yml:4:\d+: \S+settings.comand\S*: unknown .* did you mean command\?", errors)
        assert re.search(r"pools.yml:5:\d+: \S+settings.user: unknown .* \[sudo, -u, NAME]", errors)
        assert re.search(r"pools.yml:6:\d+: \S+settings.cwd: unknown .* did you mean directory\?", errors)
        assert "needs settings.command" not in errors


@pytest.mark.parametrize(
    "config, phrase",
    [
        (command({"colour": "s3cret"}), "it has command, payload-as, env, directory"),
        (command({"timeout": "1m"}), "move it out of settings"),
        (command({"retry.max-attempts": 3}), "move it out of settings"),
        (command({"url": URL}), "unknown setting of exec"),
        (webhook({"header": {"A": "s3cret"}}), "did you mean headers?"),
        ({"taskd.tasks.exec.settings": {"command": "true", "nice": 1}}, "unknown setting of exec"),
        (webhook({"signing-secret": ["whsec_czNjcmV0", "my s3cret!"]}), "[1]: this must be whsec_"),
        (webhook({"signing-secret": "whsec_"}), "followed by base64"),
        (webhook({"signing-secret": ""}), "followed by base64"),
        (webhook({"signing-secret": {"new": "whsec_czNjcmV0"}}), "takes a plain list"),
        ({"taskd.plugins.shop": {"isolation": "none", "env.KEY": "s3cret"}}, "env.KEY: under isolation none"),
        ({"taskd.plugins.shop.env": {"KEY": ["s3cret"]}}, "write NAME: value"),
        ({"taskd.plugins.shop.env": ["KEY=s3cret"]}, "env"),
    ],
)
def test_what_can_never_work_is_refused(run, config, phrase):
    status, errors = run(config)
    assert status == 2 and phrase in errors and "pools.yml:1:" in errors


@pytest.mark.parametrize(
    "config, phrase",
    [
        (job("exec", {}), "exec needs settings.command"),
        (job("exec", {"command": []}), "exec needs settings.command"),
        (job("exec", {"command": ["", "x"]}), "exec needs settings.command"),
        (job("http", {"method": "PUT"}), "http needs settings.url"),
        (job("exec", {"command": ["echo", {"note": "s3cret"}]}), "command takes a plain list"),
        (command({"payload-as": "s3cret"}), "stdin or argument"),
        (command({"stdout": "file"}), "result or log"),
        (command({"give-up-on": [2, 0]}), "give-up-on[1]: this must be an exit status"),
        (command({"give-up-on": 256}), "from 1 to 255"),
        (command({"env": ["A=s3cret"]}), "write NAME: value"),
        (command({"env": "A=s3cret"}), "write NAME: value"),
        (command({"directory": ["/a"]}), "directory takes one value"),
        (job("http", {"url": "ftp://127.0.0.1/s3cret"}), "begins with http://"),
        (job("http", {"url": "localhost:80/s3cret"}), "begins with http://"),
        (webhook({"method": "GET /"}), "one word"),
        (webhook({"headers": {"[Two words]": "s3cret"}}), "a header's name"),
        (webhook({"pass-context": "maybe"}), "true or false"),
        (job("http", {"url": "${NO_SUCH_VARIABLE:}"}), "begins with http://"),
    ],
)
def test_a_missing_or_bad_value_is_one_warning(run, config, phrase):
    status, errors = run(config)
    assert status == 0 and phrase in errors and "pools.yml:1:" in errors
    assert errors.count("warning: ") == 1


def test_a_type_with_a_bad_value_fails_its_tasks_and_stops_no_other(taskd):
    config = command({}) | {"taskd.tasks.page": {"handler": "http", "settings.url": "${NO_SUCH_VARIABLE:}"}}
    daemon = taskd(config)
    assert "page.settings.url: this must be" in daemon.log
    daemon.reconfigure(config | {"taskd.tasks.idle.handler": "exec"})
    until(lambda: "idle.handler: exec needs settings.command" in daemon.log)
    assert daemon.run("job")["state"] == "SUCCEEDED"
    assert_failed(daemon.run("page"), "needs settings.url")
    assert_failed(daemon.run("idle"), "needs settings.command")


@pytest.mark.parametrize(
    "config, cause",
    [
        (job("exec", {"command": ["echo", {"note": "SECRET"}, "last"]}), "command takes a plain list"),
        (job("exec", {"command": ["echo", ["SECRET"]]}), "command takes a plain list"),
        (command({"directory": ["/SECRET"]}), "directory takes one value"),
        (command({"env": ["A=SECRET"]}), "write NAME: value"),
        (command({"env": "A=SECRET"}), "write NAME: value"),
        (webhook({"headers": "Authorization: SECRET"}), "write NAME: value"),
        (webhook({"ca-file": ["SECRET.pem"]}), "ca-file takes one value"),
        (webhook({"proxy": {"host": "SECRET"}}), "proxy takes one value"),
        (webhook({"pass-context": "SECRET"}), "true or false"),
    ],
)
def test_no_task_runs_without_a_setting_that_is_misshapen(taskd, config, cause):
    assert_failed(taskd(config).run("job"), cause)


@pytest.mark.parametrize(
    "config",
    [
        command({"payloadAs": "ARGUMENT", "env": {"a.b": "", "PATH": "/bin"}, "Directory": "/"}),
        command({"stdout": "log", "give_up_on": [1, 255], "env": None}),
        command({"give-up-on": 3, "env": {}}),
        command({"give-up-on": None}),
        webhook({"signing-secret": "czNjcmV0IQ==\n"}),
        job("exec", {"command": "true"}),
        job("http", {"url": "HTTPS://example.org", "method": "put", "headers.X-A": "", "caFile": "a.pem"}),
        webhook({"proxy": "", "signing-secret": ["whsec_czNjcmV0", "whsec_b2xk"], "pass-context": True}),
        job("other", {"anything": [{"at": "all"}]}),
    ],
)
def test_every_spelling_that_the_handlers_read_is_accepted(run, config):
    assert run(config) == (0, "")


def test_only_a_users_own_plugin_of_that_name_may_have_other_settings(run, tmp_path):
    shutil.copy(ROOT / "plugins/exec.so", tmp_path / "plugins")
    assert run(command({"user": "alice"}))[0] == 2
    put(tmp_path / "plugins", "exec", small(name="exec"))
    assert run(job("exec", {"user": "alice"})) == (0, "")
    assert run(webhook({"user": "alice"}))[0] == 2


def test_a_reload_with_an_unknown_setting_changes_nothing(taskd):
    daemon = taskd(job("exec", {"command": ["echo", "old"]}))
    daemon.write_config(job("exec", {"command": ["echo", "new"], "cwd": "/"}))
    reply = daemon.post("/actuator/refresh")
    assert reply.status >= 400 and "did you mean directory?" in reply.text
    assert result(daemon, "job") == "old\n"
