"""Tasks for taskd: `@taskd.task` makes a function a handler, and its `submit` stores a call."""

from ._attempt import Attempt, current
from ._client import AsyncClient, Client
from ._errors import (
    Error,
    GiveUp,
    Incomplete,
    Refused,
    RetryIn,
    Stopped,
    Suspended,
    TaskFailed,
    Unavailable,
    Unconfirmed,
)
from ._handles import AsyncBatch, AsyncHandle, Batch, Handle
from ._schedules import AsyncSchedule, Schedule
from ._steps import amap, asignal, asleep, astep, map, signal, sleep, step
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
    "Incomplete",
    "Refused",
    "RetryIn",
    "Schedule",
    "Stopped",
    "Suspended",
    "Task",
    "TaskFailed",
    "Unavailable",
    "Unconfirmed",
    "amap",
    "asignal",
    "asleep",
    "astep",
    "current",
    "map",
    "signal",
    "sleep",
    "step",
    "task",
]
