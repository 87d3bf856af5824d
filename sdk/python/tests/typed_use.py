"""Only mypy reads this. An ignore that is not needed is an error, so each marks a mistake that is caught."""

import taskd


@taskd.task(max_attempts=5)
def send(order_id: int, copy: bool = False) -> str:
    return ""


@taskd.task
async def fetch(url: str) -> bytes:
    return b""


async def use() -> tuple[str, list[str], bytes, bytes, bytes]:
    send.submit("17")  # type: ignore[arg-type]
    send.options(delay="1m").submit()  # type: ignore[call-arg]
    send.submit(17).result().decode()  # type: ignore[attr-defined]
    fetch.submit("").result().encode()  # type: ignore[attr-defined]
    handle = await fetch.asubmit("")
    return (
        send(17),
        send.map([1]).results(),
        await fetch(""),
        fetch.submit("").result(),
        await handle.result(),
    )
