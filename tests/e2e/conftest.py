import pytest
from harness import Daemon


@pytest.fixture
def taskd(tmp_path):
    """taskd(config, ...) starts a daemon. Each must end cleanly, with no sanitizer report."""
    daemons = []

    def make(config="", start=True, **options):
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
