"""How the Python SDK makes arguments of a payload, and JSON of arguments and results."""

import json
from datetime import datetime, timedelta

import pytest
import taskd as sdk
from python_kit import import_tasks, log_of, serve, value_of
from taskd._options import submit_options, type_keys

TASKS = """
from typing import Literal

@taskd.task(max_attempts=3)
def receipt(order_id: int, copy: bool = False): return [order_id, copy]

@taskd.task
def one(value): return value

@taskd.task
def optional(value=(1, 2)): return repr(value)

@taskd.task
def nothing(): return "ran"

@taskd.task
def every_kind(a, /, b=2, *rest: int, c=3, **more): return [a, b, rest, c, more]

@taskd.task
def typed(ids: "list[int]" = [], rate: float | None = None, size: Literal["s", "m"] = "s", odd: "Absent" = 0):
    return [ids, rate, size, odd]

@taskd.task(raw=True)
def reverse(data: bytes): return data[::-1]

@taskd.task(raw=True)
def not_bytes(data): return "text"

@taskd.task(max_attempts=3)
def evaluate(code: str): return eval(code)
"""


def test_payloads_become_arguments(taskd):
    daemon = serve(taskd, TASKS)
    line = {"id": "05GZV84WY0000", "state": "SUCCEEDED", "result": "1"}
    for type, payload, expected in [
        ("receipt", '{"order_id": 17}', [17, False]),
        ("receipt", ' {"copy": true, "order_id": 17}\n', [17, True]),
        ("receipt", "17", [17, False]),
        ("receipt", str(2**70), [2**70, False]),
        ("one", '{"value": 1}', 1),
        ("one", '{"other": 1}', {"other": 1}),
        ("one", '{"value": 1, "other": 2}', {"value": 1, "other": 2}),
        ("one", "{}", {}),
        ("one", "[1, 2]", [1, 2]),
        ("one", "null", None),
        ("one", '"\\udc80 é"', "\udc80 é"),
        ("one", f"{json.dumps(line)}\n", [line]),
        ("one", f"{json.dumps(line)}\n" * 2, [line, line]),
        ("one", '{"id": "7", "state": "Ohio"}\n', {"id": "7", "state": "Ohio"}),
        ("one", '{"id": 7, "state": "FAILED"}\n', {"id": 7, "state": "FAILED"}),
        ("one", '{"id": "oak", "pruned": true}\n', {"id": "oak", "pruned": True}),
        ("one", f"{json.dumps(line | {'type': 'echo'})}\n", line | {"type": "echo"}),
        ("optional", "", "(1, 2)"),
        ("nothing", "", "ran"),
        ("nothing", "{}", "ran"),
        ("nothing", "null", "ran"),
        ("every_kind", '{"a": 1, "rest": [8], "z": 9}', [1, 2, [8], 3, {"z": 9}]),
        ("typed", '{"ids": [1], "rate": 2, "size": "m", "odd": "x"}', [[1], 2, "m", "x"]),
    ]:
        assert value_of(daemon, type, payload) == expected, (type, payload)


def test_a_payload_that_does_not_fit_fails_for_good_and_is_not_quoted(taskd):
    daemon = serve(taskd, TASKS)
    for type, payload, cause in [
        ("receipt", "secret", "the payload is not JSON"),
        ("receipt", b"\x80\x04secret", "it is not UTF-8"),
        ("receipt", '{"order_id": 1} secret', "the payload is not JSON"),
        ("receipt", "", "'order_id' is missing"),
        ("receipt", '{"order_id": "secret"}', "'order_id' is a string that does not match int"),
        ("receipt", '{"order_id": true}', "'order_id' is a boolean"),
        ("receipt", '{"order_id": 1, "cc": "secret"}', "no parameter 'cc'"),
        ("one", "NaN", "not finite"),
        ("one", "1e999", "not finite"),
        ("one", "[" * 200_000, "the payload is not JSON"),
        ("nothing", '"secret"', "no parameter to take a string"),
        ("typed", '{"ids": [1, "secret"]}', "'ids' is a list that does not match list[int]"),
        ("typed", '{"size": "secret"}', "'size'"),
        ("every_kind", '{"a": 1, "rest": "secret"}', "'rest'"),
    ]:
        record = daemon.run(type, payload)
        assert (record["state"], len(record["attempts"])) == ("FAILED", 1), record
        assert cause in record["error"]
        assert "secret" not in record["error"] + log_of(daemon, record)


def test_a_result_that_json_would_change_fails_for_good(taskd):
    daemon = serve(taskd, TASKS)
    for code, cause in [
        ("{1, 2}", "it holds a set"),
        ("[b'x']", "it holds a bytes"),
        ("float('nan')", "Out of range float"),
        ("[{'a': {1: 2}}]", "a key of type int"),
        ("{None: 2}", "a key of type NoneType"),
    ]:
        record = daemon.run("evaluate", json.dumps(code))
        assert len(record["attempts"]) == 1
        assert "the result cannot be encoded as JSON" in record["error"] and cause in record["error"]
    assert value_of(daemon, "evaluate", json.dumps("{'1': 2}")) == {"1": 2}
    assert "must return bytes, not str" in daemon.run("not_bytes")["error"]


def test_a_submitted_call_gives_what_a_plain_one_does(taskd, monkeypatch):
    daemon = serve(taskd, TASKS)
    app = import_tasks(daemon, monkeypatch)
    handle = app.receipt.submit(17)
    assert daemon.get(f"/tasks/{handle.id}/payload").json == {"order_id": 17}
    assert handle.result(timeout=10) == app.receipt(17) == [17, False]
    assert app.one.submit({"value": 1}).result() == {"value": 1}
    assert app.optional.submit().result() == app.optional()
    assert app.every_kind.submit(1, 5, 6, 7, c=8, self=9).result() == [1, 5, [6, 7], 8, {"self": 9}]
    assert app.one.submit(large := "é" * 100_000).result() == large
    assert app.reverse.submit(b"\0\xff\n").result() == b"\n\xff\0"

    items = [1, {"value": 2}, {}, [3], None, "a\nb"]
    assert app.one.map(iter(items)).results() == items
    assert app.reverse.map([b"a\n\xff", b""]).results() == [b"\xff\na", b""]
    assert app.one.map([]).results() == []
    with pytest.raises(sdk.TaskFailed, match="'order_id' is a string") as caught:
        app.receipt.map([1, "two"]).results()
    assert caught.value.state == "FAILED"


def test_follow_ups_fit_a_function_of_one_parameter(taskd, monkeypatch):
    daemon = serve(taskd, TASKS)
    app = import_tasks(daemon, monkeypatch)
    first = app.one.submit({"a": 1, "b": 2})
    assert value_of(daemon, "one", after=first.id) == {"a": 1, "b": 2}
    assert app.nothing.options(after=[first, app.one.map([1, 2])]).submit().result() == "ran"
    assert app.one.options(after=first).submit().result() == {"a": 1, "b": 2}
    assert app.nothing.options(after=first).submit().result() == "ran"
    for empty in [], app.one.map([]), [app.one.map([]), first]:
        assert app.one.options(after=empty).submit(3).result() == 3


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "missing a required argument: 'a'"),
        ((1, 2), {}, "too many positional"),
        ((1,), {"a": 1}, "multiple values"),
        (({1: 2},), {}, "a key of type int"),
        ((datetime.min,), {}, "it holds a datetime"),
    ],
)
def test_a_bad_call_is_refused_before_anything_is_sent(args, kwargs, cause):
    nowhere = sdk.Client("http://127.0.0.1:1", patience=0)
    with pytest.raises(TypeError, match=cause):
        sdk.task(lambda a: a).options(client=nowhere).submit(*args, **kwargs)


def test_pythons_spellings_become_taskds():
    keys = {
        "max_attempts": 5,
        "timeout": 30,
        "retry": {"max_delay": timedelta(minutes=1)},
        "payload": {"a": 1},
    }
    assert type_keys(keys | {"retry_delay": "1s", "settings": {"a_b": [1, True], "timeout": 3}}) == {
        "retry.max-attempts": "5",
        "timeout": "30000ms",
        "retry.max-delay": "60000ms",
        "payload": '{"a":1}',
        "retry.delay": "1s",
        "settings.a_b[0]": "1",
        "settings.a_b[1]": "true",
        "settings.timeout": "3",
    }
    options = {
        "delay": 1.1,
        "at": datetime.fromisoformat("2030-01-02T00:00+00:00"),
        "key": None,
        "on_failure": sdk.task(lambda: 0, name="page"),
    }
    assert submit_options(options) == {
        "delay": "1100ms",
        "at": "2030-01-02T00:00:00+00:00",
        "on-failure": "page",
    }
