import json
import re
import subprocess

import pytest
from exposition import names, samples
from harness import ROOT, until

LONG = "600000"
MONITORING = ROOT / "monitoring"


def pool(**keys):
    return {"taskd.executors.io": {key.replace("_", "-"): value for key, value in keys.items()}}


def scrape(daemon):
    return samples(daemon.get("/actuator/prometheus").text)


def measure(daemon, path):
    reply = daemon.get(f"/actuator/metrics/{path}")
    assert reply.status == 200, reply
    return {entry["statistic"]: entry["value"] for entry in reply.json["measurements"]}


def test_rejections_are_counted_and_gauges_follow_a_recreated_pool(taskd):
    daemon = taskd(pool(core_size=1, max_size=1, queue_capacity=2))
    assert scrape(daemon)['executor_rejected_tasks_total{name="io"}'] == 0

    replies = [daemon.post("/tasks", LONG, type="sleep", executor="io") for _ in range(10)]
    assert [reply.status for reply in replies] == [202] * 3 + [429] * 7
    until(lambda: daemon.meters("io")["executor.active"] == 1)
    assert scrape(daemon)['executor_rejected_tasks_total{name="io"}'] == 7
    assert measure(daemon, "executor.rejected?tag=name:io") == {"COUNT": 7}
    expected = {
        "executor.queued": 2,
        "executor.queue.remaining": 0,
        "executor.rejected": 7,
        "executor.submitted": 10,
    }
    assert daemon.meters("io").items() >= expected.items()

    daemon.post("/tasks/cancel", executor="io")
    daemon.reconfigure({"info.note": "no pool"})
    until(lambda: not any('"io"' in series for series in scrape(daemon)))
    assert daemon.get("/actuator/metrics/executor.active?tag=name:io").status == 404

    daemon.reconfigure(pool(core_size=3, max_size=5, queue_capacity=9))
    values = scrape(daemon)
    assert values['executor_pool_core_threads{name="io"}'] == 3
    assert values['executor_queue_remaining_tasks{name="io"}'] == 9
    assert values['executor_active_threads{name="io"}'] == 0


def test_a_pool_recreated_while_it_drains_has_one_series(taskd):
    daemon = taskd(pool(core_size=1))
    daemon.wait_for_state(daemon.submit("sleep", LONG, executor="io"), "RUNNING")
    daemon.reconfigure({"info.note": "no pool"})
    daemon.reconfigure(pool(core_size=4))
    assert scrape(daemon)['executor_pool_core_threads{name="io"}'] == 4


def test_meters_are_summed_and_filtered_by_tag(taskd):
    daemon = taskd({**pool(core_size=2), "management.metrics.tags": {"region": "eu,west", "name": "shop"}})
    listed = daemon.get("/actuator/metrics").json["names"]
    assert listed == sorted(set(listed)) and not any(name.startswith("jvm.") for name in listed)
    assert all(measure(daemon, name) for name in listed)

    reply = daemon.get("/actuator/metrics/executor.pool.core")
    assert '"value":10.0' in reply.text and reply.json["baseUnit"] == "threads"
    assert reply.json["availableTags"] == [
        {"tag": "name", "values": ["applicationTaskExecutor", "io"]},
        {"tag": "region", "values": ["eu,west"]},
    ]
    assert measure(daemon, "executor.pool.max") == {"VALUE": 2 * (2**31 - 1)}
    assert measure(daemon, "executor.pool.core?tag=name%3Aio&tag=name%3Aio") == {"VALUE": 2}
    both = daemon.get("/actuator/metrics/executor.pool.core?tag=name:io&tag=region:eu,west")
    assert both.json["availableTags"] == []
    assert daemon.get("/actuator/metrics/nothing?tag=io").status == 400
    for path in ("nothing", "executor?tag=name:io,name:other", "executor?tag=nam:io"):
        reply = daemon.get(f"/actuator/metrics/{path}")
        assert (reply.status, reply.body) == (404, b"")


def test_timers_and_outcomes_count_what_ran(taskd):
    daemon = taskd(pool(core_size=1))
    for type, payload in (("sleep", "30"), ("sleep", "30"), ("fail", "no")):
        daemon.run(type, payload, executor="io")
    daemon.submit("noop", delay="1h")

    timer = measure(daemon, "executor?tag=name:io")
    assert timer["COUNT"] == 3 and 0.03 <= timer["MAX"] < timer["TOTAL_TIME"]
    assert measure(daemon, "executor.idle")["COUNT"] == 3
    assert measure(daemon, "taskd.tasks?tag=type:sleep,outcome:SUCCEEDED") == {"COUNT": 2}
    assert measure(daemon, "taskd.tasks?tag=outcome:FAILED") == {"COUNT": 1}
    assert measure(daemon, "taskd.tasks.unfinished?tag=state:SCHEDULED") == {"VALUE": 1}

    values = scrape(daemon)
    buckets = [
        value for series, value in values.items() if series.startswith('executor_seconds_bucket{name="io"')
    ]
    assert buckets == sorted(buckets) and buckets[-1] == values['executor_seconds_count{name="io"}'] == 3
    assert values['executor_seconds_bucket{name="io",le="0.025"}'] <= 1
    assert values["taskd_store_size_bytes"] > 0 and values["process_memory_rss_bytes"] > 1e6


def test_prometheus_gets_the_format_that_it_asks_for(taskd):
    daemon = taskd()
    plain = daemon.get("/actuator/prometheus")
    assert plain.headers["Content-Type"] == "text/plain;version=0.0.4;charset=utf-8"
    lint = subprocess.run(["promtool", "check", "metrics"], input=plain.text, text=True, capture_output=True)
    # The nanoseconds and the _count are in Micrometer's names, which existing dashboards expect.
    assert {line.split()[0] for line in lint.stderr.splitlines()} <= {
        "process_cpu_time_ns_total",
        "system_cpu_count",
    }

    accept = "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5,*/*;q=0.1"
    open_metrics = daemon.get("/actuator/prometheus", headers={"Accept": accept})
    assert open_metrics.headers["Content-Type"].startswith("application/openmetrics-text;version=1.0.0")
    assert "# TYPE executor_completed_tasks counter\n" in open_metrics.text
    assert open_metrics.text.endswith("# EOF\n") and names(open_metrics.text) == names(plain.text)


@pytest.mark.parametrize(
    "command", ["check rules alerts.yml", "test rules ../tests/fixtures/alerts-test.yml"]
)
def test_promtool_accepts_the_alert_rules(command):
    subprocess.run(["promtool", *command.split()], cwd=MONITORING, check=True)


def test_alerts_dashboard_and_manual_name_the_meters_that_exist(taskd):
    daemon = taskd({"taskd.tasks.tick": {"handler": "noop", "fixed-rate": "1h"}})
    only_in_a_cluster = "taskd.nodes"
    exported = names(daemon.get("/actuator/prometheus").text) | {only_in_a_cluster.replace(".", "_")}
    for file in ("alerts.yml", "grafana-dashboard.json"):
        used = set(re.findall(r"\b(?:executor|taskd|process|system)_\w+", (MONITORING / file).read_text()))
        assert used and used <= exported
    panels = json.loads((MONITORING / "grafana-dashboard.json").read_text())["panels"]
    assert len({panel["id"] for panel in panels}) == len(panels)

    manual = (ROOT / "docs" / "monitoring.md").read_text()
    listed = [*daemon.get("/actuator/metrics").json["names"], only_in_a_cluster]
    assert [name for name in listed if f"`{name}`" not in manual] == []


def test_in_a_cluster_the_queue_and_the_nodes_are_the_whole_clusters(node):
    first, second = (node(pool(core_size=1, max_size=1, queue_capacity=2)) for _ in range(2))
    first.post("/actuator/executors/io/pause")
    until(lambda: second.meters("io")["executor.paused"])
    statuses = [first.post("/tasks", type="noop", executor="io").status for _ in range(3)]
    assert statuses == [202, 202, 429] and first.meters("io")["executor.rejected"] == 1
    until(
        lambda: second.meters("io").items() >= {"executor.queued": 2, "executor.queue.remaining": 0}.items()
    )
    until(lambda: scrape(first)['taskd_nodes{state="alive"}'] == 2)
    assert sorted(one["self"] for one in first.get("/actuator/nodes").json["nodes"]) == [False, True]
