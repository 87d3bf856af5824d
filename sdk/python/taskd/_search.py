"""Finding tasks by a filter, and acting on those found."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from ._errors import Incomplete
from ._options import option_text
from ._remote import Remote
from ._route import Record, Steps

_PAGE_MAX = 1000


def _spelt(filter: Mapping[str, Any]) -> dict[str, str]:
    """None becomes an empty value, which a cancel or a retry refuses: leaving it out would widen them."""
    flat: dict[str, Any] = {}
    for name, value in filter.items():
        if name == "context" and value:
            flat |= {f"context.{field.lower().removeprefix('x-context-')}": it for field, it in value.items()}
        else:
            flat[name] = None if name == "context" else value
    return {name: "" if value is None else option_text(name, value) for name, value in flat.items()}


def _read(remote: Remote, path: str, filter: Mapping[str, Any]) -> Steps[Record]:
    given = {name: text for name, text in _spelt(filter).items() if text}
    return remote.get_json(f"{path}?{urlencode(given, quote_via=quote)}")


def list_tasks(remote: Remote, filter: Mapping[str, Any], limit: int | None) -> Steps[list[Record]]:
    records: list[Record] = []
    cursor = ""
    while cursor is not None and (limit is None or len(records) < limit):
        size = _PAGE_MAX if limit is None else min(limit - len(records), _PAGE_MAX)
        page = yield from _read(remote, "/tasks", {**filter, "limit": size, "cursor": cursor})
        records += page["tasks"]
        cursor = page["next"]
    return records


def summarise(remote: Remote, path: str, member: str, filter: Mapping[str, Any]) -> Steps[Any]:
    answer = yield from _read(remote, path, filter)
    if answer.get("partial"):
        raise Incomplete("the search was too long to finish: narrow it, as with since", answer[member])
    return answer[member]


def act_on_all(remote: Remote, action: str, filter: Mapping[str, Any]) -> Steps[Record]:
    return remote.post(f"/tasks/{action}?{urlencode(_spelt(filter), quote_via=quote)}", repeatable=False)
