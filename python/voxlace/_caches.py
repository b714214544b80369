"""Caches that do not hold memory for long. The mappings of `weakref` are too slow for a layer."""

from threading import Lock
from typing import Any, Generic, TypeVar
from weakref import ref

V = TypeVar("V")

_MOST_ENTRIES = 32
"""As in src/coords/relation_cache.cpp."""


class BoundedCache(dict[Any, tuple[Any, ...]]):
    """Drops its oldest entries to make room."""

    def keep(self, key: object, *values: object, most: int = _MOST_ENTRIES) -> None:
        self[key] = values
        if len(self) > most:
            self.pop(list(self)[0], None)  # noqa: RUF015 - Another thread may resize the dict.

    def until_freed(self, owner: object, key: object) -> object:
        """A value that, for as long as it is kept, drops `key` when `owner` is freed."""
        table = ref(self)

        def drop(_: object) -> None:
            if (entries := table()) is not None:
                entries.pop(key, None)

        return ref(owner, drop)


class WeakValueCache(Generic[V]):
    """Finds an object by its number, for as long as something else keeps it alive."""

    __slots__ = ("_lock", "_refs", "_room")

    def __init__(self) -> None:
        self._refs: dict[int, ref[V]] = {}
        self._lock = Lock()
        self._room = _MOST_ENTRIES

    def get(self, key: int) -> V | None:
        found = self._refs.get(key)
        return None if found is None else found()

    def setdefault(self, key: int, value: V) -> V:
        with self._lock:
            if key in self._refs and (known := self._refs[key]()) is not None:
                return known
            if len(self._refs) >= self._room:
                self._refs = {each: kept for each, kept in self._refs.items() if kept() is not None}
                self._room = _MOST_ENTRIES + 2 * len(self._refs)
            self._refs[key] = ref(value)
            return value

    def values(self) -> list[V]:
        return [value for kept in list(self._refs.values()) if (value := kept()) is not None]
