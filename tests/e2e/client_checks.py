"""What holds for every SDK's client. Each test passes its client's calls in."""

import pytest
from gate import batch


def check_searches(daemon, search, refusal):
    """`search(what, **filter)` lists, counts, groups failures, cancels or retries."""
    tenant = {"X-Context-Tenant": "a&b c"}
    waiting = batch(daemon, "echo", range(1005), delay="1h", headers=tenant)["tasks"]
    other = daemon.submit("echo", delay="1h")
    failed = [daemon.run("fail", f"order {number} is late") for number in (1, 2)]

    assert [task["id"] for task in search("list", context={"tenant": "a&b c"}, limit=1003)] == waiting[:1:-1]
    assert [task["preview"] for task in search("list", type="fail", preview=True, limit=1)] == [
        "order 2 is late"
    ]
    assert search("count", context={"tenant": "a&b c"}, since="1h") == 1005
    [failure] = search("failures", type="fail")
    assert (failure["count"], failure["example"]) == (2, failed[1]["id"])
    assert search("retry", cause=failure["cause"], cascade=True)["count"] == 2

    for unset in {"key": None}, {"context": {"tenant": ""}}, {"colour": "red"}:
        with pytest.raises(refusal, match="empty|colour|value"):
            search("cancel", type="echo", **unset)
    assert search("cancel", context={"tenant": "a&b c"})["count"] == 1005
    assert daemon.task(other)["state"] == "SCHEDULED"


def check_signals_and_cascades(daemon, signal, retry_cascading, refusal):
    first = daemon.submit("echo", delay="1h")
    second = daemon.submit("echo", after=first["id"])
    signal(first["id"], "a/b é?", {"by": 7})
    path = f"/tasks/{first['id']}/signals/a%2Fb%20%C3%A9%3F"
    assert [daemon.post(path, value).status for value in ('{"by":7}', "8")] == [204, 409]
    with pytest.raises(refusal):
        signal(first["id"], "a/b é?", 8)

    daemon.cancel(first)
    assert daemon.wait(second)["state"] == "CANCELLED"
    retry_cascading(first["id"])
    assert daemon.task(second)["state"] != "CANCELLED"
