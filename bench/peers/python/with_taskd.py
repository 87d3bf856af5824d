import taskd


@taskd.task
def length(text: str) -> int:
    return len(text)


def add_one(number: int) -> int:
    return number + 1


@taskd.task
def count_up(steps: int) -> int:
    number = 0
    for index in range(steps):
        number = taskd.step(f"add-{index}", add_one, number)
    assert number == steps
    return number


waited = length.options(wait="10s")


def submit(text: str) -> None:
    length.submit(text)


def submit_thousand(text: str) -> None:
    length.map([text] * 1000)


def call(text: str) -> None:
    assert waited.submit(text).result() == len(text)


def submit_then_ask(text: str) -> None:
    assert length.submit(text).result() == len(text)
