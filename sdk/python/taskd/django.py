"""A backend for Django's Tasks framework: TASKS = {"default": {"BACKEND": "taskd.django.Backend"}}."""

import dataclasses
import re
import uuid
from collections.abc import Callable
from datetime import datetime, timezone
from typing import Any, TypeVar

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.tasks import DEFAULT_TASK_QUEUE_NAME, Task, TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils.json import normalize_json
from django.utils.module_loading import autodiscover_modules
from django.utils.timezone import make_naive, now

from . import _json
from ._attempt import current, current_or_none
from ._binding import Binding
from ._errors import GiveUp, Refused, Suspended
from ._handlers import Handler, declare
from ._options import submit_options, type_keys
from ._remote import Remote, address, shared_remote, task_path
from ._route import Record
from ._search import list_tasks
from ._worker import format_traceback

__all__ = ["Backend", "rules"]

F = TypeVar("F", bound=Callable[..., Any])

# Fields of the context: the id that was given out before the commit, and how many arguments were positional.
_ID_FIELD, _ARGS_FIELD = "x-context-django-id", "x-context-django-args"
_DEFAULT_EXECUTOR = "applicationTaskExecutor"
_EARLY_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_TASK_ID = re.compile(r"[0-9A-Za-z]{1,32}")
_EXCEPTION_NAME = re.compile(r"([A-Za-z_][\w.]*)(?:: |$)")
_STATUSES = {
    "SCHEDULED": TaskResultStatus.READY,
    "WAITING": TaskResultStatus.READY,
    "QUEUED": TaskResultStatus.READY,
    "RUNNING": TaskResultStatus.RUNNING,
    "SUCCEEDED": TaskResultStatus.SUCCESSFUL,
}


def rules(*, name: str = "", **keys: Any) -> Callable[[F], F]:
    """Goes below Django's @task, and takes what @taskd.task does: a type's keys, and its name."""

    def decorate(function: F) -> F:
        if isinstance(function, Task):
            raise TypeError("put @taskd.django.rules below @task, not above it")
        vars(function)["_taskd_rules"] = name, type_keys(keys)
        return function

    return decorate


class _Type:
    """One function of Django's as a type of taskd's."""

    def __init__(self, task: "Task[Any, Any]") -> None:
        name, keys = getattr(task.func, "_taskd_rules", ("", {}))
        self.task, self.name = task, name or task.module_path
        self.binding = Binding(task.func, self.name, skip=int(task.takes_context))
        if task.queue_name != DEFAULT_TASK_QUEUE_NAME:
            keys = {"executor": task.queue_name} | keys
        declare(Handler(self.name, keys, task.func, self._call))

    def _call(self, payload: bytes) -> Any:
        attempt, task = current(), self.task
        # A child or a follow-up inherits the context, which then describes another task.
        fields = attempt.context if attempt.context.get(_ARGS_FIELD, "").endswith(f" {self.name}") else {}
        args, kwargs = self.binding.arguments(payload, _positional(fields.get(_ARGS_FIELD)))
        result = _new_result(task, fields.get(_ID_FIELD) or attempt.id, list(args), kwargs)
        started = now()
        _update(result, status=TaskResultStatus.RUNNING, started_at=started, last_attempted_at=started)
        _update(result, worker_ids=["taskd"] * attempt.number)
        sender = type(task.get_backend())
        task_started.send(sender, task_result=result)
        try:
            context: list[Any] = [TaskContext(task_result=result)] if task.takes_context else []
            value = _normal_result(task.call(*context, *args, **kwargs))
        except Suspended:
            raise
        except BaseException as error:
            path = f"{type(error).__module__}.{type(error).__qualname__}"
            result.errors.append(TaskError(exception_class_path=path, traceback=format_traceback(error)))
            _update(result, status=TaskResultStatus.FAILED, finished_at=now())
            task_finished.send(sender, task_result=result)
            raise
        _update(result, status=TaskResultStatus.SUCCESSFUL, finished_at=now(), _return_value=value)
        task_finished.send(sender, task_result=result)
        return value


_types: dict[Callable[..., Any], _Type] = {}


class Backend(BaseTaskBackend):
    """OPTIONS are URL, TOKEN, and DATABASE: the alias whose transaction a submission waits for."""

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        if unknown := self.options.keys() - {"URL", "TOKEN", "DATABASE"}:
            raise ImproperlyConfigured(f"taskd's OPTIONS are URL, TOKEN and DATABASE, not {min(unknown)}")

    @property
    def _remote(self) -> Remote:
        return shared_remote(*address(self.options.get("URL"), self.options.get("TOKEN")))

    def validate_task(self, task: "Task[Any, Any]") -> None:
        """Django calls this as it makes each Task, so this is where a plugin learns of its handlers."""
        super().validate_task(task)
        if task.func not in _types:
            _types[task.func] = _Type(task)

    def enqueue(self, task: "Task[Any, Any]", args: Any, kwargs: dict[str, Any]) -> "TaskResult[Any, Any]":
        self.validate_task(task)
        kind, database = _types[task.func], self.options.get("DATABASE", DEFAULT_DB_ALIAS)
        is_deferred = connections[database].in_atomic_block
        key = str(uuid.uuid4())
        result = _new_result(task, key, args, kwargs)
        payload = kind.binding.payload(result.args, result.kwargs)
        attempt = current_or_none()
        context = dict(attempt.context) if attempt else {}
        context.pop(_ID_FIELD, None)
        context |= {_ARGS_FIELD: f"{len(args)} {kind.name}"} | ({_ID_FIELD: key} if is_deferred else {})
        executor = _DEFAULT_EXECUTOR if task.queue_name == DEFAULT_TASK_QUEUE_NAME else task.queue_name
        options = {
            # The function's own queue is declared with its handler, since most tokens may not choose one.
            "executor": None if task.queue_name == kind.task.queue_name else executor,
            "priority": int(task.priority) or None,
            "at": task.run_after and task.run_after.astimezone(timezone.utc),
            "context": context,
            # After the commit there is no way back, so a lost answer must be safe to ask for again.
            "idempotency_key": key,
        }
        remote = self._remote
        submitter = remote.submitter(kind.name, submit_options(options))

        def submit() -> None:
            record = remote.run(submitter.submit(payload))
            _update(result, enqueued_at=now(), id=key if is_deferred else record["id"])
            task_enqueued.send(type(self), task_result=result)

        if is_deferred:
            transaction.on_commit(submit, using=database)
        else:
            submit()
        return result

    def get_result(self, result_id: str) -> "TaskResult[Any, Any]":
        try:
            return self._result_of(result_id, self._find(result_id))
        except Refused as refusal:
            if refusal.status == 404:
                raise TaskResultDoesNotExist(result_id) from None
            raise

    def _get(self, target: str) -> bytes:
        return self._remote.run(self._remote.get(target))

    def _find(self, id: str) -> Record:
        if _EARLY_ID.fullmatch(id):
            # Its children and follow-ups have the same field.
            records = self._remote.run(list_tasks(self._remote, {"context": {_ID_FIELD: id}}, None))
            id = next((it["id"] for it in records if _was_enqueued_as(it, id)), id)
        if not _TASK_ID.fullmatch(id):
            raise TaskResultDoesNotExist(id)
        return self._remote.run(self._remote.get_json(task_path(id)))

    def _result_of(self, id: str, record: Record) -> "TaskResult[Any, Any]":
        kind, path, attempts = _type_named(record["type"], id), task_path(record["id"]), record["attempts"]
        positional = _positional(record.get("context", {}).get(_ARGS_FIELD))
        try:
            args, kwargs = kind.binding.arguments(self._get(f"{path}/payload"), positional=positional)
        except GiveUp:  # The task fails for the same reason, and its error says so.
            args, kwargs = (), {}
        queue = record["executor"] if record["executor"] in self.queues else kind.task.queue_name
        task = kind.task.using(priority=max(-100, min(record["priority"], 100)), queue_name=queue)
        if not attempts and "dueAt" in record:
            task = dataclasses.replace(task, run_after=_instant(record["dueAt"]))
        result = _new_result(task, id, list(args), kwargs)
        status = _STATUSES.get(record["state"], TaskResultStatus.FAILED)
        errors = [
            _error(it["error"], self._get(f"{path}/log?attempt={it['number']}").decode(errors="replace"))
            for it in attempts
            if "error" in it
        ]
        if status == TaskResultStatus.FAILED and not errors:
            errors = [_error(record.get("error") or record["state"], "")]
        _update(
            result,
            status=status,
            errors=errors,
            worker_ids=[it.get("thread", "taskd") for it in attempts],
            enqueued_at=_instant(record["submittedAt"]),
            started_at=_instant(attempts[0].get("startedAt")) if attempts else None,
            last_attempted_at=_instant(attempts[-1].get("startedAt")) if attempts else None,
            finished_at=_instant(record.get("finishedAt")),
        )
        if status == TaskResultStatus.SUCCESSFUL:
            value = self._remote.run(self._remote.result(record, None))
            _update(result, _return_value=_json.decode(value, "the result"))
        return result


def _was_enqueued_as(record: Record, id: str) -> bool:
    context = record.get("context", {})
    is_own = context.get(_ARGS_FIELD, "").endswith(f" {record['type']}") and "parent" not in record
    return bool(is_own and context.get(_ID_FIELD) == id)


def _type_named(name: str, id: str) -> _Type:
    def known() -> _Type | None:
        return next((kind for kind in _types.values() if kind.name == name), None)

    if not known():
        autodiscover_modules("tasks")
    if kind := known():
        return kind
    raise TaskResultDoesNotExist(f"{id} is of the type {name}, which no imported module has as a Django task")


def _positional(field: str | None) -> int:
    count = (field or "").partition(" ")[0]
    return int(count) if count.isdecimal() else 0


def _normal_result(value: object) -> Any:
    try:
        return normalize_json(value)
    except (TypeError, ValueError) as error:
        raise GiveUp(f"the result cannot be encoded as JSON: {error}") from None


def _error(message: str, log: str) -> TaskError:
    """An error that names no exception, such as a time-out's, counts as a TaskFailed."""
    name = found[1] if (found := _EXCEPTION_NAME.match(message)) and f"\n{found[1]}" in log else ""
    if not name:
        name = "taskd.GiveUp" if "taskd.GiveUp: " in log else "taskd.TaskFailed"
    path = name if "." in name else f"builtins.{name}"
    return TaskError(exception_class_path=path, traceback=log if message in log else log + message)


def _instant(text: str | None) -> datetime | None:
    if not text:
        return None
    return datetime.fromisoformat(text) if settings.USE_TZ else make_naive(datetime.fromisoformat(text))


def _new_result(task: "Task[Any, Any]", id: str, args: Any, kwargs: dict[str, Any]) -> "TaskResult[Any, Any]":
    return TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus.READY,
        enqueued_at=None,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def _update(result: "TaskResult[Any, Any]", **fields: object) -> None:
    """It is frozen, and Django's own backends change it in this way."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)
