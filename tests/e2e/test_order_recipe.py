"""The manual's order, with the daemon killed while it waits."""

import json

import pytest
from harness import until
from manual import blocks
from python_kit import await_plugin, log_of, serve


@pytest.mark.both_stores
def test_an_order_is_charged_waits_for_approval_and_ships(taskd):
    [recipe] = [block for block in blocks("docs/recipes.md", "python") if "def fulfil" in block]
    daemon = serve(taskd, recipe)
    orders = {
        answer: daemon.submit("fulfil", json.dumps({"order": 1041, "parcels": ["a", "b"]}), unique=answer)
        for answer in ("true", "false")
    }
    until(lambda: all(daemon.task(order).get("awaitsSignal") == "approved" for order in orders.values()))
    daemon.kill()
    await_plugin(daemon.start())
    for answer, order in orders.items():
        assert "approved" in daemon.task(order)["reason"]
        assert daemon.post(f"/tasks/{order['id']}/signals/approved", answer).status == 204
    shipped, refunded = (daemon.wait(order) for order in orders.values())
    assert json.loads(shipped["result"]) == {"receipt": "receipt-1041", "tracking": ["track-a", "track-b"]}
    assert log_of(daemon, shipped) == f"charging 1041 under the key {shipped['id']}\n"
    assert json.loads(refunded["result"]) == {"refunded": "receipt-1041"}
    assert log_of(daemon, refunded).splitlines()[1:] == ["refunding receipt-1041"]
    assert [task["parent"] for task in daemon.get("/tasks", type="ship").json["tasks"]] == [shipped["id"]] * 2
