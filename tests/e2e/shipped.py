"""What the tests of the exec and http plugins share."""

import pytest
from harness import ROOT
from plugin_kit import ISOLATIONS, build

each_isolation = pytest.mark.parametrize("isolation", ISOLATIONS)


def configuration(handler, isolation, types, limits=None):
    """Each type is its settings, except for keys that begin with a dot, which are the type's own.

    With None for the isolation, the plugin chooses.
    """
    tasks = {}
    for name, keys in types.items():
        own = {key[1:]: value for key, value in keys.items() if key.startswith(".")}
        settings = {key: value for key, value in keys.items() if not key.startswith(".")}
        tasks[name] = {"handler": handler, "settings": settings, **own}
    config = {"taskd.tasks": tasks} | ({f"taskd.plugins.{handler}.isolation": isolation} if isolation else {})
    return config | {f"taskd.limits.{key}": value for key, value in (limits or {}).items()}


RETRIED = {".retry": {"max-attempts": 2, "delay": "1ms"}}


def part(daemon, task, name):
    reply = daemon.get(f"/tasks/{task['id']}/{name}")
    assert reply.status == 200, (reply, task)
    return reply.body


def assert_failed(task, cause, attempts=1):
    assert task["state"] == "FAILED", task
    assert cause in task["error"], task
    assert len(task["attempts"]) == attempts, task
    assert "SECRET" not in str(task)


def shell(script, **keys):
    return {"command": ["sh", "-c", script], **keys}


def build_impatient(plugin, folder, constant, value, *flags):
    """The shipped plugin with a shorter time limit. `constant` is its name and present value."""
    main = ROOT / f"plugins/{plugin}/{plugin}.c"
    source = main.read_text()
    assert constant in source
    (folder / main.name).write_text(source.replace(constant, f"{constant.split()[0]} {value}"))
    others = [str(file) for file in main.parent.glob("*.c") if file != main]
    others += [f"-I{ROOT}/src", str(ROOT / "src/host/runtime/process_tree.c")]
    return build(str(folder / main.name), f"-I{main.parent}", *others, *flags)
