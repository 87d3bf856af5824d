"""An app token cancels and retries its own tasks, and nobody else's."""

import pytest
from wire import problem

pytestmark = pytest.mark.every_store

SHOP, BLOG = ({"Authorization": f"Bearer {name}-secret-0123456789"} for name in ("shop", "blog"))


def tokens(shop_types=("echo", "noop")):
    return {
        "taskd.security.trust-local": True,
        "taskd.security.tokens.shop": {
            "secret": "shop-secret-0123456789",
            "role": "app",
            "types": list(shop_types),
        },
        "taskd.security.tokens.blog": {"secret": "blog-secret-0123456789", "role": "app"},
    }


def states(daemon, *tasks):
    return [daemon.task(task)["state"] for task in tasks]


def test_it_cancels_and_retries_only_its_own(taskd):
    daemon = taskd(tokens())
    own, *others = (daemon.submit("echo", "hi", headers=who, delay="1h") for who in (SHOP, BLOG, {}))
    for other in others:
        problem(daemon.post(f"/tasks/{other['id']}/cancel", headers=SHOP), 404)
    assert daemon.post(f"/tasks/{own['id']}/cancel", headers=SHOP).json["state"] == "CANCELLED"
    assert states(daemon, *others) == ["SCHEDULED"] * 2

    assert daemon.post("/tasks/cancel", type="echo").json == {"count": 2}
    for other in others:
        problem(daemon.post(f"/tasks/{other['id']}/retry", headers=SHOP), 404)
    assert daemon.post(f"/tasks/{own['id']}/retry", headers=SHOP).status == 200
    assert daemon.task(own, wait="1m")["result"] == "hi"
    assert states(daemon, *others) == ["CANCELLED"] * 2


def test_its_filters_match_only_its_own(taskd):
    daemon = taskd(tokens())
    own, *others = (daemon.submit("echo", headers=who, delay="1h") for who in (SHOP, BLOG, {}))
    batch = daemon.post("/batches", "a\nb", headers=BLOG, type="noop", delay="1h").json["id"]
    assert daemon.post("/tasks/cancel", headers=SHOP, batch=batch).json == {"count": 0}
    assert daemon.post("/tasks/cancel", headers=SHOP, state="SCHEDULED").json == {"count": 1}
    assert states(daemon, own, *others) == ["CANCELLED", "SCHEDULED", "SCHEDULED"]

    assert daemon.post("/tasks/cancel", state="SCHEDULED").json == {"count": 4}
    assert daemon.post("/tasks/retry", headers=SHOP, state="CANCELLED").json == {"count": 1}
    assert daemon.task(own, wait="1m")["state"] == "SUCCEEDED"
    assert states(daemon, *others) == ["CANCELLED"] * 2


def test_a_retry_is_held_to_its_present_types(taskd):
    daemon = taskd(tokens())
    barred = [
        daemon.submit(name, headers=SHOP, delay="1h", **options)
        for name, options in [("noop", {}), ("echo", {"then": "noop"}), ("echo", {"on_failure": "noop"})]
    ]
    allowed = daemon.submit("echo", headers=SHOP, delay="1h")
    daemon.reconfigure(tokens(["echo"]))
    assert daemon.post("/tasks/cancel", headers=SHOP, state="SCHEDULED").json == {"count": 4}
    for task in barred:
        assert "may not submit noop" in problem(daemon.post(f"/tasks/{task['id']}/retry", headers=SHOP), 403)
    assert "tokens.shop.types" in problem(
        daemon.post("/tasks/retry", headers=SHOP, type="noop", state="CANCELLED"), 403
    )

    answer = daemon.post("/tasks/retry", headers=SHOP, state="CANCELLED").json
    assert answer["count"] == 1 and "may not submit noop" in answer["stopped"]
    assert daemon.task(allowed, wait="1m")["state"] == "SUCCEEDED"
    assert states(daemon, *barred) == ["CANCELLED"] * 3


def test_the_dashboard_does_not_take_it_for_a_reader(taskd):
    session = taskd(tokens()).get("/ui/session", headers=SHOP).json
    assert session == {"reads": False, "admin": False, "token": "shop"}
