import os

from celery import Celery

REDIS = os.environ["REDIS_URL"]
app = Celery(broker=f"{REDIS}/0", backend=f"{REDIS}/1")
# Its guide to optimising names this figure for short tasks.
app.conf.worker_prefetch_multiplier = 128


@app.task
def length(text: str) -> int:
    return len(text)


def submit(text: str) -> None:
    length.delay(text)


def call(text: str) -> None:
    assert length.delay(text).get(timeout=10) == len(text)
