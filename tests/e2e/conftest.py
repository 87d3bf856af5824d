import contextlib
import os

import pytest
from differences import differs
from harness import Daemon
from postgres import Proxy, Server
from tls_proxy import put_behind_proxy

STORES = ["memory", "sqlite", "postgresql"]
MARKERS = [
    "every_store: runs in memory, on SQLite and on PostgreSQL",
    "both_stores: runs on SQLite and on PostgreSQL; for tests of what outlasts a restart",
    "sqlite_only: runs on SQLite; for tests of its files",
    "site: set by the fixture of that name on the main browser tests, which also run in Firefox",
    "differs(name): left out on the stores that this row of the table in docs/cluster.md names",
]


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_generate_tests(metafunc):
    """A test's own marker wins over its module's."""
    choices = {"every_store": STORES, "both_stores": STORES[1:], "sqlite_only": []}
    test = metafunc.definition
    stores = next((choices[marker.name] for marker in test.iter_markers() if marker.name in choices), [])
    for marker in test.iter_markers("differs"):
        stores = [store for store in stores if not differs(*marker.args, store)]
    if stores and "store" in metafunc.fixturenames:
        metafunc.parametrize("store", stores)


@pytest.fixture
def store():
    return "sqlite"


@pytest.fixture(scope="session")
def postgres_server():
    server = Server()
    yield server
    server.close()


@pytest.fixture
def postgres(postgres_server):
    """The test may stop it."""
    yield postgres_server
    postgres_server.take_back()


@pytest.fixture
def database(postgres):
    return postgres.create_database()


@pytest.fixture
def closing():
    """closing(thing) closes it after the test's daemons have stopped, if this fixture is named first."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def proxy(postgres):
    proxy = Proxy(postgres)
    yield proxy
    proxy.close()


@pytest.fixture
def taskd(tmp_path, store, request):
    """taskd(config, ...) starts a daemon on a store of its own. Each must end with no sanitizer report."""
    daemons = []
    server = request.getfixturevalue("postgres") if store == "postgresql" else None

    def make(config="", start=True, **options):
        if server:
            options.setdefault("store_url", server.create_database().url)
        options.setdefault("in_memory", store == "memory")
        daemon = Daemon(tmp_path / f"node{len(daemons)}", config, **options)
        daemons.append(daemon)
        return daemon.start() if start else daemon

    yield make
    statuses = [daemon.finish() for daemon in daemons]
    for daemon, status in zip(daemons, statuses):
        log = daemon.log if daemon.process else ""
        print(log[-5000:])
        assert status == 0
        assert "taskd: bug at" not in log and "Sanitizer:" not in log and "runtime error:" not in log


@pytest.fixture
def node(database, taskd):
    """node(config, ...) starts one more daemon on `database`, if need be `through` a proxy."""

    def make(config="", lease="30s", through=None, args=(), **options):
        url = database.url_through(through) if through else database.url
        return taskd(config, args=[f"--taskd.store.lease={lease}", *args], store_url=url, **options)

    return make


@pytest.fixture(scope="session")
def shared_browser():
    """Imported late, since only the dashboard's tests need Selenium."""

    if os.environ.get("TASKD_BROWSER") == "firefox":
        from firefox import Firefox as Browser
    else:
        from browsing import Browser

    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(shared_browser):
    shared_browser.emulate()
    yield shared_browser
    shared_browser.get("about:blank")
    assert shared_browser.faults() == []


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.site) for name in ("alone", "cluster")])
def site(request, closing, taskd, browser):
    """site(config) is taskd(config): alone, and as one of two nodes behind a proxy with TLS, signed in."""

    def in_cluster(config=None, **options):
        url = request.getfixturevalue("database").url
        taskd(config or {}, store_url=url, **options)
        daemon = taskd(config or {}, start=False, store_url=url, **options)
        closing(put_behind_proxy(daemon, browser))
        return daemon

    return {"alone": taskd, "cluster": in_cluster}[request.param]
