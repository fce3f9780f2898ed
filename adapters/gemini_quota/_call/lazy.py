"""Most calls never get past their first model, so nothing is prepared for the others in advance."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


class LazyList(Sequence[T]):
    def __init__(self, length: int, make: Callable[[int], T]) -> None:
        self._positions = range(length)
        self._make = make
        self._made: dict[int, T] = {}

    def __len__(self) -> int:
        return len(self._positions)

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in self._positions[index]]
        if (position := self._positions[index]) not in self._made:
            self._made[position] = self._make(position)
        return self._made[position]
