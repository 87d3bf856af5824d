import taskd


@taskd.task
def length(text: str) -> int:
    return len(text)


waited = length.options(wait="10s")


def submit(text: str) -> None:
    length.submit(text)


def submit_thousand(text: str) -> None:
    length.map([text] * 1000)


def call(text: str) -> None:
    assert waited.submit(text).result() == len(text)


def submit_then_ask(text: str) -> None:
    assert length.submit(text).result() == len(text)
