"""The configuration as `taskd check` reads it, and `taskd cron`."""

import csv
import json
import os
import re
import subprocess
import textwrap

import pytest
from harness import BUILD, PATIENCE, ROOT, TASKD

CASES = ROOT / "tests/cases/configs"
DEFAULT = "taskd.executors.applicationTaskExecutor."
POOL = "spring.task.execution.pool"


def run(*args, cwd=None, env=None, wrapper=()):
    kept = {
        name: value for name, value in os.environ.items() if name.endswith(("SAN_OPTIONS", "SLICE", "PATH"))
    }
    command = [*wrapper, TASKD, *args]
    return subprocess.run(
        command, cwd=cwd, env=kept | (env or {}), capture_output=True, text=True, timeout=PATIENCE
    )


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, name, content):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())

    def check(self, yaml, *args, **options):
        self.write("conf/pools.yml", yaml)
        return run("check", *args, cwd=self.path, **options)

    def settings(self, yaml="", *args, **options):
        result = self.check(yaml, "--json", *args, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def errors(self, yaml="", *args, **options):
        result = self.check(yaml, *args, **options)
        assert (result.returncode, result.stdout) == (2, ""), result.stderr
        return result.stderr


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def below(settings, prefix):
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


@pytest.mark.parametrize(
    "row",
    list(csv.DictReader((CASES / "expected.tsv").read_text().splitlines(), delimiter="\t")),
    ids=lambda row: row["case"],
)
def test_files_are_read_as_spring_reads_them(row):
    case = CASES / row["case"]
    env = dict(pair.split("=") for pair in row["env"].split())
    result = run("check", "--json", "--config", case, *row["args"].split(), cwd=case, env=env)
    assert result.returncode == (2 if row["core"] == "invalid" else 0), result.stderr
    if not result.returncode:
        pool = below(json.loads(result.stdout), DEFAULT)
        keys = [
            "core-size",
            "max-size",
            "queue-capacity",
            "keep-alive",
            "allow-core-thread-timeout",
            "thread-name-prefix",
        ]
        assert [json.dumps(pool[key]).strip('"') for key in keys] == list(row.values())[3:]


def test_the_check_shows_origins_and_leaves_the_state_folder_alone(folder):
    yaml = "taskd:\n  executors:\n    io: {core-size: 2}"
    shown = folder.check(yaml, "--server.port=9", env={"TASKD_LIMITS_THREADS": "7"}).stdout
    assert re.search(r"taskd.executors.io.core-size = 2 +# conf/pools.yml:3:10\n", shown)
    assert re.search(r"server.port = 9 +# argument --server.port\n", shown)
    assert re.search(r"taskd.limits.threads = 7 +# environment variable TASKD_LIMITS_THREADS\n", shown)
    assert re.search(r"taskd.store.keep-failed = 14d +# default\n", shown)
    assert os.listdir(folder.path) == ["conf"]


def test_all_errors_are_reported_together_with_file_line_key_and_fix(folder):
    yaml = """\
        taskd:
          executors:
            io:
              queue-capcity: 10
              keep-alive: 60
          tasks:
            a: {executor: oi2, cron: "*/5 * * *"}
    """
    errors = folder.errors(yaml)
    assert "conf/pools.yml:4:7: taskd.executors.io.queue-capcity: " in errors
    assert "did you mean taskd.executors.io.queue-capacity?" in errors
    assert re.search(r"pools.yml:5:7: taskd.executors.io.keep-alive: .*did you mean 60s\?", errors)
    assert re.search(r"pools.yml:7:9: taskd.tasks.a.executor: there is no executor", errors)
    assert re.search(r"pools.yml:7:\d+: taskd.tasks.a.cron: .*fields", errors)


@pytest.mark.parametrize(
    "typed, meant",
    [
        ("spring.task.pool.core-size", f"{POOL}.core-size"),
        ("spring.task.execution.core-size", f"{POOL}.core-size"),
        (f"{POOL}.core.size", f"{POOL}.core-size"),
        (f"{POOL}.max-pool-size", f"{POOL}.max-size"),
        ("spring.task.excution.pool.max-size", f"{POOL}.max-size"),
        ("taskd.executor.io.core-size", "taskd.executors.io.core-size"),
        ("taskd.executors.io.pool.core-size", "taskd.executors.io.core-size"),
        ("taskd.executors.core-size", "taskd.executors.<name>.core-size"),
        ("taskd.tasks.a.max-attempts", "taskd.tasks.a.retry.max-attempts"),
        ("taskd.tasks.a.setings.url", "taskd.tasks.a.settings.url"),
        ("taskd.plugin-dir", "taskd.plugin-dirs"),
        ("taskd.security.tokens.shop.token", "taskd.security.tokens.shop.secret"),
    ],
)
def test_a_mistyped_key_gets_the_right_one_suggested(folder, typed, meant):
    assert f"did you mean {meant}?" in folder.errors(f"{typed}: 1")


@pytest.mark.parametrize("typed", ["taskd.security.tokens.shop.colour", "taskd.tasks.a.extra.db.address"])
def test_a_long_key_that_is_like_no_other_gets_no_suggestion(folder, typed):
    assert "unknown key" in (errors := folder.errors(f"{typed}: 1")) and "did you mean" not in errors


CLUSTER = "taskd.store.url: postgresql:///x\n"
REFUSALS = [
    ("a:\n\tb: 1", ":2:1: .*spaces, not tabs"),
    ("taskd.tasks.a.cron: */5 * * * * *", "in quotes"),
    ("taskd.tasks.a.cron: @daily", "in quotes"),
    ("a: [x, ${Y}]", "in quotes"),
    ("a: 1\nb: 2\na: 3", ":3:1: a: .*line 1"),
    ("a: &x [*x]", "no anchor"),
    ("a: !secret x", "tag"),
    ('a: "\\0"', "NUL"),
    ("just words", "key: value"),
    ("a:\n  b:\u00a01\n  c: 2", "no-break space"),
    ("taskd.tasks.a.cron: '\"@daily\"'", "quotes and a # after the value are part of it"),
    ("taskd:\n\u00a0\u00a0state-dir: x", ":2:1: .*U\\+00A0"),
    (b"a: 1\nb: \xe9", ":2: .*save the file as UTF-8"),
    ("a: 1".encode("utf-16"), "save the file as UTF-8"),
    (f"{POOL}:", "nothing below"),
    (f"{POOL}:\n  core-size:4", "space after each colon"),
    (f"{POOL}.core-size:", "not a whole number"),
    (f"{POOL}.core-size: 4.7", "not a whole number"),
    (f"{POOL}.core-size: [1]", "not a list"),
    (f"{POOL}.core-size: 2147483648", "too large"),
    (f"{POOL}.keep-alive: 0", "allow-core-thread-timeout"),
    (f"{POOL}.rejection-policy: drop", "abort, caller-runs, discard, discard-oldest or defer"),
    (f"{POOL}.on-rejected: log", "set taskd.tasks.log.executor"),
    ("taskd.tasks.a.timeout: 5000", "no unit"),
    ("taskd.tasks.a.rate-limit: 10", "10/s"),
    ("taskd.tasks.a.settings: x", "takes keys, not a value"),
    ("taskd.tasks.a b.timeout: 1s", "not a name"),
    ("taskd.tasks.a.executor: taskScheduler", "only when a type has a schedule"),
    ("taskd: {executors.mail: {}, tasks.a.executor: Mail}", 'did you mean "mail"'),
    ("taskd.tasks: {a.then: b, b.on-failure: c, c.then: a}", "a -> b -> c -> a"),
    ("taskd.tasks.a: {fixed-rate: 1s, cron: '@daily'}", "one schedule"),
    ("taskd.tasks.a.cron: 0 0 0 30 2 *", "never fire"),
    ("taskd.tasks.a: {cron: '@daily', zone: UTC+3}", "a.zone: .*not a time zone"),
    ("taskd.tasks.a.settings.command[1]: x", "no item 0"),
    ("info.a: ${MISSING}", r"\$\{MISSING\} has no value"),
    ("info.a: ${b}\nb: ${info.a}", "back to itself"),
    ("info.a: ${b", "not closed"),
    (CLUSTER + f"{POOL}.preset: cached", "preset: in a cluster"),
    (CLUSTER + f"{POOL}.rejection-policy: caller-runs", "in a cluster"),
    ("taskd.store.url: jdbc:postgresql://x/y", "postgresql://user@host"),
    ("taskd.security.tokens.a.role: admin", "no secret"),
    ("taskd.security.tokens.a.secret-file: absent", "absent: cannot be read"),
    ("taskd.security.tokens: {a.secret: x, b.secret: x}", "same secret"),
    ("taskd.security.tokens.a: {secret: x, role: admin, types: [b]}", "only the roles submit and app"),
    ("server.ssl.certificate: x.pem", "certificate-private-key"),
    ("logging.level.root: loud", "TRACE"),
    ("spring.config.import: absent.yml", "conf/absent.yml does not exist"),
    ("spring.config.import: configserver:http://x", "configserver: is not a kind"),
    ("```yaml\ntaskd:\n```", "remove the lines of ```"),
    ("spring.profiles.active: '@profile@'", "not a profile's name"),
    ("spring.config.activate.on-profile: a & b | c", "parentheses"),
    ("spring: {config.activate.on-profile: a, profiles.active: b}", "cannot choose profiles"),
]


@pytest.mark.parametrize("yaml, message", REFUSALS)
def test_a_mistake_is_refused_with_its_cause(folder, yaml, message):
    errors = folder.errors(yaml)
    assert errors.startswith("taskd: conf/pools.yml:") and re.search(message, errors), errors


# GLib drops its old table of interned names each time that the table grows.
MANY_NAMES = {"ASAN_OPTIONS": "detect_leaks=0"}


def doubling(first, next_one):
    return first + "".join(next_one.replace("N", str(n + 1)).replace("M", str(n)) for n in range(40))


def chain(length):
    return "info.a: ${a1}\n" + "".join(f"a{n}: ${{a{n + 1}}}\n" for n in range(1, length)) + f"a{length}: x\n"


# How to write a file of each extent, and the most that is allowed.
LIMITS = {
    "size": (lambda n: "#" * n, 4 << 20),
    "key": (lambda n: f"? {'k' * n}\n: 1", 1024),
    "depth": (lambda n: "a: " + "[" * n + "]" * n, 64),
    "nested placeholders": (lambda n: "info.a: " + "${a:" * n + "}" * n, 64),
    "chained placeholders": (chain, 64),
    "profiles": (lambda n: "spring.profiles.active: " + ",".join(f"p{i}" for i in range(n)), 64),
    "names": (lambda n: "".join(f"taskd.tasks.t{i}:\n" for i in range(n)), 10_000),
    "items": (lambda n: "taskd.plugin-dirs: " + "a," * n, 10_000),
}
EXCESSES = {
    "size": lambda: "#" * (20 << 20),
    "depth": lambda: "a: " + "[" * 4_000_000,
    "aliases": lambda: doubling("a0: &a0 x\n", "aN: &aN [*aM, *aM]\n"),
    "placeholders": lambda: doubling("info.a: ${a40}\na0: ''\n", "aN: ${aM}${aM}\n"),
    "nested placeholders": lambda: "info.a: " + "${a:" * 100_000 + "}" * 100_000,
    "documents": lambda: "a: 1\n---\n" * 400_000,
    "items": lambda: "taskd.plugin-dirs: " + "a," * 2_000_000,
}
TOO_MUCH = "too (large|long|deeply|many)"


@pytest.mark.parametrize("limit", LIMITS)
def test_a_file_at_a_limit_is_taken_and_one_just_past_it_is_not(folder, limit):
    write, most = LIMITS[limit]
    assert folder.check(write(most), env=MANY_NAMES).returncode == 0
    assert re.search(TOO_MUCH, folder.errors(write(most + 1), env=MANY_NAMES))


@pytest.mark.parametrize("excess", EXCESSES)
def test_a_file_far_past_a_limit_is_refused_in_little_time_and_memory(folder, excess):
    # A sanitizer reserves terabytes.
    caps = [] if BUILD.name.endswith("san") else ["prlimit", "--cpu=5", f"--data={200 << 20}"]
    assert re.search(TOO_MUCH, folder.errors(EXCESSES[excess](), wrapper=caps))


def test_the_longest_chain_of_follow_ups_is_accepted(folder):
    settings = folder.settings(
        "".join(f"taskd.tasks.t{n}.then: t{n + 1}\n" for n in range(10_000)), env=MANY_NAMES
    )
    assert settings["taskd.tasks.t9999.then"] == "t10000"


@pytest.mark.parametrize(
    "yaml, warning",
    [
        (
            f"{POOL}: {{core-size: 2, max-size: 16}}",
            "applicationTaskExecutor will never reach max-size 16.*queue-capacity",
        ),
        ("executors: {io: {core-size: 2}}", "check the indentation"),
        ("server:\n  port:9000", "space after each colon"),
        ("logging.level: debug", "only keys below this"),
        ("server.ssl.key-store: x.p12", "server.ssl.certificate"),
        ("server.ssl: {enabled: true, key-store: x.p12}", "serves plain HTTP"),
        ("server.port: 1\nserver: {port: 2}", "pools.yml:1:1 sets this too"),
        ("taskd.tasks.a.missed: skip", "no effect"),
        ("server: {address: '', ssl.key-store: x.p12}", "server.ssl.certificate"),
        ("server: {address: 0.0.0.0, ssl: {key-store: x.p12, enabled: false}}", "server.ssl.certificate"),
        (f"{POOL}: {{coreSize: 2, core-size: 3}}", "sets this too"),
        ("taskd.executors: {io.nice: 1, IO.nice: 2}", "spell both alike"),
        ("taskd.tasks.a.payload: x", "no effect"),
        (f"{POOL}: {{max-size: 2049, queue-capacity: 0}}", "never have 2049 threads.*taskd.limits.threads"),
    ],
)
def test_a_likely_slip_gets_a_warning(folder, yaml, warning):
    result = folder.check(yaml)
    assert result.returncode == 0 and re.search(
        f"warning: conf/pools.yml:.*{warning}", result.stderr
    ), result.stderr


@pytest.mark.parametrize(
    "keys",
    [
        "address: 0.0.0.0, ssl.keyStore: x.p12",
        "address: '::', ssl.bundle: web",
        "address: 0.0.0.0, ssl: {enabled: true, key-store: x.p12}",
        "address: 127.example, ssl.key-store: x.p12",
    ],
)
def test_a_key_store_does_not_become_plain_http_on_the_network(folder, keys):
    assert "would serve the network plain HTTP" in folder.errors(f"server: {{{keys}}}")


def test_a_folder_that_may_not_be_entered_is_one_error(folder):
    folder.write("private/pools.yml", "")
    (folder.path / "private").chmod(0o600)
    unprivileged = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    result = folder.check("", "--config", "private", wrapper=unprivileged)
    (folder.path / "private").chmod(0o700)
    assert result.returncode == 2
    assert re.fullmatch("taskd: private/?: cannot be read: Permission denied; use sudo.*\n", result.stderr)


def test_defaults_fill_in_what_a_type_does_not_set(folder):
    yaml = """
        taskd:
          executors.io: {}
          task-defaults: {executor: io, timeout: 1m, on-interrupt: fail}
          task-defaults.retry: {max-attempts: 3, max-delay: 9s}
          tasks:
            plain: {}
            nightly: {fixed-rate: 1d}
            own: {timeout: 0, on-interrupt: repeat, retry: {max-attempts: 1, delay: 1m}}
            blank: {timeout: "", retry.max-attempts: 2, executor: ""}
    """
    settings = folder.settings(yaml, env={"TASKD_TASK_DEFAULTS_CONCURRENCY": "4", "TASKD_TASK_ID": "x"})
    keys = ["executor", "timeout", "on-interrupt", "retry.max-attempts", "retry.max-delay", "concurrency"]

    def values(prefix):
        return [below(settings, prefix).get(key) for key in keys]

    for prefix in "taskd.task-defaults.", "taskd.tasks.plain.", "taskd.tasks.nightly.":
        assert values(prefix) == ["io", 60000, "fail", 3, 9000, 4]
    assert values("taskd.tasks.own.") == ["io", None, "repeat", 1, 60000, 4]
    assert values("taskd.tasks.blank.") == ["io", None, "fail", 2, 9000, 4]
    assert re.search(r"tasks.plain.timeout = 1m +# conf/pools.yml:4:", folder.check(yaml).stdout)


def test_a_default_on_failure_spares_its_own_type_and_all_that_follows(folder):
    settings = folder.settings("""
        taskd.task-defaults.on-failure: page
        taskd.tasks:
          work: {then: note}
          quiet: {on-failure: ""}
          page: {then: note, on-failure: mail}
          note: {}
          mail: {then: archive}
          archive: {}
    """)
    handlers = {
        key.split(".")[2]: value for key, value in settings.items() if re.search(r"tasks.*\.on-failure", key)
    }
    assert handlers == {"work": "page", "page": "mail"}


@pytest.mark.parametrize(
    "keys, message",
    [
        *[
            (f"{key}: x", "cannot have a default")
            for key in ["handler", "settings.a", "then", "cron", "payload"]
        ],
        ("timout: 1s", "did you mean taskd.task-defaults.timeout"),
        ("executor: nowhere", 'there is no executor "nowhere"'),
        ("retry: {delay: 2s, max-delay: 1s}", "below retry.delay"),
    ],
)
def test_a_bad_default_is_one_error(folder, keys, message):
    (error,) = folder.errors(
        f"taskd: {{task-defaults: {{{keys}}}, tasks: {{a: {{}}, b: {{}}}}}}"
    ).splitlines()
    assert message in error


def command_of(script):
    return json.dumps({"taskd.tasks.a.settings.command": ["sh", "-c", script]})


@pytest.mark.parametrize(
    "script",
    [
        "D=/backup; echo ${D:?}/old",
        *"${OUT:-/srv/x} ${A:=b} ${A:+b} ${A:0:2} ${A%%:*} ${A//:/,}".split(),
        *"${a[@]:1} ${@:2} ${1:2} ${#A} ${A-b:c}".split(),
        "${A: -1}",
        "${A:${B:-c}}",
        "SET=/backup; echo ${SET}/old",
        "for SET in a b; do echo ${SET}; done",
        "while read -r SET; do echo ${SET:2}; done",
        "cd /backup && rm -r ${PWD}/old",
        "cd /backup; cp a ${OLDPWD:/}",
        "${TASKD_TASK_ID:4}",
        "${TASKD_CONTEXT_TENANT:none}",
    ],
)
def test_a_shells_own_syntax_in_a_command_is_refused_with_the_escape(folder, script):
    errors = folder.errors(command_of(script), env={"SET": "/"})
    assert "meant for the shell" in errors and "write \\${" in errors
    folder.settings(command_of(script.replace("${", "\\${")))


@pytest.mark.parametrize(
    "script",
    [
        "${PORT:8080} ${A:} ${my.url:http://a:1/?b=c} $A",
        "SET=${SET}:/x; echo ${SET}",
        "x --SET=1; echo ${SET}",
        "cd ${PWD:/}/bin",
    ],
)
def test_a_command_may_have_placeholders(folder, script):
    folder.settings(command_of(script), env={"SET": "/"})


def test_outside_a_command_a_default_may_start_with_a_minus(folder):
    assert folder.settings("info.n: ${N:-1}")["info.n"] == "-1"


def test_bare_braces_do_not_drop_out_of_a_command(folder):
    assert "put the word in quotes" in folder.errors("taskd.tasks.a.settings.command: [xargs, -I, {}, cat]")


def test_a_plugins_variables_keep_their_names(folder):
    folder.write("conf/application.yml", "taskd.plugins.shop.env: {HTTP_PROXY: a, Api_Key: b}")
    env = {"TASKD_PLUGINS_SHOP_ENV_DB_2_Host": "c", "TASKD_PLUGINS_SHOP_ENV_API_KEY": "d"}
    settings = folder.settings("taskd.plugins.shop.env.http_proxy: e", env=env)
    names = ["HTTP_PROXY", "Api_Key", "http_proxy", "DB_2_Host"]
    assert below(settings, "taskd.plugins.shop.env.") == dict.fromkeys(names, "******")
    for variables in "[A=b]", "{A: [b]}":
        assert "write NAME: value" in folder.errors(f"taskd.plugins.shop.env: {variables}")


def test_a_named_folder_brings_its_config_folder_as_in_spring(folder):
    files = [
        "application",
        "config/application",
        "config/a/application",
        "config/b/application",
        "application-p",
    ]
    for rank, name in enumerate(files):
        folder.write(f"app/{name}.yml", "".join(f"info.k{key}: {name}\n" for key in range(rank, len(files))))
    settings = folder.settings("", "--config=app", "--spring.profiles.active=p")
    assert list(below(settings, "info.").values()) == files


def test_a_folder_whose_files_are_not_read_is_named(folder):
    folder.write("app/pool.yml", "info.a: b")
    assert "app holds no file such as pools.yml" in folder.errors("", "--config=app")
    for result in folder.check("", "--config=optional:app"), folder.check("spring.config.import: ../app/"):
        assert result.returncode == 0 and "holds no file such as" in result.stderr
    folder.write("app/pools-p.yml", "info.a: c")
    assert folder.settings("", "--config=app", "--spring.profiles.active=p")["info.a"] == "c"


def test_a_scalar_takes_its_type_from_its_key(folder):
    keys = "core-size: 010, max-size: 1_000, queue-capacity: 0x10, thread-name-prefix: on, prestart: 1"
    yaml = f"{POOL}: {{{keys}}}"
    pool = below(folder.settings(yaml), DEFAULT)
    expected = {
        "core-size": 10,
        "max-size": 1000,
        "queue-capacity": 16,
        "thread-name-prefix": "on",
        "prestart": True,
    }
    assert expected.items() <= pool.items()


def test_random_placeholders_keep_to_their_bounds(folder):
    yaml = """
        info:
          a: ${random.int(5,6)} ${random.int[1]} ${random.int(2,1):none}
          b: ${random.long} ${random.value} ${random.uuid}
    """
    info = below(folder.settings(yaml), "info.")
    assert info["a"] == "5 0 none"
    assert re.fullmatch(r"\d+ [0-9a-f]{32} [0-9a-f-]{36}", info["b"])
    assert "has no value" in folder.errors(env={"INFO_A": b"${random.int(0,\xcf}"})


def test_own_keys_beat_merged_ones_and_the_first_merge_the_later(folder):
    yaml = "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\ninfo: {<<: [*a, *b], x: 3}"
    assert below(folder.settings(yaml), "info.") == {"x": "3", "y": "1", "z": "2"}


def test_sources_rank_as_in_spring(folder):
    ranks = [
        "conf/application.yaml",
        "conf/application.yml",
        "conf/application.properties",
        "conf/pools.yml",
        "conf/more/a.yml",
        "conf/more/b.conf",
        "conf/more/a-p.yml",
        "conf/application-p.yml",
        "conf/pools-p.yml",
        "conf/application-q.yml",
        "extra/pools.yml",
        "environment",
        "json",
        "arguments",
    ]
    keys = {name: {f"info.k{n}": name for n in range(rank, len(ranks))} for rank, name in enumerate(ranks)}
    texts = {name: "".join(f"{key}: {name}\n" for key in keys[name]) for name in ranks}
    for name in ranks[:-3]:
        folder.write(name, texts[name])
    folder.write("conf/more/a.yml", texts["conf/more/a.yml"] + "spring.config.import: ../pools.yml")
    main = (
        texts["conf/pools.yml"]
        + "spring.config.import: [more/a.yml, 'file:conf/more/b.conf[.properties]', 'optional:no.yml']"
    )
    env = {key.upper().replace(".", "_"): value for key, value in keys["environment"].items()}
    env |= {"SPRING_APPLICATION_JSON": json.dumps(keys["json"]), "SPRING_PROFILES_ACTIVE": "p, q"}
    settings = folder.settings(
        main, "--spring.config.additional-location=extra/", "--info.k13=arguments", env=env
    )
    assert [settings[f"info.k{n}"] for n in range(len(ranks))] == ranks


def test_a_named_file_brings_its_profile_variants_and_must_exist(folder):
    folder.write("x.yml", "info.a: plain\nspring.config.import: configtree:tree/,file:parts/*/")
    folder.write("x-default.yml", "info.a: variant")
    folder.write("tree/info/b", "tree\n")
    folder.write("parts/one/pools.yml", "info.c: part")
    settings = folder.settings("info.d: unread", "--config", "x.yml")
    assert below(settings, "info.") == {"a": "variant", "b": "tree", "c": "part"}
    assert "y.yml does not exist" in folder.errors("", "--config", "y.yml")


@pytest.mark.parametrize(
    "condition, active",
    [
        ("a", True),
        ("c", False),
        ("!c", True),
        ("c, b", True),
        ("a & !b", False),
        ("(c | a) & in", True),
        ("default", False),
    ],
)
def test_a_document_counts_if_its_profiles_match(folder, condition, active):
    yaml = f"""
        spring.profiles: {{active: "${{MODE:g}}", include: in, group.g: [a, b]}}
        ---
        spring.config.activate.on-profile: "{condition}"
        info.seen: yes
    """
    assert ("info.seen" in folder.settings(yaml)) == active


def test_properties_have_their_escapes_continuations_and_documents(folder):
    lines = [
        "! remark",
        "info.a : one \\",
        "   two  ",
        r"info.b\ c \u00e9\ud83d\ude00\t\=\ ",
        "info.d=1",
        "info.d=日本 # kept",
        "#---",
        "spring.config.activate.on-profile=other",
        "info.a=inactive",
        "#---",
        "# so no separator",
        "info.e=inactive",
    ]
    folder.write("conf/pools.properties", "\r\n".join(lines))
    assert below(folder.settings(), "info.") == {"a": "one two", "b c": "é😀\t= ", "d": "日本 # kept"}


def test_the_environment_overrides_what_a_file_names(folder):
    yaml = """
        taskd:
          plugin-dirs: [a, b, c]
          executors: {mailOut: {core-size: 1}}
          tasks: {page-ops: {timeout: 1s}, "[v2.sync]": {timeout: 1s}}
    """
    env = {
        "TASKD_EXECUTORS_MAILOUT_CORE_SIZE": "2",
        "TASKD_TASKS_PAGE_OPS_RETRY_MAXATTEMPTS": "3",
        "TASKD_TASKS_V2_SYNC_TIMEOUT": "4s",
        "TASKD_EXECUTORS_NEW_POOL_2_NICE": "5",
        "TASKD_PLUGINDIRS_0": "z",
        "TASKD_URL": "for clients",
        "TASKD_STORE_SERVICE_HOST": "from Kubernetes",
        "STATE_DIRECTORY": "/one:/two",
    }
    expected = {
        "executors.mailOut.core-size": 2,
        "tasks.page-ops.retry.max-attempts": 3,
        "tasks[v2.sync].timeout": 4000,
        "executors.new-pool-2.nice": 5,
        "plugin-dirs": ["z"],
        "state-dir": "/one",
    }
    settings = folder.settings(yaml, env=env)
    assert {key: settings.get(f"taskd.{key}") for key in expected} == expected
    assert "variable TASKD_LIMITS_THRAEDS" in folder.errors(yaml, env={"TASKD_LIMITS_THRAEDS": "1"})


@pytest.mark.parametrize(
    "keys, sizes",
    [
        ("preset: fixed, core-size: 3", [3, 3]),
        ("preset: fixed, max-size: 20", [20, 20]),
        ("preset: single", [1, 1]),
        ("preset: cached", [0, 2**31 - 1]),
        ("preset: cpu", [2, 2]),
        ("preset: io, max-size: 9", [2, 9]),
    ],
)
def test_presets_give_sizes_for_the_cores_allowed(folder, keys, sizes):
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    pool = below(folder.settings(f"taskd.executors.x: {{{keys}}}", wrapper=one_core), "taskd.executors.x.")
    assert [pool["core-size"], pool["max-size"]] == sizes


def test_the_scheduler_has_a_thread_for_each_schedule_unless_told(folder):
    size = "taskd.executors.taskScheduler.core-size"
    yaml = "taskd.tasks: {a.cron: 0 0 0 29 2 *, b.fixed-rate: 1s, c.cron: '-'}"
    settings = folder.settings(yaml)
    assert settings[size] == 2
    assert [settings[f"taskd.tasks.{name}.executor"] for name in "ac"] == [
        "taskScheduler",
        "applicationTaskExecutor",
    ]
    assert folder.settings(yaml, "--spring.task.scheduling.pool.size=5")[size] == 5
    assert size not in folder.settings("spring.task.scheduling.pool.size: 5")


@pytest.mark.parametrize(
    "yaml",
    [
        "taskd.tasks.a: {fixed-rate: 1s, payload: MARKER, settings: {url: '${HIDDEN}', command: [MARKER]}}",
        "taskd.plugins.a.settings.key: MARKER",
        "taskd.security.tokens: {a.secret: MARKER, b.secret-file: token}",
        "taskd.security.tokens.a: {secret:MARKER}",
        "taskd.security.tokens.a.secert: MARKER",
        "taskd.security.tokens.a: MARKER",
        "taskd.tasks.a.settings: {url:MARKER}",
        "taskd.store.url: postgresql://u:MARKER@MARKER/MARKER?MARKER@host/db",
        "taskd.store.url: postgresql://host:1/db?password=MARKER@MARKER",
        "taskd.store.url: host=x password=MARKER",
        "spring.boot.admin.client: {url: 'http://u:MARKER@host', password: MARKER}",
    ],
)
def test_secrets_are_never_shown(folder, yaml):
    folder.write("token", "MARKER2\n")
    for args in [], ["--json"]:
        result = folder.check(yaml, *args, env={"HIDDEN": "MARKER"})
        assert "******" in result.stdout or result.returncode == 2
        assert "MARKER" not in result.stdout + result.stderr


SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n").rstrip(),
    "indented": lambda text: textwrap.indent(text, "  "),
    "capitals": lambda text: re.sub(
        "spring|taskd|core-size|threads-first|60s", lambda word: word[0].upper(), text
    ),
    "other script": lambda text: "# пул 线程池\n" + text,
}
SAMPLES = {
    "application.yml": (ROOT / "conf/pools.yml").read_text(),
    "application.properties": f"{POOL}.core-size=2\n{POOL}.keep-alive=60s\n"
    f"{POOL}.thread-name-prefix=a-\ntaskd.executors.io.growth=threads-first\n",
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_means_the_same_however_it_is_saved(folder, name):
    folder.write(f"conf/{name}", SAMPLES[name])
    clean = folder.settings()
    assert clean["taskd.executors.io.growth"] == "threads-first"
    for how, save in SAVINGS.items():
        folder.write(f"conf/{name}", save(SAMPLES[name]).encode())
        assert folder.settings() == clean, how


def test_the_examples_in_the_manual_and_the_shipped_file_pass_without_a_warning(folder):
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "spring.md"))
    shipped = SAMPLES["application.yml"]
    uncommented = re.sub(r"(?m)^( *)# (?= *[a-z-]+:( |$))", r"\1", shipped).replace("/etc/taskd/", "")
    assert "\n    backup:" in uncommented
    folder.write("shop.token", "secret")
    for yaml in [shipped, uncommented, *re.findall(r"(?s)```yaml\n(.*?)```", pages)]:
        result = folder.check(yaml, env={"PAGER_URL": "http://127.0.0.1/"})
        assert (result.returncode, result.stderr) == (0, "")


def test_cron_lists_firings_with_their_offset():
    result = run(
        "cron",
        "0 0 */2 * * *",
        "--zone",
        "Africa/Cairo",
        "--from",
        "2025-04-24T21:00:00+02:00",
        "--count",
        "2",
    )
    assert result.stdout == "2025-04-24T22:00:00+02:00  Thursday\n2025-04-25T01:00:00+03:00  Friday\n"
    local = run("cron", "0 0 0 29 2 *", "--from", "2027-01-01T00:00:00Z", env={"TZ": "Asia/Tokyo"})
    assert local.stdout.startswith("2028-02-29T00:00:00+09:00")


@pytest.mark.parametrize(
    "args, message",
    [
        (["0 0 0 30 2 *"], "never fire"),
        (["0", "0", "3"], "in quotes"),
        (["@daily", "--zone", "Berlin"], "Europe/Berlin"),
        (["@daily", "--count", "0"], "--count"),
    ],
)
def test_cron_refuses_with_the_cause(args, message):
    result = run("cron", *args)
    assert result.returncode == 2 and message in result.stderr
