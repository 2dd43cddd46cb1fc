"""What the recorder's services share: a loop that makes a pass whenever one is due."""

import asyncio
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ackline_core.moves import Stage
from ackline_core.outage import Outage
from ackline_core.store import rows
from ackline_core.store.database import Session
from ackline_core.store.rows import Row
from ackline_core.waiting import is_set_within

LOCKED_RETRY_S = 0.02  # What another transaction has locked is looked at again after this long.
_SHORTEST_PAUSE_S = 0.002


class Moved(NamedTuple):
    """What one transaction did, as far as other services must hear of it."""

    released: Sequence[Row] = ()  # These are in flight now, and have yet to be sent.
    has_held: bool = False  # Some jobs have gone on to a later gate.
    fills_outbox: bool = False
    inboxes: Mapping[str, str] = {}  # These jobs, by id, go to one worker's inbox and not to their queue.
    checked_at: datetime | None = None  # The released jobs were then new, and their types were not paused.
    inputs: Mapping[str, Row] = {}  # Each of these jobs, by id, has waited for this one alone.

    @classmethod
    def to(cls, session: Session, targets: Mapping[str, Stage]) -> "Moved":
        ids = [id for id, stage in targets.items() if stage is Stage.IN_FLIGHT]
        found = rows.select_ids(session, ids)
        return cls([found[id] for id in ids], has_held=len(ids) < len(targets))


Tell = Callable[[Moved], None]


class Service(ABC):
    """One job of the recorder. Each makes its passes in a thread, so that none holds up another."""

    def __init__(self, name: str) -> None:
        self.mysql = Outage(f"MySQL, for {name},")
        self._due_at = 0.0
        self._woken = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None

    @abstractmethod
    def run_once(self) -> float:
        """Make one pass, and return in how many seconds the next is due unless the service is woken sooner."""

    def wake(self, in_s: float | None = 0) -> None:
        """Any thread may call this."""
        if self._loop and in_s is not None:
            self._loop.call_soon_threadsafe(self._bring_forward, time.monotonic() + in_s)

    async def run(self) -> None:
        self._loop = asyncio.get_running_loop()
        while True:
            self._due_at = math.inf
            pause_s = await self.mysql.retry_until_available(self.run_once)
            self._bring_forward(time.monotonic() + max(pause_s, _SHORTEST_PAUSE_S))
            while (left_s := self._due_at - time.monotonic()) > 0:
                self._woken.clear()
                if not await is_set_within(self._woken, min(left_s, 3600)):
                    break

    def _bring_forward(self, at: float) -> None:
        if at < self._due_at:
            self._due_at = at
            self._woken.set()
