import os

from huey import RedisHuey

# Notifying spares a caller the polling, but costs the workers, so it is on only where callers wait.
huey = RedisHuey("bench", url=f"{os.environ['REDIS_URL']}/0", notify_result="CALLERS_WAIT" in os.environ)


@huey.task()
def length(text: str) -> int:
    return len(text)


def submit(text: str) -> None:
    length(text)


def call(text: str) -> None:
    assert length(text).get(blocking=True, timeout=10, preserve=True) == len(text)
