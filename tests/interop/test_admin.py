"""A real Spring Boot Admin shows taskd, in a real browser."""

import shutil

import pytest
from harness import BUILD, until
from playwright.sync_api import expect, sync_playwright

SCREENSHOTS = BUILD / "interop" / "screenshots"
SECRET = "a-token-for-admin-0123456789abcdef"
# As docs/monitoring.md gives it.
IGNORED_HEADERS = "Cookie,Set-Cookie,Authorization,Origin"
PAGES = {
    "details": ["sqlite", "readiness", "Uptime", "payments"],
    "metrics": ["executor"],
    "env": ["commandLineArgs", "taskd.executors.io.core-size"],
    "configprops": ["spring.task.execution", "pool.coreSize"],
    "scheduledtasks": ["At 03:00 AM", "poll", "ERROR"],
    "loggers": ["ROOT", "taskd.admin"],
    "threaddump": ["io-1", "main"],
}


@pytest.fixture(scope="module")
def admin(start):
    return start.spring("Admin", {"spring.boot.admin.instance-proxy.ignored-headers": IGNORED_HEADERS})


@pytest.fixture(scope="module")
def daemon(start, admin):
    daemon = start.taskd(
        {
            "spring.boot.admin.client": {
                "url": admin.url,
                "instance.metadata.user": {"name": "sba", "password": SECRET},
            },
            "taskd.security": {"trust-local": True, "tokens.sba": {"secret": SECRET, "role": "admin"}},
            "management.endpoint.configprops.show-values": "when-authorized",
            "taskd.executors.io.core-size": 2,
            "taskd.tasks.nightly": {"handler": "noop", "cron": "0 0 3 * * *"},
            "taskd.tasks.poll": {"handler": "fail", "fixed-delay": "1m", "payload": "no input"},
            "info.team": "payments",
        }
    )
    daemon.submit("sleep", "3600000", executor="io")
    daemon.run("noop", executor="io")
    return daemon


@pytest.fixture(scope="module")
def instance(admin, daemon):
    return until(
        lambda: next((one for one in admin.json("/instances") if one["endpoints"] and one["info"]), None)
    )


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser, admin, instance):
    """Opens one of the instance's pages. No request that it makes of taskd may be refused."""
    page = browser.new_page(viewport={"width": 1400, "height": 1100}, locale="en-US")
    refused = []
    page.on(
        "response", lambda reply: "/actuator/" in reply.url and not reply.ok and refused.append(reply.url)
    )
    expect.set_options(timeout=60_000)

    def open_page(name):
        page.goto(f"{admin.url}/instances/{instance['id']}/{name}")
        return page

    yield open_page
    page.close()
    # Admin looks for Java's PID property first, and then takes the one in info.
    assert [url for url in refused if not url.endswith("/env/PID")] == []


def test_admin_finds_the_status_the_version_and_the_endpoints(instance):
    assert instance["statusInfo"]["status"] == "UP" and instance["buildVersion"][0].isdigit()
    assert {"metrics", "loggers", "threaddump", "refresh"} <= {
        endpoint["id"] for endpoint in instance["endpoints"]
    }


@pytest.mark.parametrize("name", PAGES)
def test_a_page_shows_taskd(visit, name):
    page = visit(name)
    try:
        for text in PAGES[name]:
            expect(page.locator("body")).to_contain_text(text)
    finally:
        page.screenshot(path=SCREENSHOTS / f"{name}.png")
    expect(page.get_by_text("Fetching of data failed")).to_have_count(0)


def test_a_click_in_admin_sets_a_log_level(visit, daemon):
    page = visit("loggers")
    page.locator("tr", has_text="taskd.admin").get_by_role("button", name="DEBUG").click()
    until(lambda: daemon.get("/actuator/loggers/taskd.admin").json["effectiveLevel"] == "DEBUG")
