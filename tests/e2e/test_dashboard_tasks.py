"""The dashboard's pages on tasks, failures and schedules."""

from datetime import datetime, timedelta

from harness import until
from selenium.webdriver.common.keys import Keys

MARKUP = "<img src=x onerror=alert(1)><b id=injected> & 100% ?a=b#c"
DIGITS = '{"id": 9007199254740993, "most": 18446744073709551615, "price": 1.10}'
TWO_TYPES = {f"taskd.tasks.{name}.handler": "fail" for name in ("mail", "charge")}
WORKFLOW = """
import taskd

@taskd.task
def label(number: int) -> int:
    return number

@taskd.task
def fulfil(order: int) -> str:
    taskd.step("charge", lambda: "<b id=injected>receipt")
    taskd.map("labels", label, [1, 2])
    return taskd.signal("approved")
"""


def command(script, **keys):
    return {"handler": "exec", "settings.command": ["sh", "-c", script], **keys}


def fail_all(daemon, type, errors, **options):
    return daemon.post("/batches", "\n".join(errors), type=type, wait="60s", **options).json["tasks"]


def attempts_of(daemon, tasks):
    return [len(daemon.wait(task)["attempts"]) for task in tasks]


def lists(browser, tasks):
    """Once the list has caught up with the boxes."""
    rows = ".listing > :not([aria-busy]) :is(td[data-label=Task] a, .empty)"
    browser.until(lambda: set(browser.texts(rows)) == set(tasks or ["No tasks match."]))


def test_an_action_takes_what_the_boxes_say_and_only_what_was_counted(site, browser):
    daemon = site(TWO_TYPES)
    mails, charges = fail_all(daemon, "mail", "ab"), fail_all(daemon, "charge", "abc")
    browser.visit(daemon, "tasks?state=FAILED")
    lists(browser, mails + charges)
    browser.write("type", "charge")
    browser.press("Retry matching")
    browser.shows("This takes 3 tasks: every failed one", "dialog")
    later = fail_all(daemon, "charge", "d")
    browser.press("Retry 3 tasks")
    browser.shows("Retried 3 tasks.", "#toast")
    assert attempts_of(daemon, mails + charges + later) == [1, 1, 2, 2, 2, 1]


def test_the_count_in_a_dialog_follows_the_tasks_and_back_closes_it(taskd, browser):
    daemon = taskd()
    first, *others = (daemon.submit("noop", delay="1h") for _ in range(3))
    browser.visit(daemon, "tasks")
    browser.write("type", "noop")
    browser.press("Cancel matching")
    browser.shows("This takes 3 tasks: every unfinished one", "dialog")
    daemon.cancel(first)
    browser.shows("Cancel 2 tasks", "dialog button")
    browser.back()
    browser.until(lambda: not browser.texts("dialog"))
    assert browser.find("[name=type]").get_property("value") == ""
    assert [daemon.task(task)["state"] for task in others] == ["SCHEDULED"] * 2


def test_a_filter_that_cannot_be_read_never_widens_an_action(taskd, browser):
    daemon = taskd()
    daemon.submit("noop", delay="1h")
    complaints = {
        "context=order": "order=1234",
        "since=soon": "Since",
        "until=2099-02-30": "Until",
        "typ=a": "typ",
    }
    for place, complaint in complaints.items():
        browser.visit(daemon, f"tasks?state=SCHEDULED&{place}")
        browser.shows(complaint, ".listing .notice")
        browser.press("Cancel matching")
        browser.shows(complaint, "dialog .notice")
        assert browser.texts("dialog button") == ["Close"]


def test_a_search_that_was_cut_short_shows_as_one(taskd, browser):
    daemon = taskd({"taskd.limits.search-time": "0s"})
    daemon.run("fail", group="g")
    daemon.post("/batches", "x\n" * 9000, type="noop", delay="1h", group="g")
    browser.visit(daemon, "failures?group=g")
    browser.shows("too many to search through")
    browser.visit(daemon, "tasks?group=g&type=fail")
    browser.shows("None of the tasks searched so far")
    browser.shows("an unknown number of tasks", "h1")
    browser.visit(daemon, "tasks?group=g")
    browser.shows("at least 8,192 tasks", "h1")
    browser.press("Cancel matching")
    browser.press("Cancel at least 8,192 tasks")
    browser.shows("Cancelled 9,000 tasks.", "#toast")


def test_each_box_finds_its_tasks_without_enter_and_outlasts_a_change_of_tab(taskd, browser):
    daemon = taskd()
    keyed = daemon.run("echo", MARKUP, key=MARKUP, headers={"X-Context-Order": "1234"})["id"]
    failed = daemon.run("fail", MARKUP, group="acme")["id"]
    other = daemon.run("fail", "other")["id"]
    tomorrow = f"{datetime.now().astimezone() + timedelta(days=1):%Y-%m-%d %H:%M}"
    browser.visit(daemon, "tasks")
    for box, text, found in [
        ("key", MARKUP, [keyed]),
        ("error", "100% ?a", [failed]),
        ("context", "order=1234", [keyed]),
        ("group", "acme", [failed]),
        ("until", "1h30m", []),
        ("until", tomorrow, [keyed, failed, other]),
        ("since", tomorrow, []),
    ]:
        browser.write(box, text)
        lists(browser, found)
        browser.write(box, "")
    lists(browser, [keyed, failed, other])
    assert browser.texts("tbody [data-label=Payload]") == ["other", MARKUP, MARKUP]
    assert browser.texts("#injected, main img") == []

    browser.write("group", "acme")
    browser.find(".states [href*=FAILED]").click()
    browser.shows("Failed", ".states [aria-current]")
    lists(browser, [failed])
    browser.until(lambda: browser.texts(".states .badge") == ["1"])
    assert browser.find("[name=group]").get_property("value") == "acme"


def test_rows_under_the_pointer_keep_their_place_but_not_their_state(site, browser):
    daemon = site()
    erased, cancelled = (daemon.submit("noop", delay="1h") for _ in range(2))
    browser.visit(daemon, "tasks?state=SCHEDULED")
    browser.point_at("tbody [data-label=Type]")
    browser.shows("held in place")
    place = browser.execute_script(
        "return arguments[0].getBoundingClientRect().left", browser.find("tbody button")
    )
    daemon.cancel(cancelled), daemon.cancel(erased)
    daemon.request("DELETE", f"/tasks/{erased['id']}")
    newer = daemon.submit("noop", delay="1h")
    browser.until(lambda: browser.texts("tbody .badge") == ["Cancelled", "Gone"])
    retry = browser.find("tbody button")
    assert browser.execute_script("return arguments[0].getBoundingClientRect().right", retry) <= place
    browser.point_at("h1")
    lists(browser, [newer["id"]])


def test_a_cancel_that_comes_too_late_says_so(taskd, browser, tmp_path):
    gate = tmp_path / "gate"
    daemon = taskd({"taskd.tasks.job": command(f"until [ -e {gate} ]; do sleep 0.02; done")})
    task = daemon.wait_for_state(daemon.submit("job"), "RUNNING")
    browser.visit(daemon, "tasks")
    browser.shows("Running", "tbody")
    # A hidden tab is not refreshed, so the row stays as it is in the second before a refresh.
    browser.execute_script(
        "Object.defineProperty(document, 'hidden', {value: true}); dispatchEvent(new Event('refresh'))"
    )
    gate.touch()
    daemon.wait(task)
    browser.press("Cancel")
    browser.shows(f"Too late to cancel {task['id']}: it had succeeded.", "#toast")
    assert browser.texts("button[aria-busy]") == ["Cancel"]  # Until its row has been drawn anew.


def test_enter_twice_on_cancel_does_not_retry(site, browser):
    daemon = site()
    for page in "tasks", "tasks/{id}":
        task = daemon.submit("noop", delay="2h")
        browser.visit(daemon, page.format(**task))
        browser.shows(task["id"], "h1" if "/" in page else "tbody")
        browser.find(f"[aria-label='Cancel {task['id']}']").send_keys(Keys.ENTER, Keys.ENTER)
        browser.find(f"[aria-label='Retry {task['id']}']")
        browser.type(Keys.ENTER)
        assert browser.texts("button[aria-busy]") == []
        assert (daemon.task(task)["state"], daemon.task(task)["attempts"]) == ("CANCELLED", [])


def test_users_text_stays_text_and_payloads_show_only_on_request(taskd, browser):
    daemon = taskd()
    failed = daemon.run("fail", MARKUP, key=MARKUP)
    browser.visit(daemon, f"tasks/{failed['id']}")
    browser.shows(MARKUP, ".facts")
    assert browser.texts("[aria-label=Payload] pre") == []
    browser.press("Show payload")
    browser.shows(MARKUP, "[aria-label=Payload] pre")
    assert browser.texts("#injected, main img") == []


def test_a_focused_row_stays_while_newer_tasks_arrive(taskd, browser):
    daemon = taskd()
    task = daemon.submit("noop", delay="1h")
    browser.visit(daemon, "tasks")
    browser.find("tbody a").send_keys(Keys.TAB)
    daemon.post("/batches", "x\n" * 60, type="noop", wait="30s")
    browser.shows("61 tasks", "h1")
    browser.type(Keys.ENTER)
    browser.shows("Cancelled", "tbody")
    assert daemon.task(task)["state"] == "CANCELLED"


def test_pages_are_numbered_and_open_at_their_top(taskd, browser):
    daemon = taskd()
    tasks = daemon.post("/batches", "x\n" * 110, type="echo", delay="1h").json["tasks"]
    browser.visit(daemon, "tasks")
    browser.shows("110 tasks")
    for label, page, shown in (
        ("Older", 2, tasks[10:60]),
        ("Older", 3, tasks[:10]),
        ("Newer", 2, tasks[10:60]),
    ):
        browser.press(label)
        browser.shows(f"Page {page} of 3")
        lists(browser, shown)
        assert browser.in_view("h1")


def test_an_id_opens_its_batch_or_task_which_can_be_erased(taskd, browser):
    daemon = taskd()
    batch = daemon.post("/batches", "x\n" * 10, type="echo", delay="1h").json
    task = daemon.cancel({"id": batch["tasks"][0]})["id"]
    browser.visit(daemon, "tasks")
    for typo in "count", "..":
        browser.write("id", typo + Keys.ENTER)
        browser.shows(f"No task or batch has the id {typo}.")
        browser.back()
    browser.write("id", batch["id"] + Keys.ENTER)
    browser.shows("10% ended, 1 of 10", "[aria-label^=Batch]")
    browser.write("id", task + Keys.ENTER)
    browser.press("Erase")
    browser.press("Erase task")
    browser.shows(f"Erased {task}.")
    assert daemon.get(f"/tasks/{task}").status == 404


def test_failures_are_grouped_and_one_cause_is_retried(site, browser):
    daemon = site(TWO_TYPES)
    declined = fail_all(daemon, "charge", [f"card {number} was declined" for number in (17, 230, 9)])
    others = fail_all(daemon, "charge", [MARKUP])
    browser.visit(daemon, "failures")
    browser.shows("4 tasks with 2 causes")
    assert browser.texts("tbody [data-label=Tasks]") == ["3", "1"]
    assert browser.texts("tbody .message")[1] == MARKUP and browser.texts("#injected, main img") == []
    browser.press("Retry")
    browser.press("Retry 3 tasks")
    browser.shows("Retried 3 tasks.", "#toast")
    assert attempts_of(daemon, declined + others) == [2, 2, 2, 1]
    browser.shows("4 tasks with 2 causes")
    browser.find("tbody a[href*=cause]").click()
    browser.shows("One cause of failure")
    assert browser.texts("tbody [data-label=Task] a") in (declined[::-1], others)


def test_a_schedule_is_run_paused_and_resumed(taskd, browser):
    daemon = taskd({"taskd.tasks.nightly": {"handler": "noop", "cron": "0 0 3 29 2 *"}})
    daemon.request("PUT", "/schedules/digest:7", MARKUP, type="fail", fixed_rate="25h", initial_delay="1h")
    browser.visit(daemon, "schedules")
    browser.shows("every 1 d 1 h")
    browser.write("name", "digest:7")
    browser.until(lambda: len(browser.texts("tbody tr")) == 1)
    browser.find("tbody button").send_keys(Keys.ENTER, Keys.ENTER)
    browser.press("Run now")
    browser.press("Run it")
    assert browser.find(".strip a.bad").get_property("title").startswith("Failed · ")
    browser.shows(MARKUP, "tbody")
    assert len(daemon.get("/schedules/digest:7").json["runs"]) == 1

    browser.find("tbody a").click()
    browser.shows("Schedules / digest:7", "h1")
    browser.press("Pause")
    browser.shows("until someone resumes it", "dialog")
    browser.press("Pause it")
    browser.shows("Paused", ".facts")
    assert daemon.get("/schedules/digest:7").json["paused"]
    browser.press("Resume")
    browser.shows("Its next run is at", "#toast")


def test_a_workflow_shows_as_one_timeline_and_takes_a_signal(taskd, browser):
    daemon = taskd(start=False)
    (daemon.plugins / "shop_tasks.py").write_text(WORKFLOW)
    daemon.start()
    until(lambda: "fulfil" in daemon.get("/types").text)
    task = daemon.submit("fulfil", "7", after=daemon.run("noop")["id"])
    browser.visit(daemon, f"tasks/{task['id']}")
    browser.shows("approved", ".notice")
    titles = [
        "After noop",
        "Submitted",
        "Attempt 1",
        "Step charge",
        "Child label",
        "Child label",
        "Map labels",
        "Waiting",
    ]

    def shown():
        return [" ".join(text.split()[:2]) for text in browser.texts(".timeline .title")]

    browser.until(lambda: sorted(shown()) == sorted(titles))
    assert shown()[:3] + shown()[-1:] == titles[:3] + titles[-1:]
    browser.press("Show value")
    browser.shows("<b id=injected>receipt", ".timeline pre")

    browser.press("Send a signal")
    browser.type('"yes"')
    browser.press("Send")
    assert daemon.wait(task)["result"] == '"yes"'
    browser.until(lambda: shown()[-2:] == ["Signal approved", "Succeeded"])


def test_a_retry_can_revive_what_the_failure_cancelled(site, browser, tmp_path):
    gate = tmp_path / "gate"
    daemon = site({"taskd.tasks.job": command(f"test -e {gate}")})
    first = daemon.submit("job")
    second = daemon.submit("noop", after=first["id"])
    third = daemon.run("noop", after=second["id"])
    gate.touch()
    browser.visit(daemon, f"tasks/{first['id']}")
    browser.press("Retry with dependents")
    browser.press("Retry 3 tasks")
    browser.shows("and revived 2 tasks", "#toast")
    assert daemon.wait(third)["state"] == "SUCCEEDED"


def test_a_retry_by_filter_counts_what_it_revives_and_enter_twice_does_not_confirm_it(taskd, browser):
    daemon = taskd(TWO_TYPES)
    batch = daemon.post("/batches", "a\nb", type="mail").json
    daemon.run("noop", after=daemon.submit("noop", after=batch["id"])["id"])
    daemon.run("noop", after=daemon.submit("charge")["id"])
    browser.visit(daemon, "tasks?type=mail")
    browser.find(".heading button").send_keys(Keys.ENTER)
    browser.shows("failures cancelled: 2 tasks", "dialog")
    browser.type(Keys.ENTER)
    browser.until(lambda: not browser.texts("dialog"))
    assert attempts_of(daemon, batch["tasks"]) == [1, 1]
    daemon.reconfigure({**TWO_TYPES, "taskd.tasks.mail.handler": "echo"})
    browser.press("Retry matching")
    browser.find("dialog [type=checkbox]").click()
    browser.press("Retry 4 tasks")
    browser.shows("Retried 4 tasks.", "#toast")


def test_a_failed_task_says_that_it_holds_its_key_which_can_be_released(taskd, browser):
    daemon = taskd({"taskd.tasks.mail": {"handler": "fail", "key-on-failure": "hold"}})
    holder, behind = daemon.run("mail", key="k"), daemon.submit("mail", key="k")
    browser.visit(daemon, f"tasks/{holder['id']}")
    browser.shows("It holds its key")
    browser.press("Release key")
    browser.press("Release it")
    browser.shows("Released the key", "#toast")
    assert attempts_of(daemon, [holder, behind]) == [1, 1]


def test_a_log_opens_at_its_end_attempt_by_attempt_and_downloads(site, browser, tmp_path):
    script = 'seq -f "try $TASKD_TASK_ATTEMPT line %g" 300 >&2; exit 1'
    daemon = site({"taskd.tasks.job": command(script, retry={"max-attempts": 2, "delay": "1ms"})})
    task = daemon.run("job", DIGITS)["id"]
    browser.download_to(tmp_path)
    browser.visit(daemon, f"tasks/{task}")
    browser.shows("try 2 line 300", ".log")
    assert "try 1" not in browser.texts("[aria-label=Log]")[0]
    edges = "return [arguments[0], arguments[0].firstChild].map((one) => one.getBoundingClientRect())"
    frame, text = browser.execute_script(edges, browser.find(".log"))
    assert text["top"] < frame["top"] and abs(text["bottom"] - frame["bottom"]) < 2
    browser.find(".attempt:last-child summary").send_keys(Keys.ENTER)
    browser.shows("try 1 line 300", ".log")

    assert "9007199254740993" not in browser.execute_script("return document.body.textContent")
    browser.press("Show payload")
    browser.shows(DIGITS, "[aria-label=Payload] pre")
    for part in "log", "payload":
        browser.find(f"[aria-label='Download {part}']").click()
        file, whole = tmp_path / f"{task}.{part}", daemon.get(f"/tasks/{task}/{part}").body
        until(lambda file=file, whole=whole: file.exists() and file.read_bytes() == whole)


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
                path.includes("/tasks?") && new Promise((resume) => setTimeout(resume, 1000))]);
            return answer;
        };""")

    def asked(part):
        return sum(part in path for path in browser.execute_script("return asked"))

    browser.visit(daemon, "tasks")
    browser.shows("The search is slow")
    searches, refreshes = asked("/tasks?"), asked("/executors")
    browser.until(lambda: asked("/executors") > refreshes + 1)
    assert asked("/tasks?") == searches
    browser.press("Cancel")
    browser.shows("Cancelled", "tbody")
