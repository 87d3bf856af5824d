"""The decorator, and the functions that it makes."""

import functools
import inspect
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from ._attempt import current_or_none
from ._binding import Binding, RawBinding
from ._client import BaseClient
from ._handlers import Handler, declare
from ._handles import AsyncBatch, AsyncHandle, Batch, Handle
from ._options import Named, submit_options, type_keys
from ._remote import Remote, default_remote
from ._route import Route, Submitter

P = ParamSpec("P")
Returned = TypeVar("Returned")
Result = TypeVar("Result")


class Task(Named, Generic[P, Returned, Result]):
    """A function that can also be submitted. A plain call gives `Returned`, and a stored one `Result`."""

    def __init__(self, function: Callable[P, Returned], name: str, raw: bool) -> None:
        functools.update_wrapper(self, function)
        self.function, self.name = function, name
        self._raw, self._binding = raw, (RawBinding if raw else Binding)(function, name)
        self._options: dict[str, str] = {}
        self._client: BaseClient | None = None
        self._prepared: tuple[Remote, Submitter] | None = None

    def __repr__(self) -> str:
        return f"<taskd.task {self.name}>"

    def __reduce__(self) -> str:
        """By name, as for a plain function, so that it can be given to multiprocessing."""
        return self.function.__qualname__

    def _reference(self) -> str:
        return self.name

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Returned:
        return self.function(*args, **kwargs)

    def options(self, *, client: BaseClient | None = None, **options: Any) -> "Task[P, Returned, Result]":
        """The same task with these submit options. Through a `client` it is never a child."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), _prepared=None, _client=client or self._client)
        changed._options = self._options | submit_options(options)
        return changed

    def submit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[Result]:
        """Returns once the call is stored. Inside a task it makes a child."""
        route, submitter = self._destination()
        return Handle(route, route.run(submitter.submit(self._payload(args, kwargs))), self._raw)

    async def asubmit(self, /, *args: P.args, **kwargs: P.kwargs) -> AsyncHandle[Result]:
        route, submitter = self._destination()
        record = await route.arun(submitter.submit(self._payload(args, kwargs)))
        return AsyncHandle(route, record, self._raw)

    def map(self, items: Iterable[Any]) -> Batch[Result]:
        """One batch, with each item as the first argument of a task."""
        route, submitter = self._destination()
        return Batch(route, route.run(submitter.submit_all(self._payloads(items), self._raw)), self._raw)

    async def amap(self, items: Iterable[Any]) -> AsyncBatch[Result]:
        route, submitter = self._destination()
        accepted = await route.arun(submitter.submit_all(self._payloads(items), self._raw))
        return AsyncBatch(route, accepted, self._raw)

    def _payload(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bytes:
        if "after" in self._options:
            return self._binding.follow_up_payload(args, kwargs)
        return self._binding.payload(args, kwargs)

    def _payloads(self, items: Iterable[Any]) -> list[bytes]:
        return [self._binding.item_payload(item) for item in items]

    def _destination(self) -> tuple[Route, Submitter]:
        if not self._client and (attempt := current_or_none()):
            children = attempt._children()
            return children, children.submitter(self.name, self._options)
        remote, prepared = self._client._remote if self._client else default_remote(), self._prepared
        if not prepared or prepared[0] is not remote:
            prepared = self._prepared = remote, remote.submitter(self.name, self._options)
        return prepared

    def _call_with(self, payload: bytes) -> Returned:
        args, kwargs = self._binding.arguments(payload)
        return self.function(*args, **kwargs)


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, Result]], /
    ) -> Task[P, Coroutine[Any, Any, Result], Result]: ...

    @overload
    def __call__(self, function: Callable[P, Result], /) -> Task[P, Result, Result]: ...


@overload
def task(
    function: Callable[P, Coroutine[Any, Any, Result]], /, *, name: str = ..., raw: bool = ..., **keys: Any
) -> Task[P, Coroutine[Any, Any, Result], Result]: ...


@overload
def task(
    function: Callable[P, Result], /, *, name: str = ..., raw: bool = ..., **keys: Any
) -> Task[P, Result, Result]: ...


@overload
def task(*, name: str = ..., raw: bool = ..., **keys: Any) -> _Decorator: ...


def task(function: Any = None, /, *, name: str = "", raw: bool = False, **keys: Any) -> Any:
    """Makes a function the handler of the type `name`, or of its own name. `keys` are a type's keys."""
    if function is None:
        return functools.partial(task, name=name, raw=raw, **keys)
    if not callable(function):
        raise TypeError('@taskd.task takes its options by keyword, as in @taskd.task(name="resize")')
    made: Task[..., Any, Any] = Task(function, name or function.__name__, raw)
    is_async = inspect.iscoroutinefunction(function)
    declare(Handler(made.name, type_keys(keys), function, made._call_with, is_async, raw))
    return made
