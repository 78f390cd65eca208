"""Keeps connections to servers open from one refresh to the next, and waits for news on them."""

from __future__ import annotations

import select
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TypeVar, cast


class Link(ABC):
    @abstractmethod
    def is_usable(self) -> bool:
        """Tell whether the server still answers, and nothing was left unfinished."""

    @abstractmethod
    def close(self) -> None: ...

    def sockets(self) -> Sequence[int]:
        """List the sockets on which news can arrive."""
        return ()

    def has_news(self) -> bool:
        """Tell, without waiting, whether a refresh would find something to do."""
        return False


L = TypeVar("L", bound=Link)


class Links:
    def __init__(self, are_kept: bool = False) -> None:
        self.are_kept, self._idle = are_kept, dict[Hashable, Link]()

    @contextmanager
    def use(self, key: Hashable, open_link: Callable[[], L]) -> Iterator[L]:
        """Give the link that was last used under this key, or a new one."""
        if not self.are_kept:
            with closing(open_link()) as link:
                yield link
            return
        if key in self._idle and not self._idle[key].is_usable():
            self._idle.pop(key).close()
        if key not in self._idle:
            self._idle[key] = open_link()
        yield cast(L, self._idle[key])

    def wait(self, seconds: float, alarm: int) -> None:
        """Return when a link has news, when the descriptor `alarm` can be read, or after so many seconds."""
        deadline = time.monotonic() + seconds
        while not any(link.has_news() for link in self._idle.values()) and (left := deadline - time.monotonic()) > 0:
            sockets = [socket for link in self._idle.values() for socket in link.sockets()]
            if alarm in select.select([alarm, *sockets], [], [], left)[0]:
                return

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1].close()
