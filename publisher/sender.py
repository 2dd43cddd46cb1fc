"""Publishes submitted jobs in the background. Whatever it fails to send, a recorder sends from the outbox."""

import asyncio

# Its fork hook takes a lock that a loop may need. Hooks run newest first, so it must register before ours.
import concurrent.futures.thread  # noqa: F401
import functools
import os
import selectors
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from ackline_core.amqp.connection import Connection
from ackline_core.amqp.reconnecting import ReconnectingConnection
from ackline_core.errors import Unavailable
from ackline_core.lookups import SeparateLookups
from ackline_core.messages import JobMessage
from ackline_core.settings import Settings
from ackline_core.store import outbox
from ackline_core.store.database import Database
from ackline_core.waiting import poll_pauses

_GATHER_S = 0.004
_MARK_AFTER_S = 0.25  # Confirms gather for this long, so that one UPDATE serves many.
_LONGEST_FORK_WAIT_S = 10  # A loop may be waiting for a silent MySQL, which takes less than this.

_running_loops: set[asyncio.AbstractEventLoop] = set()
_this_thread = threading.local()


def has_real_threads() -> bool:
    """False under gevent's monkey-patching, where there can be no Sender.

    Its thread would be a greenlet, so its event loop would count as running in all the others, and Django
    would refuse every query. A greenlet also lives on in a fork, where it would share its parent's socket.
    """
    monkey = sys.modules.get("gevent.monkey")
    return not (monkey and monkey.is_module_patched("threading"))


class _Loop(SeparateLookups, asyncio.SelectorEventLoop):
    """It can still connect while Python exits, which is when a short script's jobs are sent."""


class _OnDemand(ReconnectingConnection):
    """A backend's connection. It connects only while jobs wait for it, and writes nothing to the backend's log."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, "publisher")
        self.problem: str | None = None  # Why the latest job was left to the outbox.
        self.unsent: list[JobMessage] = []
        self.needed = asyncio.Event()

    def on_outage(self, cause: object) -> None:
        pass

    def on_alarm(self, blocked: bool) -> None:
        pass

    async def _connect(self) -> Connection:
        await self.needed.wait()
        try:
            return await super()._connect()
        except Unavailable as error:
            self.problem, self.unsent = str(error), []
            raise
        finally:
            self.needed.clear()


class Sender:
    """A thread with an event loop of its own, which also keeps an idle connection's heartbeats going."""

    def __init__(self, settings: Settings, db: Database) -> None:
        self._db = db
        self._broker = _OnDemand(settings)
        self._accepted: deque[JobMessage] = deque()
        self._is_gathering = False
        self._unconfirmed = 0
        self._confirmed: list[tuple[str, int]] = []
        # The loop uses poll, because a forked process would share an epoll set with us.
        self._loop = _Loop(selectors.PollSelector())
        self._running = self._loop.create_task(self._broker.run(self._on_connected))
        self._thread = threading.Thread(target=self._loop.run_forever, name="ackline-sender", daemon=True)
        _running_loops.add(self._loop)
        self._thread.start()

    def send(self, jobs: Sequence[JobMessage]) -> None:
        self._accepted.extend(jobs)
        if not self._is_gathering:
            self._loop.call_soon_threadsafe(self._publish_accepted, False)

    def close(self) -> str | None:
        """Wait for the confirms until the outbox would step in. Return why jobs were left to it, if any were."""
        asyncio.run_coroutine_threadsafe(self._finish(), self._loop).result()
        _running_loops.discard(self._loop)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        return self._broker.problem

    async def _on_connected(self, _: Connection) -> None:
        unsent, self._broker.unsent = self._broker.unsent, []
        self._publish(unsent)

    def _publish_accepted(self, after_gathering: bool) -> None:
        """A lone job goes at once. Those that follow closely go together, which costs everyone less."""
        if after_gathering:
            self._is_gathering = False
        if jobs := [self._accepted.popleft() for _ in range(len(self._accepted))]:
            self._publish(jobs)
            if not self._is_gathering:
                self._is_gathering = True
                self._loop.call_later(_GATHER_S, self._publish_accepted, True)

    def _publish(self, jobs: Sequence[JobMessage]) -> None:
        broker, connection = self._broker, self._broker.current
        if not (connection and connection.is_open):
            broker.unsent += jobs
            broker.needed.set()
        elif connection.blocked:
            broker.problem = "RabbitMQ has a memory or disk alarm."
        else:
            for job in jobs:
                self._unconfirmed += 1
                confirm = connection.publish(
                    "", broker.topology.params(job.type, job.priority), job.encode(), job_id=job.id
                )
                confirm.add_done_callback(functools.partial(self._on_confirm, job.id))

    def _on_confirm(self, job_id: str, confirm: asyncio.Future[None]) -> None:
        self._unconfirmed -= 1
        error = confirm.exception()
        self._broker.problem = str(error) if error else None
        if not error:
            if not self._confirmed:
                self._loop.call_later(_MARK_AFTER_S, self._mark_sent)
            self._confirmed.append((job_id, 0))

    def _mark_sent(self) -> None:
        """Block the loop for this, because a thread pool would refuse work while Python exits."""
        confirmed, self._confirmed = self._confirmed, []
        if confirmed:
            with suppress(Unavailable):  # A recorder then sends copies, which workers drop.
                self._db.call(lambda session: outbox.mark_sent(session, confirmed))

    async def _finish(self) -> None:
        broker = self._broker
        self._publish_accepted(False)
        for pause in poll_pauses(outbox.LEASE_S):
            await asyncio.sleep(pause)
            if not (broker.unsent or self._unconfirmed) or (broker.current and broker.current.blocked):
                break
        if broker.unsent or self._unconfirmed:
            broker.problem = "RabbitMQ has not confirmed: it is silent, or has a memory or disk alarm."
        self._running.cancel()
        await asyncio.wait([self._running])
        self._mark_sent()
        await broker.close()


def _stand_still(still: threading.Event, forked: threading.Event) -> None:
    still.set()
    forked.wait()


def _before_fork() -> None:
    """Wait until the senders' event loops stand still.

    A forked process inherits each lock as it was, but not the thread that would release it. Libraries take locks
    that we cannot see, as pydantic does when it first serializes a value, so no loop may be at work during a fork.
    """
    _this_thread.forked = threading.Event()
    for loop in list(_running_loops):
        with suppress(RuntimeError):  # Another thread has just closed the loop.
            loop.call_soon_threadsafe(_stand_still, still := threading.Event(), _this_thread.forked)
            still.wait(_LONGEST_FORK_WAIT_S)


os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _this_thread.forked.set(),
    after_in_child=_running_loops.clear,
)
