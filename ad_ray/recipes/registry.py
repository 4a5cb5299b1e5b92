"""Tables of the parts that a recipe can name, filled by decorators at the parts' definitions."""

import pkgutil
from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib import import_module


class Registry[Key, Value](Mapping[Key, Value]):
    """A read-only mapping that imports every module of `package` when it is first read.

    The modules add their own entries, so a new entry needs only a new file in that package.
    """

    def __init__(self, package: str) -> None:
        self._package = package
        self._entries: dict[Key, Value] = {}

    def add(self, key: Key, value: Value) -> None:
        """Add an entry. A key that is taken is an error, so that no file replaces another's."""
        if key in self._entries:
            raise ValueError(f"{key!r} is registered twice in {self._package}; rename one.")
        self._entries[key] = value

    @cached_property
    def _discovered(self) -> dict[Key, Value]:
        for module in pkgutil.iter_modules(import_module(self._package).__path__):
            import_module(f"{self._package}.{module.name}")
        return self._entries

    def __getitem__(self, key: Key) -> Value:
        return self._discovered[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._discovered)

    def __len__(self) -> int:
        return len(self._discovered)
