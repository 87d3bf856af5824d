"""Tasks for taskd: `@taskd.task` makes a function a handler, and its `submit` stores a call."""

from ._attempt import Attempt, current
from ._client import AsyncClient, Client
from ._errors import Error, GiveUp, Refused, RetryIn, Stopped, TaskFailed, Unavailable, Unconfirmed
from ._handles import AsyncBatch, AsyncHandle, Batch, Handle
from ._schedules import AsyncSchedule, Schedule
from ._task import Task, task

__all__ = [
    "AsyncBatch",
    "AsyncClient",
    "AsyncHandle",
    "AsyncSchedule",
    "Attempt",
    "Batch",
    "Client",
    "Error",
    "GiveUp",
    "Handle",
    "Refused",
    "RetryIn",
    "Schedule",
    "Stopped",
    "Task",
    "TaskFailed",
    "Unavailable",
    "Unconfirmed",
    "current",
    "task",
]
