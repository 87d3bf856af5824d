import json
import re
from urllib.parse import urlencode, urlsplit

from harness import ROOT, until

SECRET = "a-token-for-scraping-0123456789"


def test_prometheus_scrapes_taskd_and_evaluates_the_alerts_and_the_dashboard(start):
    security = {"trust-local": True, "tokens.prometheus": {"secret": SECRET, "role": "read"}}
    daemon = start.taskd(
        {"taskd.security": security, "taskd.tasks.tick": {"handler": "noop", "fixed-rate": "200ms"}}
    )
    (daemon.plugins / "broken.so").write_text("not a library")
    job = {
        "job_name": "taskd",
        "metrics_path": "/actuator/prometheus",
        "authorization": {"credentials": SECRET},
    }
    prometheus = start.prometheus(
        {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "monitoring" / "alerts.yml")],
            "scrape_configs": [{**job, "static_configs": [{"targets": [urlsplit(daemon.url).netloc]}]}],
        }
    )

    def query(expression):
        return prometheus.json(f"/api/v1/query?{urlencode({'query': expression})}")["data"]["result"]

    for _ in range(10):
        daemon.run("sleep", "30")
    until(lambda: query('taskd_tasks_total{type="sleep",outcome="SUCCEEDED"} == 10'))
    assert query('histogram_quantile(0.5, executor_seconds_bucket{name="applicationTaskExecutor"}) > 0.025')
    assert until(lambda: query("ALERTS"))[0]["metric"]["alertname"] == "TaskdPluginFailed"
    assert {rule["health"] for rule in prometheus.json("/api/v1/rules")["data"]["groups"][0]["rules"]} == {
        "ok"
    }

    for panel in json.loads((ROOT / "monitoring" / "grafana-dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            expression = re.sub(r"\$\w+", ".*", target["expr"].replace("$__rate_interval", "1m"))
            until(lambda expression=expression: query(expression))
