"""Photographs the dashboard of a daemon under load: docs/dashboard.png, and each page for review."""

import math
import random
import tempfile
import time

from browsing import Browser
from harness import BUILD, ROOT, Daemon

SECONDS = 31
CONFIG = """
spring.task.execution.pool: {core-size: 4, max-size: 12, queue-capacity: 20, keep-alive: 2s}
taskd:
  executors:
    io: {core-size: 4, max-size: 32, queue-capacity: 500, growth: threads-first, keep-alive: 2s}
  tasks:
    thumbnail: {handler: sleep}
    send-mail: {handler: sleep, executor: io}
    charge-card: {handler: fail, executor: io, retry: {max-attempts: 3, delay: 100ms}}
    backup: {handler: noop, executor: io, cron: "0 0 3 * * *"}
    sync-stock: {handler: noop, executor: io, fixed-rate: 5s}
"""
LOOKS = {"light": (1280, 724, "light"), "dark": (1280, 724, "dark"), "phone": (390, 1100, "light")}


def load(daemon):
    chance = random.Random(1)
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < SECONDS:
        wave = 1 + math.sin(elapsed / 2.6 - 2)
        for type, most, run_ms in ("thumbnail", 4, 170), ("send-mail", 7, 260):
            for _ in range(round(most * (0.15 + wave / 2) * chance.uniform(0.6, 1.4) * 2)):
                daemon.post("/tasks", str(round(run_ms * chance.uniform(0.5, 1.5))), type=type)
        if chance.random() < 0.04:
            daemon.submit("charge-card", "the card was declined")
        time.sleep(0.1)


def photograph(daemon, browser):
    browser.emulate(*LOOKS["light"])
    browser.visit(daemon)
    load(daemon)
    browser.save_screenshot(str(ROOT / "docs" / "dashboard.png"))

    failed = daemon.run("charge-card", "the card was declined")["id"]
    daemon.submit("send-mail", "1", delay="1h")
    batch = daemon.post("/batches", "3000\n" * 70, type="send-mail").json["id"]
    pages = {name: name for name in ("executors", "tasks", "schedules", "plugins", "system")}
    folder = BUILD / "screenshots"
    folder.mkdir(exist_ok=True)
    for name, place in (pages | {"task": f"tasks/{failed}", "batch": f"tasks?batch={batch}"}).items():
        browser.visit(daemon, place)
        browser.shows({"task": failed, "batch": "Tasks"}.get(name, name.title()), "h1")
        for look, settings in LOOKS.items():
            browser.emulate(*settings)
            browser.save_screenshot(str(folder / f"{name}-{look}.png"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, Browser() as chromium:
        running = Daemon(scratch, CONFIG).start()
        try:
            photograph(running, chromium)
        finally:
            running.finish()
