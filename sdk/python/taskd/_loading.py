"""Imports the application, and finds its handlers."""

import importlib
import importlib.util
import linecache
import os
import sys
import time
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from . import _django_support
from ._handlers import Handler, declared


class LoadError(Exception):
    """One that needs no traceback."""


def _bypass_bytecode_of_fresh_files() -> None:
    """Cached bytecode goes by a file's size and second, so a reload would miss a quick second edit."""
    plain_stats = SourceFileLoader.path_stats

    def path_stats(loader: SourceFileLoader, path: str) -> Any:
        stats = plain_stats(loader, path)
        if stats["mtime"] > time.time() - 2:
            raise OSError  # The loader then neither reads nor writes the cache.
        return stats

    SourceFileLoader.path_stats = path_stats  # type: ignore[method-assign, assignment]


def _import_file(path: Path, source: str | None) -> None:
    sys.path.insert(0, str(path.parent))
    # The plugin folder is the user's, so nothing is written there.
    sys.dont_write_bytecode = True
    if path.stem in sys.modules:
        if source or getattr(sys.modules[path.stem], "__file__", None) != str(path):
            raise LoadError(f"a module named {path.stem} is imported already: rename {path}")
        return
    text = Path(source or path).read_bytes()
    code = compile(text, path, "exec", dont_inherit=True)
    # Tracebacks show the text that runs, whatever becomes of the file.
    lines = importlib.util.decode_source(text).splitlines(keepends=True)
    linecache.cache[str(path)] = (len(text), None, lines, str(path))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    exec(code, vars(module))


def _is_another_plugins(handler: Handler, files: list[Path]) -> bool:
    """A file in a plugin folder may import the one beside it, to submit its tasks."""
    file = Path(getattr(sys.modules.get(handler.function.__module__), "__file__", None) or "")
    is_plugin = file.name.endswith("_tasks.py") and not file.name.startswith("test_")
    return is_plugin and file not in files and any(file.parent == own.parent for own in files)


def load(targets: list[str], source: str | None) -> dict[str, Handler]:
    """A target is a module's name, or a file's. `source` is taskd's copy of a file in a plugin folder."""
    files = [Path(os.path.abspath(target)) for target in targets if target.endswith(".py")]
    _bypass_bytecode_of_fresh_files()
    _django_support.before_import(discover=not targets)
    for file in files:
        _import_file(file, source)
    for target in targets:
        if not target.endswith(".py"):
            importlib.import_module(target)

    handlers: dict[str, Handler] = {}
    for handler in declared.values():
        if source and _is_another_plugins(handler, files):
            continue
        if (other := handlers.setdefault(handler.name, handler)) is not handler:
            raise LoadError(
                f"{other.origin} and {handler.origin} are both the task {handler.name}: give one a name="
            )
    if not handlers:
        if not targets:
            raise LoadError(
                "found no task: name a module after `-m taskd`, or set DJANGO_SETTINGS_MODULE in env"
            )
        raise LoadError(f"{', '.join(targets)} has no task: put @taskd.task on a function")
    return _django_support.after_import(handlers)
