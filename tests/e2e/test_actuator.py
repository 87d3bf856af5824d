import base64
import json
import queue
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from harness import PATIENCE, until
from postgres import PASSWORD

V3 = "application/vnd.spring-boot.actuator.v3+json"
V2 = "application/vnd.spring-boot.actuator.v2+json"
JSON = {"Content-Type": "application/json"}
CORE_SIZE = "spring.task.execution.pool.core-size"
MASK = "******"
SHOW_VALUES = {f"management.endpoint.{id}.show-values": "always" for id in ("env", "configprops")}
READABLE = (
    "health info metrics prometheus env configprops loggers threaddump scheduledtasks executors plugins nodes"
    " types"
)


def links(daemon, base="/actuator"):
    return {
        name: link["href"] for name, link in daemon.get(base).json["_links"].items() if not link["templated"]
    }


def details(daemon, component):
    return daemon.get(f"/actuator/health/{component}").json.get("details", {})


def test_every_link_leads_to_an_endpoint(taskd):
    daemon = taskd()
    assert set(links(daemon)) == {"self", "refresh", *READABLE.split()}
    for name, href in links(daemon).items():
        reply = daemon.get(href.removeprefix(daemon.url))
        assert reply.status == (405 if name == "refresh" else 200), href
    assert daemon.get("/actuator").json["_links"]["health-path"]["href"].endswith("/health/{*path}")
    assert daemon.post("/actuator/shutdown").status == 404


def test_the_accept_header_picks_the_media_type(taskd):
    daemon = taskd()
    for accept, expected in (("*/*", V3), ("application/json", "application/json"), (f"{V2},{V3}", V2)):
        reply = daemon.get("/actuator/health", headers={"Accept": accept})
        assert reply.headers["Content-Type"] == expected
        assert ("details" if expected == V2 else "components") in reply.json
    assert (
        daemon.post(
            "/actuator/executors/applicationTaskExecutor/pause", headers={"Accept": "image/png"}
        ).status
        == 406
    )
    assert daemon.meters()["executor.paused"] == 0


def test_exposure_access_and_base_path_follow_a_reload(taskd):
    daemon = taskd()
    daemon.reconfigure(
        {
            "management.endpoints.web.base-path": "/manage/",
            "management.endpoints.web.exposure.include": "health,Thread-Dump,loggers,env,info,unknown",
            "management.endpoints.web.exposure.exclude": "env",
            "management.endpoint.info.access": "none",
            "management.endpoint.loggers.access": "read-only",
        }
    )
    assert set(links(daemon, "/manage")) == {"self", "health", "threaddump", "loggers"}
    assert links(daemon, "/manage")["health"] == f"{daemon.url}/manage/health"
    for path in ("/actuator/health", "/manage/env", "/manage/info", "/manage/metrics"):
        assert daemon.get(path).status == 404
    assert daemon.post("/manage/loggers/ROOT", "{}", headers=JSON).status == 405


def test_health_names_a_refused_reload_pending_keys_and_failed_plugins(taskd):
    daemon = taskd({CORE_SIZE: 2})
    assert details(daemon, "config") == {} and details(daemon, "store")["kind"] == "sqlite"

    daemon.write_config({CORE_SIZE: "many"})
    refusal = daemon.post("/actuator/refresh")
    assert refusal.status == 400 and "core-size" in refusal.json["detail"]
    assert "core-size" in details(daemon, "config")["refusedReload"]

    daemon.reconfigure({CORE_SIZE: 2, "taskd.state-dir": "elsewhere"})
    assert details(daemon, "config") == {"pendingRestart": ["taskd.state-dir"]}

    (daemon.plugins / "broken.so").write_text("not a library")
    assert until(lambda: details(daemon, "plugins").get("failed"))["broken"]
    plugins = {plugin["name"]: plugin for plugin in daemon.get("/actuator/plugins").json["plugins"]}
    assert (plugins["broken"]["state"], plugins["broken"]["handlers"]) == ("FAILED", [])
    assert (
        plugins["demo"]["state"] == "LOADED"
        and "sha256" in plugins["demo"]["handlers"]
        and plugins["demo"]["hash"]
    )
    assert daemon.get("/actuator/health").json["status"] == "UP"
    assert daemon.get("/actuator/health/nothing").status == 404
    assert daemon.get("/actuator/nodes").json == {"store": "sqlite", "clustered": False, "nodes": []}


def test_health_details_are_for_callers_who_may_read(taskd):
    secret = "a-token-for-reading-0123456789"
    daemon = taskd({"taskd.security.tokens.viewer": {"secret": secret, "role": "read"}})
    assert daemon.get("/actuator/health").json == {"status": "UP", "groups": ["liveness", "readiness"]}
    assert daemon.get("/actuator/health/store").status == 404
    assert daemon.get("/actuator/health/readiness").json == {"status": "UP"}
    assert "components" in daemon.get("/actuator/health", headers={"Authorization": f"Bearer {secret}"}).json

    always = taskd({"management.endpoint.health.show-details": "always"})
    assert always.get("/actuator/health", headers={"Host": "elsewhere.invalid"}).json == {"status": "UP"}
    always.reconfigure(
        {
            "management.endpoint.health.show-components": "always",
            "management.endpoint.health.show-details": "never",
        }
    )
    assert always.get("/actuator/health").json["components"]["store"] == {"status": "UP"}


def test_shutdown_takes_readiness_down_and_lets_running_tasks_be(taskd):
    daemon = taskd({"management.endpoint.shutdown.access": "unrestricted"})
    task = daemon.wait_for_state(daemon.submit("sleep", "600000"), "RUNNING")
    assert daemon.post("/actuator/shutdown").json == {"message": "Shutting down, bye..."}
    until(lambda: daemon.get("/actuator/health/readiness").status == 503)
    assert daemon.get("/actuator/health").json["status"] == "OUT_OF_SERVICE"
    assert daemon.get("/actuator/health/liveness").status == 200
    assert daemon.cancel(task)
    assert daemon.process.wait(PATIENCE) == 0


def test_refresh_gives_the_keys_that_changed(taskd):
    daemon = taskd({CORE_SIZE: 2})
    assert daemon.post("/actuator/refresh").json == []
    # The automatic reload waits for quiet, but a slow test could still lose the race to it.
    for size in range(3, 30):
        daemon.write_config({CORE_SIZE: size})
        if changed := daemon.post("/actuator/refresh").json:
            break
    assert changed == [CORE_SIZE] and daemon.meters()["executor.pool.core"] == size


def test_info_has_the_version_the_process_and_the_info_keys(taskd):
    daemon = taskd({"info.team.name": "Ops <&>", "info.build.name": "shop"})
    info = daemon.get("/actuator/info").json
    assert info["team"] == {"name": "Ops <&>"} and info["process"]["pid"] == daemon.pid
    assert info["build"]["name"] == "shop" and info["build"]["version"][0].isdigit()


def test_env_and_configprops_give_origins_and_mask_values_unless_asked(taskd):
    config = {CORE_SIZE: 3, "taskd.executors.my-io.keep-alive": "90500ms"}
    daemon = taskd(config, args=[f"--{CORE_SIZE}=4", "--spring.profiles.active=prod"], env={"ODD\udcff": "x"})
    env = daemon.get("/actuator/env", pattern="core.size$").json
    assert env["activeProfiles"] == ["prod"] and env["propertySources"][0]["name"] == "commandLineArgs"
    assert env["propertySources"][0]["properties"].keys() == {CORE_SIZE}
    assert daemon.get(f"/actuator/env/{CORE_SIZE}").json["property"] == {
        "source": "commandLineArgs",
        "value": MASK,
    }
    assert "ODD\ufffd" in daemon.get("/actuator/env").text
    assert (
        daemon.get("/actuator/env/no.such.key").status == daemon.get("/actuator/configprops/no").status == 404
    )
    assert daemon.get("/actuator/env", pattern="(").status == 400

    def bean(prefix):
        return daemon.get(f"/actuator/configprops/{prefix}").json["contexts"]["application"]["beans"][prefix]

    assert bean("spring.task.execution")["properties"]["pool"]["coreSize"] == MASK
    daemon.reconfigure(config | SHOW_VALUES)
    sources = daemon.get(f"/actuator/env/{CORE_SIZE}").json["propertySources"]
    assert [source["property"]["value"] for source in sources if "property" in source] == ["4", MASK]
    execution = bean("spring.task.execution")
    assert execution["properties"]["pool"].items() >= {"coreSize": 4, "keepAlive": "PT1M"}.items()
    assert (
        execution["inputs"]["pool"]["keepAlive"] == {}
        and execution["inputs"]["pool"]["coreSize"]["value"] == 4
    )
    executors = bean("taskd.executors")
    assert executors["properties"]["my-io"]["keepAlive"] == "PT1M30.5S"
    assert "pools.yml:1:" in executors["inputs"]["my-io"]["keepAlive"]["origin"]


@pytest.mark.both_stores
def test_no_endpoint_or_log_shows_a_secret_a_setting_or_a_payload(taskd):
    marker = "marker-7f3a9c-0123456789abcdef"
    daemon = taskd(
        {
            **SHOW_VALUES,
            "logging.level.root": "TRACE",
            "spring.datasource.password": marker,
            "spring.boot.admin.client": {
                "enabled": False,
                "url": f"http://me:{marker}@127.0.0.1",
                "password": marker,
            },
            "spring.boot.admin.client.instance.metadata.user.password": marker,
            "taskd.security": {
                "trust-local": True,
                "tokens.ops": {"secret": "${OPS_TOKEN}", "role": "admin"},
            },
            "taskd.plugins.demo.settings.licence": marker,
            "taskd.tasks.slow": {"handler": "exec", "timeout": "50ms", "settings.command": ["sleep", "600"]},
            "taskd.tasks.slow.settings.env.KEY": f"${{UNSET:{marker}}}",
            "taskd.tasks.tick": {"handler": "echo", "fixed-rate": "1h", "payload": marker},
        },
        env={"OPS_TOKEN": marker},
        args=[f"--taskd.tasks.slow.settings.env.OTHER={marker}"],
    )
    assert daemon.run("slow", marker)["state"] == "TIMED_OUT"
    daemon.wait_for_state(daemon.submit("sleep", "600000"), "RUNNING")
    sources = daemon.get("/actuator/env").json["propertySources"]
    paths = [f"/actuator/{name}" for name in READABLE.split()] + ["/tasks"]
    paths += [f"/actuator/env/{key}" for source in sources for key in source["properties"] if "/" not in key]
    assert "/actuator/env/OPS_TOKEN" in paths
    for path in paths:
        reply = daemon.get(path)
        assert reply.status == 200 and marker not in reply.text and PASSWORD not in reply.text, path
    assert marker not in daemon.log and PASSWORD not in daemon.log


def test_a_logger_can_be_set_and_reset(taskd):
    daemon = taskd({"logging.level.shop": "warn"})
    page = daemon.get("/actuator/loggers").json
    assert page["levels"] == ["OFF", "ERROR", "WARN", "INFO", "DEBUG", "TRACE"] and page["groups"] == {}
    assert page["loggers"]["ROOT"] == {"configuredLevel": "INFO", "effectiveLevel": "INFO"}

    path = "/actuator/loggers/shop.cart"
    assert daemon.get(path).status == 404
    assert daemon.post(path, '{"configuredLevel": "debug"}', headers=JSON).status == 204
    assert daemon.post(path, '{"configuredLevel": "loud"}', headers=JSON).status == 400
    assert daemon.post(path, "{}", headers={"Content-Type": "text/plain"}).status == 415
    assert daemon.get(path).json == {"configuredLevel": "DEBUG", "effectiveLevel": "DEBUG"}
    assert daemon.post(path, "{}", headers={"Content-Type": V3}).status == 204
    assert daemon.get(path).json == {"effectiveLevel": "WARN"}


def test_schedules_show_their_last_and_next_runs(taskd):
    assert taskd().get("/actuator/scheduledtasks").json == {
        "cron": [],
        "fixedDelay": [],
        "fixedRate": [],
        "custom": [],
    }
    daemon = taskd(
        """
        taskd.tasks:
          yearly: {handler: noop, cron: "0 0 3 29 2 *", zone: UTC}
          hourly: {handler: noop, fixed-rate: 1h}
          poll: {handler: fail, fixed-delay: 1h, initial-delay: 1ms, payload: no input}
        """
    )

    def ended(kind):
        (task,) = daemon.get("/actuator/scheduledtasks").json[kind]
        return task.get("lastExecution", {}).get("status") in ("SUCCESS", "ERROR") and task

    hourly, poll = until(lambda: ended("fixedRate")), until(lambda: ended("fixedDelay"))
    assert (hourly["interval"], hourly["lastExecution"]["status"]) == (3600000, "SUCCESS") and hourly[
        "lastSuccess"
    ]
    assert (poll["runnable"], poll["initialDelay"]) == ({"target": "poll"}, 1)
    assert poll["lastExecution"]["exception"] == {"type": "FAILED", "message": "no input"}
    (yearly,) = daemon.get("/actuator/scheduledtasks").json["cron"]
    assert "-02-29T03:00:00" in yearly["nextExecution"]["time"] and yearly["expression"] == "0 0 3 29 2 *"


@pytest.fixture
def admin():
    """Stands in for Spring Boot Admin. It refuses under /refusing and never answers under /hanging."""
    requests, closing = queue.Queue(), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            requests.put(
                (self.path, self.headers, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            )
            if self.path.startswith("/hanging"):
                closing.wait()
                return
            self.send_response(401 if self.path.startswith("/refusing") else 201)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}", lambda: requests.get(timeout=PATIENCE)
        closing.set()
        server.shutdown()


def test_it_registers_with_the_first_admin_that_accepts_and_keeps_doing_so(taskd, admin):
    url, next_request = admin
    client = {"url": f"{url}/refusing,{url}/admin/", "period": "50ms", "username": "me", "password": "pw"}
    daemon = taskd({"spring.application.name": "shop", "spring.boot.admin.client": client})
    requests = [next_request() for _ in range(4)]
    assert [path for path, _, _ in requests] == ["/refusing/instances", "/admin/instances"] * 2
    _, headers, body = requests[1]
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw').decode()}"
    assert body.pop("metadata").keys() == {"startup"}
    assert body == {
        "name": "shop",
        "serviceUrl": f"{daemon.url}/",
        "managementUrl": f"{daemon.url}/actuator",
        "healthUrl": f"{daemon.url}/actuator/health",
    }
    assert daemon.log.count("Registered with Spring Boot Admin") == 1


def test_an_admin_that_refuses_or_hangs_harms_nothing(taskd, admin):
    url, next_request = admin
    daemon = taskd({"spring.boot.admin.client.url": f"{url}/refusing"})
    until(lambda: "it answered 401" in daemon.log)
    daemon.reconfigure({"spring.boot.admin.client.url": f"{url}/hanging"})
    until(lambda: next_request()[0] == "/hanging/instances")
    assert daemon.run("noop")["state"] == "SUCCEEDED"
    assert daemon.stop(signal.SIGTERM) == 0
