"""The dashboard's pages on executors, types, plugins and the system."""

from urllib.parse import urlsplit

from harness import until
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.common.keys import Keys

IO = {"taskd.executors.io": {"core-size": 1, "max-size": 2, "queue-capacity": 10}}
IO_CARD = "//section[@aria-label='io']"
LONG = "600000"
MARKUP = "<img src=x onerror=alert(1)><b id=injected>"
WORKING = "import taskd\n\n@taskd.task\ndef greet():\n    return 1\n"


def io_of(daemon):
    return daemon.get("/actuator/executors/io").json


def overwrite(browser, name, *keys):
    browser.find(f"[name={name}]").send_keys(Keys.CONTROL, "a", Keys.NULL, *keys)


def test_a_pause_and_a_resize_say_how_long_and_where_and_can_be_undone(site, browser):
    daemon = site(IO)
    node = io_of(daemon).get("node")
    browser.visit(daemon)
    browser.find("[aria-label=io] button").send_keys(Keys.ENTER)
    browser.shows("even across restarts", "dialog")
    assert ("Every node" in browser.texts("dialog")[0]) == bool(node)
    browser.type(Keys.TAB, Keys.ENTER)
    browser.shows("Paused", "[aria-label=io] .badge")
    task = daemon.submit("noop", executor="io")
    browser.shows("1 queued", "[aria-label=io] .legend")
    browser.find("[aria-label=io] button").send_keys(Keys.ENTER, Keys.ENTER)
    assert daemon.wait(task)["state"] == "SUCCEEDED"
    browser.shows("Resumed io")
    browser.type(Keys.ESCAPE)

    browser.press("Resize", IO_CARD)
    browser.shows("taskd restarts", "dialog")
    assert (f"Only the node {node}" in browser.texts("dialog")[0]) == bool(node)
    overwrite(browser, "coreSize", "5", Keys.ENTER)
    browser.find("dialog [role=alert]")
    overwrite(browser, "maxSize", "6")
    browser.press("Apply")
    browser.shows("core size 5 (configured: 1)")
    assert io_of(daemon)["overrides"] == {"coreSize": 5, "maxSize": 6}
    browser.press("Reset", IO_CARD)
    browser.shows("Max size goes from 6 to 2", "dialog")
    browser.press("Reset sizes")
    browser.shows("io has its configured sizes")
    assert io_of(daemon).items() >= {"overrides": {}, "coreSize": 1, "paused": False}.items()


def test_a_double_click_on_resume_does_not_pause_again(taskd, browser):
    daemon = taskd(IO)
    daemon.post("/actuator/executors/io/pause")
    browser.visit(daemon)
    ActionChains(browser, duration=0).double_click(browser.find("[aria-label=io] button")).perform()
    browser.shows("Idle", "[aria-label=io] .badge")
    assert not io_of(daemon)["paused"]


def test_failures_and_what_a_limit_holds_show_on_the_card_and_by_type(site, browser):
    limited = {"handler": "sleep", "executor": "io", "concurrency": 1}
    daemon = site(IO | {"taskd.tasks.limited": limited})
    until(lambda: daemon.run("fail", executor="io") and io_of(daemon)["failed"])  # on this node
    daemon.post("/batches", f"{LONG}\n" * 54, type="limited")
    browser.visit(daemon)
    browser.shows("53 tasks of limited waiting for a concurrency", "[aria-label=io] .remarks")
    browser.shows("0 succeeded", "[aria-label=io] .totals")
    assert browser.texts("[aria-label=io] .totals .bad") == ["1"]
    browser.find("nav [href$=types]").click()
    browser.shows("53 for a concurrency", ".types")
    browser.find(".types [data-label=Waiting] a").click()
    browser.shows("Waiting", "tbody")


def test_the_groups_that_wait_most_come_first_and_lead_to_their_tasks(site, browser):
    daemon = site(IO)
    browser.visit(daemon, "types")
    browser.shows("No group has", ".groups")
    daemon.post("/actuator/executors/io/pause")
    for group, tasks in (MARKUP, 10), ("zebra", 30):
        daemon.post("/batches", f"{LONG}\n" * tasks, type="sleep", executor="io", group=group)
    browser.until(lambda: browser.texts(".groups td:first-child") == ["zebra", MARKUP])
    browser.find(".groups tr + tr a").click()
    browser.until(lambda: len(browser.texts(".listing tbody tr")) == 10)


def test_a_pool_that_rejects_is_red_and_unmeasured_waits_are_no_figure(taskd, browser):
    daemon = taskd({"taskd.executors.io": {"core-size": 1, "max-size": 1, "queue-capacity": 0}})
    statuses = [daemon.post("/tasks", LONG, type="sleep", executor="io").status for _ in range(3)]
    assert statuses == [202, 429, 429]
    browser.visit(daemon)
    browser.shows("Rejecting", "[aria-label=io] .badge.bad")
    browser.shows("2 tasks rejected in the last minute")
    browser.shows("– mean", "[aria-label=io] .legend")


def test_advice_fills_in_the_sizes(taskd, browser):
    daemon = taskd({"taskd.executors.io": {"core-size": 1, "max-size": 1}})
    daemon.post("/batches", "100\n" * 2000, type="sleep", executor="io")
    browser.visit(daemon)
    browser.shows("Raise its threads from 1")
    browser.find("[aria-label=io] summary").click()
    browser.press("Try these sizes")
    advised = int(browser.find("[name=coreSize]").get_property("value"))
    browser.press("Apply")
    browser.shows("Resized io")
    assert io_of(daemon)["coreSize"] == advised > 1


def test_a_plugin_shows_why_it_did_not_start_and_is_reloaded(taskd, browser):
    daemon = taskd(start=False)
    ready = daemon.folder / "ready"
    (daemon.plugins / "shop_tasks.py").write_text(
        f"import os\nassert os.path.exists({str(ready)!r}), {MARKUP!r}\n{WORKING}"
    )
    browser.visit(daemon.start())
    browser.shows("1 plugin did not start")
    browser.find(".notice a").click()
    browser.shows(MARKUP, "[aria-label=shop_tasks] pre")
    browser.press("Reload", "//section[@aria-label='shop_tasks']")
    browser.press("Reload plugin")
    browser.shows(MARKUP, "dialog [role=alert]")
    ready.touch()
    browser.press("Reload plugin")
    browser.shows("Reloaded shop_tasks, which has 1 handler.")
    browser.shows("greet", "[aria-label=shop_tasks] .facts")


def test_trouble_shows_and_the_page_outlives_a_restart(taskd, browser):
    daemon = taskd(IO)
    browser.visit(daemon, "system")
    daemon.config_file.write_text("")
    browser.shows("the file is empty or gone", "main > .notice")
    daemon.reconfigure({"taskd.state-dir": "elsewhere", "taskd.tasks.backup.handler": "exce"})
    browser.shows("backup needs exce", ".notice")
    browser.shows("taskd.state-dir", ".notice")
    daemon.write_config({"taskd.executors.io.core-sise": 1})
    browser.press("Reload configuration")
    browser.press("Reload")
    browser.shows("core-sise", "dialog [role=alert]")
    browser.press("Close")

    for key, value in ("endpoint.health.show-details", "never"), ("endpoints.web.exposure.exclude", "health"):
        daemon.reconfigure({f"management.{key}": value})
        browser.shows(key.rpartition(".")[0], ".unwarned")

    daemon.stop()
    browser.shows("taskd does not answer")
    daemon.write_config("")
    daemon.wrapper = ["sh", "-c", f'exec "$0" serve --server.port={urlsplit(daemon.url).port}']
    daemon.start()
    browser.until(lambda: browser.texts(".bar .badge") == ["Up"])


def test_a_cluster_shows_its_nodes_and_warns_of_a_silent_one(node, browser):
    first, second = node(lease="3s"), node(lease="3s")
    browser.visit(first, "system")
    browser.until(lambda: browser.texts("[aria-label=Nodes] .badge") == ["Alive", "Alive"])
    browser.visit(first)
    browser.shows("those of the node")
    second.kill()
    browser.shows("1 node fell silent")
