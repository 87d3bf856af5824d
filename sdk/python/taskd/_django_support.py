"""What any task in a Django project needs, whether or not it uses Django's Tasks framework."""

import dataclasses
import os
import sys
from typing import Any

from ._handlers import Handler


def before_import(discover: bool) -> None:
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        return
    import django
    from django.utils.module_loading import autodiscover_modules

    django.setup()
    if discover:
        autodiscover_modules("tasks")


def after_import(handlers: dict[str, Handler]) -> dict[str, Handler]:
    if "django.apps" not in sys.modules or not sys.modules["django.apps"].apps.ready:
        return handlers
    from django.core.cache import close_caches
    from django.db import connections

    # Workers connect for themselves, so what the import has opened need not stand in the way of forking.
    for connection in connections.all(initialized_only=True):
        connection.close()
        if getattr(connection, "_connection_pools", {}).get(connection.alias):
            connection.close_pool()  # type: ignore[attr-defined]
    close_caches()
    return {name: _like_a_request(handler) for name, handler in handlers.items()}


def _like_a_request(handler: Handler) -> Handler:
    """Drops connections that are broken or past CONN_MAX_AGE, before and after, as Django does for a view."""
    from asgiref.sync import sync_to_async
    from django.db import close_old_connections, reset_queries

    def tidy() -> None:
        reset_queries()
        close_old_connections()

    def call(payload: bytes) -> Any:
        tidy()
        try:
            return handler.call(payload)
        finally:
            tidy()

    async def call_async(payload: bytes) -> Any:
        await sync_to_async(tidy)()
        try:
            return await handler.call(payload)
        finally:
            await sync_to_async(tidy)()

    return dataclasses.replace(handler, call=call_async if handler.is_async else call)
