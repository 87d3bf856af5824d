from harness import until
from selenium.webdriver.common.keys import Keys

MARKUP = "<img src=x onerror=alert(1)><b id=injected>"
DIGITS = '{"id": 9007199254740993, "most": 18446744073709551615, "price": 1.10}'
TOKENS = {
    f"taskd.security.tokens.{role}": {"role": role, "secret": f"{role}-secret-0123456789"}
    for role in ("read", "submit", "admin")
}


def test_the_page_comes_under_a_strict_policy_and_tells_strangers_nothing(taskd):
    daemon = taskd(TOKENS)
    page = daemon.get("/")
    policy = page.headers["Content-Security-Policy"]
    assert page.status == 200 and page.headers["Content-Type"].startswith("text/html")
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert daemon.get("/ui/missing.js").status == 404
    assert daemon.get("/ui/session").json == {"reads": False, "admin": False}


def test_users_text_stays_text_and_payloads_show_only_on_request(taskd, browser):
    daemon = taskd()
    failed = daemon.run("fail", MARKUP, key=MARKUP)
    for place, within in ("tasks", "tbody"), (f"tasks/{failed['id']}", ".facts"):
        browser.visit(daemon, place)
        browser.shows(MARKUP, within)
        assert browser.texts("#injected, main img") == []

    echoed = daemon.run("echo", DIGITS)
    browser.visit(daemon, f"tasks/{echoed['id']}")
    browser.shows("Show result")
    assert "9007199254740993" not in browser.page_source
    for part in "Payload", "Result":
        browser.press(f"Show {part.lower()}")
        browser.shows(DIGITS, f"[aria-label={part}] pre")


def test_tasks_are_paged_filtered_cancelled_and_retried(taskd, browser):
    daemon = taskd()
    spared = daemon.submit("noop", delay="1h")
    batch = daemon.post("/batches", "x\n" * 60, type="echo", delay="1h").json
    browser.visit(daemon, "tasks")
    browser.shows("50 tasks")
    browser.press("Older")
    browser.shows("11 tasks")
    browser.find("[name=type]").send_keys("echo", Keys.ENTER)
    browser.shows("50 tasks")

    browser.press("Cancel matching")
    browser.press("Close")
    assert daemon.get(f"/batches/{batch['id']}").json["states"] == {"SCHEDULED": 60}
    browser.press("Cancel matching")
    browser.press("Cancel tasks")
    browser.shows("Cancelled 60 tasks.")
    assert daemon.task(spared)["state"] == "SCHEDULED"
    browser.press("Retry")
    until(lambda: daemon.task(batch["tasks"][-1])["state"] != "CANCELLED")
    browser.press("Retry matching")
    browser.shows("every failed or timed-out task that matches")
    browser.press("Close")
    browser.visit(daemon, f"tasks?batch={batch['id']}&state=CANCELLED")
    browser.press("Retry matching")
    browser.press("Retry tasks")
    browser.shows("Retried 59 tasks.")


def test_an_id_opens_its_batch_or_task_which_can_be_erased(taskd, browser):
    daemon = taskd()
    batch = daemon.post("/batches", "x\n" * 4, type="echo", delay="1h").json
    task = daemon.cancel({"id": batch["tasks"][0]})["id"]
    browser.visit(daemon, "tasks")
    browser.shows("3", ".states .badge")
    browser.find("[name=id]").send_keys(batch["id"], Keys.ENTER)
    browser.shows("25%", "[aria-label^=Batch]")
    browser.find(".states [href*=CANCELLED]").click()
    browser.shows("1 task,")
    browser.find("[name=id]").send_keys(task, Keys.ENTER)
    browser.press("Erase")
    browser.press("Erase task")
    browser.shows(f"Erased {task}.")
    assert daemon.get(f"/tasks/{task}").status == 404


def test_a_focused_row_stays_while_newer_tasks_arrive(taskd, browser):
    daemon = taskd()
    task = daemon.submit("noop", delay="1h")
    browser.visit(daemon, "tasks")
    browser.find("tbody a").send_keys(Keys.TAB)
    daemon.post("/batches", "x\n" * 60, type="noop", wait="30s")
    browser.execute_script("dispatchEvent(new Event('refresh'))")
    browser.shows("1 task, held")
    browser.switch_to.active_element.send_keys(Keys.ENTER)
    browser.shows("Cancelled", "tbody")
    assert daemon.task(task)["state"] == "CANCELLED"


def test_a_token_is_asked_for_and_its_role_decides_what_is_offered(taskd, browser):
    daemon = taskd(TOKENS)
    task = daemon.submit("noop", delay="1h", headers={"Authorization": "Bearer admin-secret-0123456789"})
    browser.visit(daemon, f"tasks/{task['id']}")

    def sign_in(role, expected):
        secret = f"{role}-secret-0123456789"
        browser.find("#token").send_keys(Keys.CONTROL, "a", Keys.NULL, secret, Keys.ENTER)
        browser.shows(expected)

    sign_in("wrong", "matches no token")
    sign_in("submit", "is for submitting tasks")
    sign_in("read", "need an admin token")
    assert browser.texts("main button") == []
    browser.press("Sign out")
    sign_in("admin", "Show payload")


def test_it_follows_the_base_path_and_names_a_hidden_endpoint(taskd, browser):
    daemon = taskd({"taskd.tasks.nightly": {"handler": "noop", "cron": "0 0 3 * * *"}})
    browser.visit(daemon, "schedules")
    browser.shows("0 0 3 * * *")
    daemon.reconfigure({"management.endpoints.web": {"base-path": "/manage", "exposure.exclude": "plugins"}})
    browser.shows("No type has a schedule")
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


def test_a_slow_search_is_repeated_less_often_but_at_once_after_an_action(taskd, browser):
    daemon = taskd()
    daemon.submit("noop", delay="1h")
    browser.visit(daemon)
    browser.execute_script("""
        window.asked = [];
        const real = fetch;
        window.fetch = async (path, options) => {
            asked.push(path);
            const [answer] = await Promise.all([real(path, options),
                path.includes("/tasks?") && new Promise((resume) => setTimeout(resume, 2000))]);
            return answer;
        };""")

    def asked(part):
        return sum(part in path for path in browser.execute_script("return asked"))

    def await_refreshes():
        before = asked("/executors")
        until(lambda: asked("/executors") > before + 1)

    browser.visit(daemon, "tasks")
    browser.shows("The search is slow")
    searches = asked("/tasks?")
    await_refreshes()
    assert asked("/tasks?") == searches
    browser.press("Cancel")
    browser.shows("Cancelled", "#toast")
    await_refreshes()
    assert asked("/tasks?") > searches


def test_each_page_fits_a_phone_and_the_theme_follows_the_system(taskd, browser):
    daemon = taskd()
    task = daemon.run("fail", "long" * 100)["id"]
    browser.emulate(360, 700, "dark")
    for place in "executors", "tasks", "schedules", "plugins", "system", f"tasks/{task}":
        browser.visit(daemon, place)
        browser.shows(task if "/" in place else place.title(), "h1")
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 360, place
    dark = browser.find("body").value_of_css_property("background-color")
    browser.press("Theme: auto")
    assert browser.find("body").value_of_css_property("background-color") != dark
