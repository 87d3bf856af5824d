"""What the tests of flow control share."""

import json

from gate import listed

ONE_THREAD = {"spring.task.execution.pool.core-size": 1}
SHOP, BLOG = ({"Authorization": f"Bearer {name}-secret-0123456789"} for name in ("shop", "blog"))
TOKENS = {
    "taskd.security.trust-local": True,
    **{
        f"taskd.security.tokens.{name}": {"secret": f"{name}-secret-0123456789", "role": "app"}
        for name in ("shop", "blog")
    },
}


def bounded(capacity, **executor):
    """One thread and a queue of that size."""
    return {
        "spring.task.execution.pool": {"core-size": 1, "max-size": 1, "queue-capacity": capacity},
        **{
            f"taskd.executors.applicationTaskExecutor.{key.replace('_', '-')}": value
            for key, value in executor.items()
        },
    }


def json_batch(daemon, lines, **options):
    reply = daemon.post("/batches", "\n".join(map(json.dumps, lines)), format="json", **options)
    assert reply.status in (200, 202), reply
    return reply.json


def states(daemon, *tasks):
    return [daemon.task(task)["state"] for task in tasks]


def unfinished(daemon, **filter):
    return listed(daemon, state="SCHEDULED,WAITING,QUEUED,RUNNING", **filter)


def retry(daemon, task, **options):
    return daemon.post(f"/tasks/{task['id']}/retry", **options)


def restart(daemon):
    daemon.kill()
    daemon.start()


class Journal:
    """A type, `note`, that appends its payload to a file. Until mended, a leading `!` then fails it."""

    def __init__(self, folder):
        self.file, self.mended = folder / "journal", folder / "mended"
        self.file.touch()

    def type(self, **keys):
        script = f'printf %s "$1" >> {self.file}; case $1 in !*) test -e {self.mended};; esac'
        settings = {"command": ["sh", "-c", script, "sh"], "payload-as": "argument"}
        keys = {key.replace("_", "-"): value for key, value in keys.items()}
        return {"taskd.tasks.note": {"handler": "exec", "settings": settings, **keys}}

    def mend(self):
        self.mended.touch()

    @property
    def text(self):
        return self.file.read_text()
