"""`key-on-failure: hold`."""

import pytest
from flow_kit import BLOG, SHOP, TOKENS, Journal, restart, retry, states
from gate import batch, finish_batch
from harness import until
from terminal import text

pytestmark = pytest.mark.every_store


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path)


def fail_with_two_behind(daemon, **options):
    failed, *behind = (daemon.submit("note", text, key="k", **options) for text in ("!1", "2", "3"))
    assert daemon.wait(failed)["holdsKey"]
    for task in behind:
        record = daemon.task(task)
        assert record["state"] == "WAITING" and f"held by task {failed['id']}" in record["reason"]
    return failed, behind


def test_a_retry_keeps_its_turn(taskd, journal):
    daemon = taskd(journal.type(key_on_failure="hold"))
    failed, behind = fail_with_two_behind(daemon)
    assert daemon.run("note", "x", key="other")["state"] == "SUCCEEDED"
    assert retry(daemon, failed).status == 200
    assert daemon.wait(failed)["holdsKey"]
    daemon.cancel(behind[0])
    journal.mend()
    assert daemon.post("/tasks/retry", type="note").json["count"] == 1
    daemon.wait(behind[1])
    assert journal.text == "!1x!1!13" and "holdsKey" not in daemon.task(failed)


@pytest.mark.parametrize("way", ["cancel", "cancel all", "erase"])
def test_a_cancel_or_an_erasure_opens_the_key(taskd, journal, way):
    daemon = taskd(journal.type(key_on_failure="hold"))
    failed, behind = fail_with_two_behind(daemon)
    if way == "cancel":
        record = daemon.cancel(failed)
        assert record["state"] == "FAILED" and "holdsKey" not in record
    elif way == "cancel all":
        assert daemon.post("/tasks/cancel", state="FAILED").json["count"] == 1
    else:
        assert daemon.request("DELETE", f"/tasks/{failed['id']}").status == 204
    daemon.wait(behind[1])
    assert journal.text == "!123"


def test_only_its_owners_tasks_are_held_up(taskd, journal):
    daemon = taskd(TOKENS | journal.type(key_on_failure="hold"))
    failed, behind = fail_with_two_behind(daemon, headers=SHOP)
    for note, who in (("b", BLOG), ("a", {})):
        assert daemon.run("note", note, key="k", headers=who)["state"] == "SUCCEEDED"
    behind.append(daemon.submit("note", "4", key="k", headers=SHOP))
    assert daemon.post(f"/tasks/{failed['id']}/cancel", headers=BLOG).status == 404
    assert daemon.post(f"/tasks/{failed['id']}/cancel", headers=SHOP).status == 200
    daemon.wait(behind[-1])
    assert journal.text == "!1ba234"


def test_retention_spares_it_until_it_lets_go(taskd, journal):
    daemon = taskd({"taskd.store.keep-at-most": 4} | journal.type(key_on_failure="hold"))
    failed, _ = fail_with_two_behind(daemon)

    def flood_out(task):
        finish_batch(daemon, batch(daemon, "fail", range(8)))
        until(lambda: daemon.get(f"/tasks/{task['id']}").status == 404)

    flood_out(daemon.run("fail"))
    assert states(daemon, failed) == ["FAILED"]
    daemon.cancel(failed)
    flood_out(failed)


@pytest.mark.both_stores
def test_a_hold_and_its_end_outlast_a_crash_and_a_change_of_configuration(taskd, journal):
    daemon = taskd(journal.type(key_on_failure="hold"))
    failed, behind = fail_with_two_behind(daemon)
    daemon.write_config(journal.type())
    restart(daemon)
    assert daemon.run("note", "x")["state"] == "SUCCEEDED"
    assert failed["id"] in daemon.task(behind[0])["reason"]
    daemon.cancel(failed)
    daemon.wait(behind[1])
    restart(daemon)
    assert "holdsKey" not in daemon.run("note", "!4", key="k")
    daemon.run("note", "5", key="k")
    assert journal.text == "!1x23!45"


@pytest.mark.sqlite_only
def test_show_gives_a_held_key_and_the_options(taskd):
    daemon = taskd({"taskd.tasks.fail.key-on-failure": "hold"})
    holder = daemon.run("fail", key="k")
    assert "Holds key   later tasks" in text(daemon, "show", holder["id"])
    options = "--unique=u --on-conflict=replace --group=g --expires=1h --run-if=ended --gather --key=k"
    task = text(daemon, "submit", "fail", f"--after={holder['id']}", *options.split()).strip()
    shown = " ".join(text(daemon, "show", task).split())
    assert "Key k Group g Unique u On conflict replace" in shown
    assert "Run if ended Gathers yes" in shown and "Expires" in shown
