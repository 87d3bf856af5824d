"""The recipes of the manual, each with the daemon killed in the middle."""

import itertools
import json
import re
import tarfile

import pytest
from gate import batch, keeps_rate, listed, most_at_once
from harness import ROOT, until
from test_webhooks import receiving

BACKUP, COMPRESS, WEBHOOKS, FAIR_WEBHOOKS, REINDEX = re.findall(
    r"```yaml\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL
)


def restart(daemon):
    daemon.kill()
    daemon.start()


@pytest.mark.both_stores
def test_nightly_backup_is_retried_and_pages(taskd, tmp_path):
    shop, archive = tmp_path / "shop", tmp_path / "shop.tar.gz"
    archive.write_text("last night's")
    with receiving() as pager:
        daemon = taskd(
            BACKUP,
            args=["--taskd.tasks.backup.cron=* * * * * *", "--taskd.tasks.backup.retry.delay=300ms"],
            env={"PAGER_URL": f"{pager.url}/200", "SHOP_DIR": str(shop), "BACKUP_FILE": str(archive)},
        )
        first = until(lambda: [task for task in listed(daemon, type="backup") if task["attempts"]])[0]
        restart(daemon)
        page = json.loads(pager.next()[2])
        assert (page["id"], page["state"]) == (first["id"], "FAILED")
        assert [attempt["outcome"] for attempt in page["attempts"]].count("FAILED") == 3
        assert archive.read_bytes() == b"last night's"
        shop.mkdir()
        until(lambda: listed(daemon, type="backup", state="SUCCEEDED"))
    assert tarfile.is_tarfile(archive)


@pytest.mark.both_stores
def test_thousands_of_files_four_at_a_time(taskd, tmp_path):
    logs = tmp_path / "logs"
    logs.mkdir()
    files = [logs / f"{n}.log" for n in range(2500)]
    for file in files:
        file.touch()
    daemon = taskd(COMPRESS)
    work = batch(daemon, "compress", files)
    summary = daemon.submit("summary", str(logs), after=work["id"])
    daemon.wait(work["tasks"][500])
    restart(daemon)
    until(lambda: daemon.get(f"/batches/{work['id']}", wait="30s").json["done"], patience=600)
    assert daemon.wait(summary)["result"].strip() == "2500"
    assert daemon.meters()["executor.active.largest"] == 4


@pytest.mark.both_stores
def test_webhooks_keep_each_customers_order_and_the_rate(taskd, store):
    events = list(itertools.product(range(12), range(4)))
    with receiving() as receiver:
        daemon = taskd(WEBHOOKS, env={"WEBHOOK_URL": f"{receiver.url}/200"})
        tasks = [daemon.submit("webhook", json.dumps(event), key=f"customer-{event[1]}") for event in events]
        daemon.wait(tasks[24])
        restart(daemon)
        records = [daemon.wait(task) for task in tasks]
        received = [json.loads(receiver.next()[2]) for _ in range(receiver.seen.qsize())]
    for customer in range(4):
        numbers = [number for number, whose in received if whose == customer]
        assert [number for number, _ in itertools.groupby(numbers)] == list(range(12))
    assert keeps_rate(records, 20, 1000, store)


@pytest.mark.both_stores
def test_a_customers_webhook_passes_anothers_backlog(taskd):
    with receiving() as receiver:
        daemon = taskd(FAIR_WEBHOOKS, env={"WEBHOOK_URL": f"{receiver.url}/200"})
        backlog = batch(daemon, "customer-hook", range(5000), group="acme", expires="1h")
        daemon.wait(backlog["tasks"][0])
        restart(daemon)
        assert daemon.run("customer-hook", '"paid"', group="corner-shop")["state"] == "SUCCEEDED"
        assert daemon.task(backlog["tasks"][-1])["attempts"] == []
        assert daemon.get("/groups", type="customer-hook").json["groups"][0]["group"] == "acme"
        # An attempt whose outcome the kill took is recorded as lasting until the restart.
        done = listed(daemon, group="acme", state="SUCCEEDED")
        assert most_at_once([{"attempts": task["attempts"][-1:]} for task in done]) <= 2
        daemon.finish()


@pytest.mark.both_stores
def test_a_burst_of_changes_is_indexed_once(taskd, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    daemon = taskd(REINDEX)
    for name, delay in {"a": "1h", "b": "1h", "c": "1h", "d": "50ms"}.items():
        (photos / name).touch()
        last = daemon.submit("reindex", str(photos), unique="photos", on_conflict="replace", delay=delay)
        if name == "b":
            restart(daemon)
    daemon.wait(last)
    assert [task["state"] for task in listed(daemon)] == ["CANCELLED"] * 3 + ["SUCCEEDED"]
    assert (tmp_path / "photos.index").read_text().split() == [str(photos / name) for name in "abcd"]
