"""Photographs the dashboard of a busy shop: the pictures in docs, and each page for review."""

import json
import math
import random
import shutil
import tempfile
import time

from browsing import Browser
from harness import BUILD, ROOT, Daemon, until

SECONDS = 31
CONFIG = """
spring.task.execution.pool: {core-size: 4, max-size: 12, queue-capacity: 20, keep-alive: 2s}
taskd:
  executors:
    io: {core-size: 4, max-size: 32, queue-capacity: 500, growth: threads-first, keep-alive: 2s}
  tasks:
    thumbnail: {handler: sleep}
    send-mail: {handler: sleep, executor: io}
    backup: {handler: noop, executor: io, cron: "0 0 3 * * *", zone: Europe/Berlin}
    sync_stock: {executor: io, fixed-rate: 2s}
"""
SHOP = """
import random
import time

import taskd

@taskd.task(max_attempts=2)
def charge_card(order: int, problem: str = "") -> str:
    if problem:
        raise taskd.GiveUp(problem)
    return f"receipt {order}"

@taskd.task
def print_label(parcel: int) -> str:
    time.sleep(0.3 * parcel)
    return f"label {parcel}"

@taskd.task(max_attempts=3)
def fulfil(order: int) -> str:
    print("fulfilling order", order)
    taskd.step("charge", time.sleep, 0.3)
    if not taskd.step("stock", lambda: time.time()) < time.time() - 0.5:
        raise ConnectionError("the warehouse did not answer")
    taskd.map("labels", print_label, [1, 2])
    return taskd.signal("approved", timeout="7d")

@taskd.task
def sync_stock() -> None:
    time.sleep(random.uniform(0.1, 0.7))
    if random.random() < 0.15:
        raise TimeoutError("the supplier did not answer")
"""
PROBLEMS = {
    "card ending in {order} was declined": 34,
    "the gateway answered 503 after {order} ms": 11,
    "order {order} has no billing address": 3,
}
LOOKS = {"light": (1280, 762, "light"), "dark": (1280, 872, "dark"), "phone": (320, 1100, "light")}


def load(daemon):
    chance = random.Random(1)
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < SECONDS:
        wave = 1 + math.sin(elapsed / 2.6 - 2)
        for type, most, run_ms in ("thumbnail", 4, 170), ("send-mail", 7, 260):
            for _ in range(round(most * (0.15 + wave / 2) * chance.uniform(0.6, 1.4) * 2)):
                daemon.post("/tasks", str(round(run_ms * chance.uniform(0.5, 1.5))), type=type)
        time.sleep(0.1)


def start_shop(scratch):
    daemon = Daemon(scratch, CONFIG)
    (daemon.plugins / "shop_tasks.py").write_text(SHOP)
    daemon.start()
    until(lambda: "fulfil" in daemon.get("/types").text)
    return daemon


def take_orders(daemon):
    """Returns the address of each page that is worth a picture, by a name for it."""
    chance = random.Random(2)
    problems = [text for text, count in PROBLEMS.items() for _ in range(count)] + [""] * 60
    chance.shuffle(problems)
    batch = daemon.post("/batches", "1\n" * 70, type="send-mail", delay="1h").json
    for task in batch["tasks"][:7]:
        daemon.cancel({"id": task})
    for order, problem in enumerate(problems, 4000):
        payload = {"order": order, **({"problem": problem.format(order=order)} if problem else {})}
        daemon.run("charge_card", json.dumps(payload), group=chance.choice(["acme", "globex"]))
    payment = daemon.run("charge_card", '{"order": 4211}', key="order-4211")
    options = {"after": payment["id"], "group": "acme", "headers": {"X-Context-Order": "4211"}}
    order = daemon.submit("fulfil", '{"order": 4211}', **options)
    until(lambda: "awaitsSignal" in daemon.task(order))
    daemon.submit("send-mail", "1", delay="1h")
    daemon.request("PUT", "/schedules/digest-42", "1", type="send-mail", fixed_rate="25h")
    daemon.post("/schedules/digest-42/pause")
    pages = ("executors", "tasks", "failures", "schedules", "types", "plugins", "system")
    return {name: name for name in pages} | {
        "task": f"tasks/{order['id']}",
        "batch": f"tasks?batch={batch['id']}",
        "schedule": "schedules/sync_stock",
    }


def photograph(daemon, browser):
    browser.emulate(*LOOKS["light"])
    browser.visit(daemon)
    load(daemon)
    browser.save_screenshot(str(ROOT / "docs" / "dashboard.png"))

    folder = BUILD / "screenshots"
    folder.mkdir(exist_ok=True)
    for name, place in take_orders(daemon).items():
        browser.get("about:blank")
        browser.visit(daemon, place)
        browser.find("h1")
        for look, settings in LOOKS.items():
            browser.emulate(*settings)
            browser.save_screenshot(str(folder / f"{name}-{look}.png"))
    shutil.copy(folder / "task-dark.png", ROOT / "docs" / "dashboard-task.png")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Browser() as chromium:
        running = start_shop(scratch)
        try:
            photograph(running, chromium)
        finally:
            running.finish()
