"""Name lookups for an event loop, none of which waits for another.

A lookup cannot be interrupted, and a loop's own lookups share a few threads: two, under uvloop. So a name that
gets no answer would hold up all others. asyncio's threads also refuse work once Python has begun to exit.
"""

import asyncio
import socket
import threading
from concurrent.futures import Future
from functools import cached_property
from typing import Any

_Question = tuple[Any, ...]  # These are the arguments of `socket.getaddrinfo`.


class SeparateLookups:
    """Put this before an event loop's class among the bases of a new one. pika and httpcore then use it.

    Each name gets a thread, which does not keep Python from exiting. Those who ask while a name is being
    looked up share that answer, so a name that hangs takes one thread, however often it is asked for.
    """

    async def getaddrinfo(
        self, host: Any, port: Any, *, family: int = 0, type: int = 0, proto: int = 0, flags: int = 0
    ) -> Any:
        question = (host, port, family, type, proto, flags)
        if (answer := self._lookups.get(question)) is None:
            answer = self._lookups[question] = Future()
            answer.set_running_or_notify_cancel()  # One who gives up must not cancel it for the others.
            try:
                threading.Thread(target=self._look_up, args=[question], name="lookup", daemon=True).start()
            except RuntimeError:  # Python 3.12 starts no thread while it exits.
                self._look_up(question)
        return await asyncio.wrap_future(answer)

    @cached_property
    def _lookups(self) -> dict[_Question, Future[Any]]:
        return {}

    def _look_up(self, question: _Question) -> None:
        try:
            addresses = socket.getaddrinfo(*question)
        except Exception as error:
            self._lookups.pop(question).set_exception(error)
        else:
            self._lookups.pop(question).set_result(addresses)
