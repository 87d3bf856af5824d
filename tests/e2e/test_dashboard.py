"""The dashboard's frame: access, a daemon that is away, formats and layout."""

import signal

from selenium.webdriver.common.keys import Keys

ADMIN = {"Authorization": "Bearer admin-secret-0123456789"}
TOKENS = {
    f"taskd.security.tokens.{role}": {"role": role, "secret": f"{role}-secret-0123456789"}
    for role in ("read", "submit", "admin")
}


def sign_in(browser, role):
    browser.write("token", f"{role}-secret-0123456789{Keys.ENTER}")


def test_the_page_comes_under_a_strict_policy_and_tells_strangers_nothing(taskd):
    daemon = taskd(TOKENS)
    page = daemon.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert page.status == 200 and page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert daemon.get("/ui/missing.js").status == 404
    assert daemon.get("/ui/session").json == {"reads": False, "admin": False}


def test_it_follows_the_base_path_and_names_a_hidden_endpoint(taskd, browser):
    daemon = taskd({"taskd.tasks.nightly": {"handler": "noop", "cron": "0 0 3 * * *"}})
    browser.visit(daemon, "schedules")
    browser.shows("0 0 3 * * *")
    daemon.reconfigure({"management.endpoints.web": {"base-path": "/manage", "exposure.exclude": "plugins"}})
    browser.shows("There are no schedules")
    browser.visit(daemon, "plugins")
    browser.shows("The endpoint plugins is not exposed")


def test_a_hidden_tab_asks_nothing(taskd, browser):
    browser.visit(taskd())
    browser.shows("applicationTaskExecutor")
    requests = browser.execute_script("""
        let count = 0;
        const real = fetch;
        window.fetch = (...given) => (count++, real(...given));
        return [true, false].map((hidden) => {
            Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
            dispatchEvent(new Event("refresh"));
            return count;
        });""")
    assert requests[0] == 0 < requests[1]


def test_figures_are_rounded_so_that_they_stay_true(taskd, browser):
    browser.visit(taskd())
    cases = {
        "percent": {0.29: "29%", 1 - 0.9: "10%", 0.9999999: "99%", 1: "100%"},
        "duration": {0.5: "0.5 ms", 1500: "1.5 s", 90_500: "1 min 30 s", 25 * 36e5 + 1: "1 d 1 h"},
        "exactDuration": {864e5 + 30_000: "1 d 30 s", 1500: "1 s 500 ms"},
    }
    script = "return import('./ui/format.js').then((format) => arguments[1].map(format[arguments[0]]))"
    for name, expected in cases.items():
        assert browser.execute_script(script, name, list(expected)) == list(expected.values())


def test_a_time_without_a_date_is_of_today(taskd, browser):
    browser.visit(taskd())
    script = """return import('./ui/filters.js').then(({resolveFilter}) => Object.values(resolveFilter(
        {since: "18:30", until: "2030-01-02 18:30"}, new Date(2030, 0, 2, 23, 59).getTime())))"""
    since, until = browser.execute_script(script)
    assert since == until


def test_a_role_decides_what_is_offered_and_signing_out_needs_no_daemon(taskd, browser):
    daemon = taskd(TOKENS)
    task = daemon.submit("noop", "a private payload", delay="1h", headers=ADMIN)
    browser.visit(daemon, f"tasks/{task['id']}")
    for role, text in (
        ("wrong", "matches no token"),
        ("submit", "is for submitting"),
        ("read", "need an admin"),
    ):
        sign_in(browser, role)
        browser.shows(text)
    assert browser.texts("main button") == []
    browser.press("Sign out")
    sign_in(browser, "admin")
    browser.press("Show payload")
    browser.shows("a private payload")
    daemon.stop()
    browser.shows("taskd does not answer")
    browser.press("Sign out")
    assert browser.texts("h1") == ["This needs a token"] and "private" not in browser.texts("body")[0]


def test_a_frozen_daemon_is_plain_to_see_and_gets_no_requests_to_act_on_later(taskd, browser):
    daemon = taskd()
    tasks = daemon.post("/batches", "x\n" * 50, type="noop", delay="1h").json["tasks"]
    browser.visit(daemon, "tasks")
    browser.shows("50 tasks")
    # It freezes in the middle of a refresh, during a request that is given time.
    browser.execute_script("""
        const real = fetch, stall = () => (window.stalled = new Promise(() => {}));
        window.fetch = (path, how) => path === "./types" && !window.stalled ? stall() : real(path, how);""")
    browser.until(lambda: browser.execute_script("return Boolean(window.stalled)"))
    daemon.process.send_signal(signal.SIGSTOP)
    browser.find(".away")
    browser.find("tbody tr:last-child button").click()
    browser.shows("nothing was sent", "#toast")
    assert browser.in_view(".away") and not browser.in_view("h1")
    browser.visit(daemon, "failures")
    browser.shows("will load as soon as taskd answers")
    daemon.process.send_signal(signal.SIGCONT)
    browser.shows("No task that is kept has failed")
    assert browser.texts(".away") == [] and daemon.task(tasks[0])["state"] == "SCHEDULED"


def test_each_page_fits_320_pixels_and_the_theme_follows_the_system(taskd, browser):
    long = "long" * 40
    daemon = taskd({**TOKENS, f"taskd.tasks.{long[:60]}": {"handler": "fail", "cron": "0 0 3 29 2 *"}})
    task = daemon.submit(long[:60], long, key=long, wait="60s", headers={**ADMIN, "X-Context-Order": long})[
        "id"
    ]
    daemon.post(f"/schedules/{long[:60]}/run", headers=ADMIN)
    browser.emulate(320, 700, "dark")
    browser.visit(daemon)
    sign_in(browser, "admin")
    pages = [name.lower() for name in browser.texts(".bar nav a")]
    for place in *pages, f"tasks/{task}", f"schedules/{long[:60]}":
        browser.visit(daemon, place)
        browser.shows(place.split("/")[1] if "/" in place else place.title(), "h1")
        sideways = (
            "return [...document.querySelectorAll('html, .rows, nav')].filter((e) => e.scrollWidth > 320)"
        )
        assert browser.execute_script(sideways) == [], place
    dark = "return getComputedStyle(document.body).backgroundColor"
    before = browser.execute_script(dark)
    browser.press("Theme: auto")
    assert browser.execute_script(dark) != before
    browser.execute_script("localStorage.clear()")
