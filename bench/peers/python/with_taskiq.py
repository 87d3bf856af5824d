import os

from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

REDIS = os.environ["REDIS_URL"]
broker = RedisStreamBroker(f"{REDIS}/0").with_result_backend(RedisAsyncResultBackend(f"{REDIS}/1"))
start = broker.startup


@broker.task
async def length(text: str) -> int:
    return len(text)


async def submit(text: str) -> None:
    await length.kiq(text)


async def call(text: str) -> None:
    # It can only poll, by default five times a second.
    result = await (await length.kiq(text)).wait_result(check_interval=0.0005, timeout=10)
    assert result.return_value == len(text)
