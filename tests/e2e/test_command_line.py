import re

import pytest
from operating import run_taskd


def test_every_command_explains_itself():
    names = re.findall(r"^  (\w+)  ", run_taskd("--help").stdout, re.M)
    assert {"serve", "check", "reload"} <= set(names)
    for name in names:
        shown = run_taskd(name, "--help")
        assert shown.returncode == 0 and f"Usage: taskd {name}" in shown.stdout
        assert run_taskd("help", name).stdout == shown.stdout


def test_the_summaries_of_the_commands_stand_in_one_column():
    starts = re.findall(r"^  [\w-]+ +", run_taskd("--help").stdout, re.M)
    assert len({len(start) for start in starts}) == 1


def test_version():
    assert re.fullmatch(r"taskd \d+\.\d+\.\d+\n", run_taskd("--version").stdout)


@pytest.mark.parametrize(
    "arguments, advice",
    [
        ([], "Usage: taskd COMMAND"),
        (["sevre"], 'did you mean "serve"?'),
        (["frobnicate"], "`taskd --help` lists the commands"),
        (["\x1b[2J"], r"\x1b[2J"),
        (["--config", "x"], "--config needs a command"),
        (["--config", "store", "check", "x"], "Usage: taskd check"),
        (["check", "--jsno"], "did you mean --json?"),
        (["check", "--cofnig=x"], "did you mean --config?"),
        (["check", "--json=yes"], "--json takes no value"),
        (["check", "--config"], "--config needs a value"),
        (["check", "--server.port", "1"], "write --server.port=VALUE"),
        (["check", "pools.yml"], 'unexpected argument "pools.yml"; a file is named with --config'),
        (["check", "-c"], "options have two dashes"),
        (["cron"], "cron needs EXPR"),
    ],
)
def test_bad_usage_is_status_2_with_the_fix(arguments, advice):
    run = run_taskd(*arguments)
    assert (run.returncode, run.stdout) == (2, "")
    assert advice in run.stderr
