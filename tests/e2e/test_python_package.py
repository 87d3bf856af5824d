"""The Python SDK as a package, used outside the checkout, and the examples of its pages."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import PATIENCE, ROOT, TASKD
from manual import blocks

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
OFFLINE = ["--no-index", "--no-build-isolation"]
CHECKS = """
import pytest, taskd

def test_it_is_the_installed_copy():
    assert "/installed/" in taskd.__file__

def test_a_module_that_does_not_load_fails_at_once(taskd_daemon):
    with pytest.raises(RuntimeError, match="No module named 'absent'"):
        taskd_daemon("absent")
"""


def run(*command, **options):
    subprocess.run(command, check=True, timeout=PATIENCE * 4, **options)


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "sdk/python", tmp_path / "checkout/sdk/python")
    return tmp_path / "checkout"


def test_the_wheel_runs_the_manuals_examples(checkout, tmp_path):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, checkout / "sdk/python")
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "installed", *tmp_path.glob("taskd-*.whl"))
    assert (tmp_path / "installed/taskd/py.typed").exists()

    examples = blocks("docs/python.md", "python")
    tasks, calls, parent, coroutine, workflow, client, async_client, *_, test = examples
    (project := tmp_path / "project").mkdir()
    (project / "shop_tasks.py").write_text("\n".join([tasks, parent, coroutine, workflow]))
    (project / "calls.py").write_text("\n".join([calls, client, async_client, "asyncio.run(main())"]))
    uses = """
def test_the_calls(taskd_daemon):
    taskd_daemon("shop_tasks")
    import calls, shop_tasks
    assert shop_tasks.send_all.submit([1, 2]).result() == shop_tasks.send_both.submit(1, 2).result() == 2
    (order := shop_tasks.fulfil.submit(17)).signal("approved", True)
    assert order.result() == ["17", [{"sent": 1}, {"sent": 2}, {"sent": 3}], True]
"""
    (project / "test_shop.py").write_text(test + CHECKS + uses)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "installed"), "TASKD_PROGRAM": str(TASKD)}
    run(sys.executable, "-m", "pytest", f"--basetemp={tmp_path}/inner", cwd=project, env=env)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_it_installs_from_a_git_url(checkout, tmp_path):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for words in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "--message=Add the SDK"]):
        run("git", *words, cwd=checkout)
    url = f"git+file://{checkout}#subdirectory=sdk/python"
    run(*PIP, "install", *OFFLINE, "--target", tmp_path / "installed", url)
    run(sys.executable, "-S", "-c", "import taskd._program, taskd._shared", cwd=tmp_path / "installed")
