"""The same keys and the same load on Spring Boot and on taskd, then the same requests to both."""

import json

import pytest
from exposition import samples
from harness import until

POOL = "applicationTaskExecutor"
CORE_SIZE = "spring.task.execution.pool.core-size"
V2 = "application/vnd.spring-boot.actuator.v2+json"
JSON = {"Content-Type": "application/json"}
SHARED = {
    CORE_SIZE: 2,
    "spring.task.execution.pool.max-size": 4,
    "spring.task.execution.pool.queue-capacity": 2,
    "spring.task.execution.pool.keep-alive": "90s",
    "management.endpoints.web.exposure.include": "*",
    "management.endpoint.health.probes.enabled": "true",
    "management.endpoint.health.show-details": "always",
    "management.endpoint.env.show-values": "always",
    "management.endpoint.configprops.show-values": "always",
    "management.endpoint.shutdown.access": "unrestricted",
    "management.info.env.enabled": "true",
    "info.team.name": "ops",
}
SCHEDULES = {
    "nightly": {"handler": "noop", "cron": "0 0 3 * * *"},
    "hourly": {"handler": "noop", "fixed-rate": "1h"},
    "poll": {"handler": "fail", "fixed-delay": "5s", "payload": "no input"},
}
SEVEN = "completed active queued queue.remaining pool.size pool.core pool.max".split()


@pytest.fixture(scope="module")
def spring(start):
    server = start.spring("Reference", {**SHARED, "spring.task.execution.mode": "force"})
    until(lambda: server.answers("/actuator/health/readiness"))
    return server


@pytest.fixture(scope="module")
def daemon(start):
    daemon = start.taskd({**SHARED, "taskd.tasks": SCHEDULES})
    for _ in range(5):
        daemon.submit("sleep", "3600000")
    until(lambda: daemon.meters()["executor.active"] == 3)
    return daemon


@pytest.fixture
def both(spring, daemon):
    """Checks that the statuses and, on success, the media types agree. Gives the two bodies."""

    def ask(path, method="GET", body=None, headers=None):
        headers = {"Accept": "*/*", **(headers or {})}
        theirs = spring.open(f"/actuator{path}", method, body, headers)
        ours = daemon.request(method, f"/actuator{path}", body, headers)
        assert ours.status == theirs.status
        if ours.status != 200:
            return ours.status
        assert ours.headers["Content-Type"] == theirs.headers["Content-Type"]
        text = theirs.read().decode()
        return (json.loads(text), ours.json) if "json" in ours.headers["Content-Type"] else (text, ours.text)

    return ask


def fields(value, path=""):
    """Every leaf's path and JSON type."""
    if isinstance(value, dict):
        return {field for name, item in value.items() for field in fields(item, f"{path}.{name}")}
    if isinstance(value, list):
        return {(path, "list")} | {field for item in value for field in fields(item, f"{path}[]")}
    return {(path, type(value).__name__)}


def assert_same_fields(theirs, ours, extra=()):
    """Ours has all of theirs, and beyond them only what lies under the names in `extra`."""
    assert fields(theirs) - fields(ours) == set()
    assert {
        path for path, _ in fields(ours) - fields(theirs) if not set(extra) & set(path.split("."))
    } == set()


def test_links(both, spring, daemon):
    theirs, ours = (page["_links"] for page in both(""))
    assert ours.keys() - theirs.keys() == {"refresh", "executors", "executors-name", "plugins", "nodes"}
    for name in ours.keys() & theirs.keys():
        assert ours[name] == {**theirs[name], "href": theirs[name]["href"].replace(spring.url, daemon.url)}


def test_health_and_info(both):
    for headers, parts in (({}, "components"), ({"Accept": V2}, "details")):
        theirs, ours = both("/health", headers=headers)
        assert (ours["status"], ours["groups"]) == (
            "UP",
            ["liveness", "readiness"],
        ) and theirs.keys() <= ours.keys()
        for name in ("ping", "livenessState", "readinessState"):
            assert ours[parts][name] == theirs[parts][name]
    for part in ("liveness", "readiness", "ping"):
        theirs, ours = both(f"/health/{part}")
        assert ours == theirs
    theirs, ours = both("/info")
    assert ours["team"] == theirs["team"]


@pytest.mark.parametrize("name", [f"executor.{name}" for name in SEVEN])
def test_the_seven_meters_read_the_same(both, name):
    theirs, ours = both(f"/metrics/{name}?tag=name:{POOL}")
    assert ours | {"description": ""} == theirs | {"description": ""}


def test_other_meters_have_the_same_units_and_statistics(both):
    theirs, ours = both("/metrics")
    common = set(theirs["names"]) & set(ours["names"])
    assert {"executor", "executor.idle", "process.uptime", "process.cpu.usage", "system.cpu.count"} <= common
    for name in common:
        theirs, ours = both(f"/metrics/{name}")
        assert_same_fields(theirs, ours, extra=["description"])
        assert ours.get("baseUnit") == theirs.get("baseUnit")
        assert {m["statistic"] for m in ours["measurements"]} == {
            m["statistic"] for m in theirs["measurements"]
        }


def test_prometheus(both):
    theirs, ours = (samples(text) for text in both("/prometheus"))
    wanted = {series for series in theirs if POOL in series or series.startswith(("process_", "system_"))}
    assert len(wanted) > 15 and wanted <= ours.keys()
    assert all(
        ours[series] == theirs[series] for series in wanted if "_tasks" in series or "_threads" in series
    )
    both("/prometheus", headers={"Accept": "application/openmetrics-text;version=1.0.0"})


def test_env_and_configprops(both):
    theirs, ours = both(f"/env/{CORE_SIZE}")
    assert_same_fields(theirs, ours, extra=["origin"])
    assert ours["property"]["value"] == theirs["property"]["value"]
    assert_same_fields(*both(f"/env?pattern={CORE_SIZE}"), extra=["origin"])

    theirs, ours = (
        next(iter(page["contexts"]["application"]["beans"].values()))
        for page in both("/configprops/spring.task.execution")
    )
    assert ours.keys() == theirs.keys() and ours["prefix"] == theirs["prefix"]
    assert ours["properties"]["threadNamePrefix"] == theirs["properties"]["threadNamePrefix"]
    for name in ("coreSize", "maxSize", "queueCapacity", "keepAlive", "allowCoreThreadTimeout"):
        assert ours["properties"]["pool"][name] == theirs["properties"]["pool"][name]
        assert ours["inputs"]["pool"][name].keys() == theirs["inputs"]["pool"][name].keys()


def test_loggers(both):
    theirs, ours = both("/loggers")
    assert ours.keys() == theirs.keys() and ours["levels"] == theirs["levels"]
    for body in (
        b'{"configuredLevel":"debug"}',
        b'{"configuredLevel":null}',
        b'{"configuredLevel":"FATAL"}',
        b"{}",
    ):
        assert both("/loggers/shop.cart", "POST", body, JSON) == 204
        theirs, ours = both("/loggers/shop.cart")
        assert ours == {name: level for name, level in theirs.items() if level}


def test_threaddump(both):
    theirs, ours = (
        next(t for t in page["threads"] if t["threadName"] == "task-1") for page in both("/threaddump")
    )
    theirs["stackTrace"] = [{k: v for k, v in theirs["stackTrace"][0].items() if not k.startswith("module")}]
    theirs["lockedSynchronizers"] = []
    assert_same_fields(theirs, ours, extra=["executor", "task"])
    for text in both("/threaddump", headers={"Accept": "text/plain"}):
        assert text.splitlines()[1].startswith("Full thread dump ") and '\n\n"task-1" - Thread t@' in text


def test_scheduledtasks(both):
    def settled():
        pages = both("/scheduledtasks")
        return all("exception" in page["fixedDelay"][0].get("lastExecution", {}) for page in pages) and pages

    theirs, ours = until(settled)
    assert_same_fields(theirs, ours, extra=["skipped", "lastSuccess", "task"])
    assert ours["fixedDelay"][0]["lastExecution"]["exception"]["message"] == "no input"
    for kind, name in (("cron", "expression"), ("fixedRate", "interval"), ("fixedDelay", "initialDelay")):
        assert ours[kind][0][name] == theirs[kind][0][name]


@pytest.mark.parametrize(
    "status, request_",
    [
        (404, ["/metrics/nothing"]),
        (400, ["/metrics/nothing?tag=io"]),
        (404, ["/metrics/executor.active?tag=name:nothing"]),
        (404, ["/health/nothing"]),
        (404, ["/env/no.such.key"]),
        (404, ["/configprops/nothing"]),
        (404, ["/loggers/no.such.logger"]),
        (405, ["/health", "POST", b""]),
        (405, ["/shutdown"]),
        (406, ["/health", "GET", None, {"Accept": "text/plain"}]),
        (400, ["/loggers/shop", "POST", b'{"configuredLevel":"loud"}', JSON]),
        (415, ["/loggers/shop", "POST", b"{}", {"Content-Type": "text/plain"}]),
    ],
    ids=str,
)
def test_refusals(both, status, request_):
    assert both(*request_) == status


def test_shutdown(both):
    theirs, ours = both("/shutdown", "POST", b"", JSON)
    assert ours == theirs
