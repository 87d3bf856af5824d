import os

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import Results
from dramatiq.results.backends import RedisBackend

REDIS = os.environ["REDIS_URL"]
broker = RedisBroker(url=f"{REDIS}/0")
broker.add_middleware(Results(backend=RedisBackend(url=f"{REDIS}/1")))
dramatiq.set_broker(broker)


@dramatiq.actor(store_results=True)
def length(text: str) -> int:
    return len(text)


def submit(text: str) -> None:
    length.send(text)


def call(text: str) -> None:
    assert length.send(text).get_result(block=True) == len(text)
