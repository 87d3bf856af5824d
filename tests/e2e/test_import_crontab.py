"""Imported commands are run, and must do what Debian's cron has them do."""

import email
import getpass
import pwd
import subprocess

import pytest
import yaml
from harness import ROOT, TASKD, until

ME = getpass.getuser()


def import_crontab(text, *args):
    data = text if isinstance(text, bytes) else text.encode()
    done = subprocess.run([TASKD, "import-crontab", "--user", ME, *args], input=data, capture_output=True)
    return done.returncode, done.stdout.decode(), done.stderr.decode()


def types_of(config):
    return (yaml.safe_load(config) or {}).get("taskd", {}).get("tasks", {})


@pytest.fixture
def run_jobs(taskd):
    """Has each job's schedule fire once, and gives its record with its log."""

    def run(crontab):
        status, config, errors = import_crontab(crontab)
        assert status == 0, errors
        daemon = taskd(config.replace("cron: '0 0 29 2 *'", "fixed-delay: 1d"))
        records = []
        for name in types_of(config):
            [task] = until(lambda name=name: daemon.get("/tasks", type=name).json["tasks"])
            records.append(daemon.wait(task) | {"log": daemon.get(f"/tasks/{task['id']}/log").text})
        return records

    return run


RARELY = "0 0 29 2 *"
COMMANDS = [
    (r"printf '\%s|' 100\% a\\b c\d '\\' '\n'", r"100%|ab|cd|\|\n|"),
    (r"cat%one%%two \% \\ \n ${HOME}", "one\n\ntwo % \\\\ \\n ${HOME}\n"),
    ("cat%  padded  %", "  padded  \n"),
    ("cat%", ""),
    ("cat%%", "\n"),
    (r"""X=a.b; echo ${X\%.*} ${Y:-no} "${#X}" '${X}' \${X}""", "a no 3 ${X} ${X}\n"),
    ("""echo "it's: #1, [a] {b}\té" # a shell's comment""", "it's: #1, [a] {b}\té\n"),
    ("(sleep 0.1; echo late) &", "late\n"),
]


def test_commands_and_their_input_reach_the_shell_as_cron_passes_them(run_jobs, tmp_path):
    run_jobs("".join(f"{RARELY} exec >{tmp_path}/{n}; {text}\n" for n, (text, _) in enumerate(COMMANDS)))
    assert [(tmp_path / str(n)).read_text() for n in range(len(COMMANDS))] == [out for _, out in COMMANDS]


def test_variables_hold_for_the_lines_below_and_nothing_in_them_is_expanded(run_jobs, tmp_path):
    show = (
        """printf '\\%s|' "$0" "$PWD" "$HOME" "$PATH" "$LOGNAME" "$A" "$B" "$a" "$A_" "${E-unset}" "$no" """
    )
    run_jobs(
        f"{RARELY} {show} >{tmp_path}/before\n"
        f"SHELL=/bin/bash\nHOME = {tmp_path}\nPATH=$HOME/bin:/bin\nLOGNAME=other\n"
        "A=first\nA = ${HOME} # 010  \nB=' padded '\na=lower\nA_=on\nE=\"\"\nno=null\n"
        f"{RARELY} {show} >after\n"
    )
    home = pwd.getpwnam(ME).pw_dir
    assert (tmp_path / "before").read_text() == f"/bin/sh|{home}|{home}|/usr/bin:/bin|{ME}|||||unset||"
    assert (tmp_path / "after").read_text() == (
        f"/bin/bash|{tmp_path}|{tmp_path}|$HOME/bin:/bin|{ME}|${{HOME}} # 010| padded |lower|on||null|"
    )


def test_mailto_mails_whatever_is_printed_and_keeps_the_exit_status(run_jobs, tmp_path):
    sendmail = tmp_path / "sendmail"
    sendmail.write_text(f'#!/bin/sh\n/bin/cat >{tmp_path}/mail-"$TASKD_TASK_ID"\n[ "$MAILTO" != nobody ]\n')
    sendmail.chmod(0o755)
    records = run_jobs(
        f"PATH={tmp_path}\nMAILTO=ann@example.org,bob\n"
        f"{RARELY} /bin/cat; echo err >&2%out\n{RARELY} echo broken; exit 3\n{RARELY} exit 4\n"
        f'MAILTO=""\n{RARELY} echo quiet\nMAILTO=nobody\n{RARELY} echo lost\n'
    )
    assert [record["attempts"][0]["exitCode"] for record in records] == [0, 3, 4, 0, 0]
    files = [tmp_path / f"mail-{record['id']}" for record in records]
    assert [file.exists() for file in files] == [True, True, False, False, True]
    first, second = (email.message_from_string(file.read_text()) for file in files[:2])
    assert (first["To"], first.get_payload()) == ("ann@example.org,bob", "out\nerr\n")
    assert second["Subject"].endswith("> echo broken; exit 3") and second.get_payload() == "broken\n"
    assert "broken" in records[1]["log"] and "quiet" in records[3]["log"]
    assert "could not be mailed to nobody" in records[4]["log"]


def test_times_zones_and_comments_are_carried_over(taskd):
    status, config, _ = import_crontab(
        b"\xef\xbb\xbf# caf\xe9\r\n30 4\t1,15 * 5 cd /srv && nice -n5 ./backup.sh\r\n"
        b"CRON_TZ=Asia/Tokyo\n  # twice\n@weekly /bin/backup.sh",
        "--prefix=cron",
    )
    assert status == 0 and "# twice\n" in config
    assert [(name, type["cron"], type.get("zone")) for name, type in types_of(config).items()] == [
        ("cron-backup-sh", "30 4 1,15 * 5", None),
        ("cron-backup-sh-2", "@weekly", "Asia/Tokyo"),
    ]
    shipped = (ROOT / "conf/pools.yml").read_text().rstrip()
    assert len(taskd(shipped + config).get("/actuator/scheduledtasks").json["cron"]) == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("@reboot true", "@reboot"),
        ("0 0 * * * nobody true", "user nobody"),
        ("61 * * * * true", "minute"),
        ("0 0 * * *", "no command"),
        ("RANDOM_DELAY=5", "random delay"),
        ('A="open', "quotes"),
        ("some words", "five fields"),
    ],
)
def test_a_line_that_cannot_be_carried_is_named_and_the_rest_is_imported(line, cause):
    status, config, errors = import_crontab(f"@daily true\n{line}\n@hourly false\n", "--prefix=cron")
    assert status == 1 and "standard input:2:" in errors and cause in errors
    assert list(types_of(config)) == ["cron-true", "cron-false"] and f"# Not imported: {line}" in config


def test_a_later_import_does_not_replace_a_job_that_runs_the_same_program(taskd):
    lines = [f"{RARELY} echo one", f"{RARELY} echo two", "0 1 29 2 * echo one"]
    daemon = taskd("".join(import_crontab(line)[1] for line in lines))
    assert len(daemon.get("/schedules").json["schedules"]) == 3


def test_files_in_cron_d_name_a_user(tmp_path):
    file = tmp_path / "cron.d" / "shop"
    file.parent.mkdir()
    file.write_text(f"@daily {ME} report --all\n@daily no-such-user report\n")
    status, config, errors = import_crontab("", file)
    assert status == 1 and "shop:2:" in errors
    assert types_of(config)["shop-report"]["settings"]["command"] == ["/bin/sh", "-c", "report --all"]


def test_what_is_no_crontab_is_refused_whole():
    assert import_crontab("@daily true\n".encode("utf-16"))[:2] == (2, "")
    assert import_crontab("", "/no/such/file")[:2] == (2, "")
