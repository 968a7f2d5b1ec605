"""Adds up the facts of all pods and templates, and tells subscribers what changed."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

K = TypeVar("K", bound=Hashable)
D = TypeVar("D", bound=Hashable)


class Table(Generic[K, D]):
    """One kind of fact. Each row has a key of type K, and counts the pods that give each detail of type D."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name

    def fact(self, owner: str, key: K, detail: D) -> "Fact":
        return Fact(owner, self, key, detail)


class Fact(NamedTuple):
    """What one pod adds to one row of a resource's table. `Table.fact` makes it, and checks its types."""

    owner: str
    table: Table[Any, Any]
    key: Hashable
    detail: Hashable


class UsageIndex:
    """Counts the facts of all pods in tables, by resource, and tells subscribers when a row changes."""

    def __init__(self) -> None:
        self._listeners: dict[tuple[str, Table[Any, Any]], list[Callable[[Any, bool], None]]] = {}
        self._tables: dict[tuple[str, Table[Any, Any]], dict[Any, Counter[Any]]] = {}

    def table(self, owner: str, table: Table[K, D]) -> Mapping[K, Counter[D]]:
        return self._tables.get((owner, table), {})

    def details(self, owner: str, table: Table[K, D], key: K) -> tuple[D, ...]:
        return tuple(self.table(owner, table).get(key, ()))

    def count(self, owner: str, table: Table[K, D], key: K) -> int:
        details = self.table(owner, table).get(key)
        return details.total() if details else 0

    @contextlib.contextmanager
    def subscription(self, owner: str, table: Table[K, D], listener: Callable[[K, bool], None]) -> Iterator[None]:
        """Calls the listener with the key of each row that changes, and whether a detail came or went."""
        listeners = self._listeners.setdefault((owner, table), [])
        listeners.append(listener)
        try:
            yield
        finally:
            listeners.remove(listener)
            if not listeners:
                del self._listeners[owner, table]

    def exchange(self, before: Iterable[Fact], after: Iterable[Fact], times: int = 1) -> list[Fact]:
        """Removes the facts in `before` and adds those in `after`, `times` over. Returns the ones whose count rose."""
        change = Counter(after)
        change.subtract(before)
        # All counts change before any listener is called, so an image whose pod only changed never looks unused.
        moved = [(fact, self._add(fact, amount * times)) for fact, amount in change.items() if amount]
        for fact, came_or_went in moved:
            for listener in tuple(self._listeners.get((fact.owner, fact.table), ())):
                listener(fact.key, came_or_went)
        return [fact for fact, amount in change.items() if amount > 0]

    def _add(self, fact: Fact, amount: int) -> bool:
        """Changes one count, and returns whether its detail came or went."""
        rows = self._tables.setdefault((fact.owner, fact.table), {})
        details = rows.get(fact.key) or rows.setdefault(fact.key, Counter())
        details[fact.detail] += amount
        count = details[fact.detail]
        if not count:
            del details[fact.detail]
            if not details:
                del rows[fact.key]
            if not rows:
                del self._tables[fact.owner, fact.table]
        return count in (0, amount)
