"""The exceptions. Each passes all its arguments to its base, so that it can be copied between processes."""

from typing import Any

from ._options import Duration, milliseconds


class Error(Exception):
    """The base of what submitting and waiting raise."""

    def __str__(self) -> str:
        return str(self.args[0])


class TaskFailed(Error):
    """The task is final and did not succeed."""

    __module__ = "taskd"

    def __init__(self, id: str, state: str, error: str) -> None:
        super().__init__(id, state, error)
        self.id, self.state, self.error = id, state, error

    def __str__(self) -> str:
        return f"task {self.id} is {self.state}" + (f": {self.error}" if self.error else "")


class Refused(Error):
    """taskd answered with an error, so a submitted task will not run. `status` is HTTP's."""

    __module__ = "taskd"

    def __init__(self, detail: str, status: int) -> None:
        super().__init__(detail, status)
        self.status = status


class Unavailable(Error):
    """taskd could not be reached in time. A submission was not stored."""

    __module__ = "taskd"


class Unconfirmed(Error):
    """A submission was sent and not answered, so it may have been stored."""

    __module__ = "taskd"


class Incomplete(Error):
    """taskd gave up a long search. `found` is the answer for the tasks that it did look at."""

    __module__ = "taskd"

    def __init__(self, message: str, found: Any) -> None:
        super().__init__(message, found)
        self.found = found


class GiveUp(Exception):
    """Raise it to fail the task for good, whatever attempts are left."""

    __module__ = "taskd"


class RetryIn(Exception):
    """Raise it to fail the attempt, and name the least wait before the next."""

    __module__ = "taskd"

    def __init__(self, delay: Duration, message: str = "") -> None:
        super().__init__(delay, message)
        self.delay_ms = milliseconds(delay)
        self.message = message

    def __str__(self) -> str:
        return self.message or f"the handler asked for a retry in {self.delay_ms} ms"


class Stopped(BaseException):
    """Raised in a handler at a cancel, a time-out or a shutdown. `except Exception` lets it pass."""

    __module__ = "taskd"


class Suspended(BaseException):
    """Unwinds a handler whose task has to wait. It will run again from the top, so let this pass."""

    __module__ = "taskd"
