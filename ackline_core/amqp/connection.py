"""One connection to RabbitMQ, with pika's callbacks turned into awaitables.

It runs on the caller's event loop, which never blocks, so heartbeats go on however long a job computes.
It does not reconnect: whatever goes wrong closes it, and every pending call raises Unavailable.
"""

import asyncio
import copy
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import pika
from pika.adapters.asyncio_connection import AsyncioConnection
from pika.channel import Channel
from pika.exceptions import AMQPError, ChannelClosedByBroker

from ackline_core.errors import AcklineError, Unavailable
from ackline_core.settings import Settings

UNDECODABLE_HEADER = "ackline-undecodable"
JSON_LINES = "application/x-ndjson"  # A message of this type is a bundle, with another message on each line.

_CALL_TIMEOUT_S = 10
_CONFIRM_TIMEOUT_S = 15


class Unroutable(Unavailable):
    """No queue took the message: a queue or a binding is missing."""


class Nacked(Unavailable):
    """A queue would not take the message, most likely because it is full."""


class DeliveryState(Enum):
    UNSETTLED = auto()
    ACKED = auto()
    REQUEUED = auto()


@dataclass(eq=False, slots=True)
class Envelope:
    """What a queue has brought: a whole message, or one line of a bundle."""

    queue: str
    properties: pika.BasicProperties
    body: bytes

    @property
    def headers(self) -> dict[str, Any]:
        return self.properties.headers or {}


@dataclass(eq=False, slots=True)
class Delivery(Envelope):
    """A message that is ours until it is settled, or until its connection closes. It is settled only once."""

    connection: "Connection"
    consumer: str
    tag: int
    redelivered: bool
    state: DeliveryState = DeliveryState.UNSETTLED

    def unpacked(self) -> list[Envelope]:
        """Each line of a bundle, as if it had come by itself."""
        if self.properties.content_type != JSON_LINES:
            return [self]
        return [Envelope(self.queue, self.properties, line) for line in self.body.split(b"\n")]

    def ack(self) -> None:
        self._leave_unsettled(DeliveryState.ACKED)
        self.connection._ack_soon(self.tag)

    def requeue(self) -> None:
        self._leave_unsettled(DeliveryState.REQUEUED)
        if self.connection.is_open:
            self.connection.channel.basic_nack(self.tag, requeue=True)

    def _leave_unsettled(self, state: DeliveryState) -> None:
        if self.state is not DeliveryState.UNSETTLED:
            # Whoever does this believes that the message is still safe with us. Exiting gives back all others.
            raise RuntimeError(f"a delivery from {self.queue} was already {self.state.name.lower()}")
        self.state = state
        del self.connection.unsettled[self.tag]


class Connection:
    channel: Channel

    def __init__(self, parameters: pika.URLParameters, on_blocked: Callable[[bool], None] | None) -> None:
        self.address = f"{parameters.host}:{parameters.port}"
        self.blocked = False  # A memory or disk alarm blocks publishers.
        self.unsettled: dict[int, Delivery] = {}
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[str] = self._loop.create_future()  # Its result is the reason.
        self._gone = asyncio.Event()
        self._on_blocked = on_blocked
        self._published = 0
        self._delivered = 0  # Every delivery up to this one has reached us. After a gap, it stays there.
        self._acks: list[int] = []  # These have yet to be sent.
        self._confirms: dict[int, asyncio.Future[None]] = {}
        self._opened: asyncio.Future[Any] = self._loop.create_future()
        self.connection = AsyncioConnection(parameters, self._opened.set_result, self._on_gone, self._on_gone)

    @classmethod
    async def connect(
        cls, settings: Settings, name: str, on_blocked: Callable[[bool], None] | None = None
    ) -> Self:
        """Connect to the first of the addresses that answers."""
        failures = []
        for parameters in addresses(settings, name):
            broker = cls(parameters, on_blocked)
            try:
                await broker._open()
            except BaseException as error:
                broker.close()
                if not isinstance(error, Unavailable):
                    raise
                failures.append(f"{broker.address} ({broker.closed.result()})")
            else:
                return broker
        raise Unavailable(
            f"cannot reach RabbitMQ at {', '.join(dict.fromkeys(failures))}. "
            "Check ACKLINE_AMQP_URL, or run `ackline servers up` for a local one."
        )

    @property
    def is_open(self) -> bool:
        return not self.closed.done()

    def publish(
        self,
        exchange: str,
        key: str,
        body: bytes,
        *,
        job_id: str | None = None,
        headers: dict[str, Any] | None = None,
        mandatory: bool = True,
        content_type: str = "application/json",
    ) -> asyncio.Future[None]:
        """Send a persistent message. The future is done once a queue has it on disk."""
        confirm = self._loop.create_future()
        if not self.is_open:
            confirm.set_exception(self._lost())
            return confirm
        self._published += 1
        self._confirms[self._published] = confirm
        properties = pika.BasicProperties(
            content_type=content_type,
            delivery_mode=2,
            message_id=job_id if job_id and job_id.isascii() else None,
            headers=headers,
            correlation_id=str(self._published),  # A Return has no other way to name its message.
        )
        self.channel.basic_publish(exchange, key, body, properties, mandatory)
        return confirm

    async def consume(self, queue: str, prefetch: int, on_delivery: Callable[[Delivery], None]) -> str:
        def deliver(_: Channel, method: Any, properties: pika.BasicProperties, body: bytes) -> None:
            tag = method.delivery_tag
            delivery = Delivery(queue, properties, body, self, method.consumer_tag, tag, method.redelivered)
            self._delivered += tag == self._delivered + 1
            self.unsettled[tag] = delivery
            on_delivery(delivery)

        def start(callback: Callable[[Any], None]) -> None:
            # Send both at once, so that no other consumer's prefetch comes between them.
            self.channel.basic_qos(prefetch_count=prefetch)
            self.channel.basic_consume(queue, deliver, auto_ack=False, callback=callback)

        return str((await self.call(start)).method.consumer_tag)

    def deliver_undecodable(self) -> None:
        """Deliver a message whose headers pika cannot decode, with the cause as its only header.

        pika would reject it, and a queue with no dead-letter exchange would then drop it.
        pika has no public hook for this.
        """
        channel: Any = self.channel
        deliver = channel._on_deliver

        def on_deliver(method_frame: Any, header_frame: Any, body: bytes) -> None:
            if error := header_frame.decode_error:
                header_frame.properties.headers = {UNDECODABLE_HEADER: str(error)}
                header_frame.decode_error = None
            deliver(method_frame, header_frame, body)

        channel._on_deliver = on_deliver

    async def call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call a pika method that takes a `callback`, and wait for the broker's reply."""
        reply = self._loop.create_future()
        if self.is_open:
            method(*args, **kwargs, callback=reply.set_result)
        return await self._wait(reply)

    async def exists(self, queue: str) -> bool:
        return await self._reported_counts(queue) is not None

    async def inspect(self, queue: str) -> tuple[int, int] | None:
        """A queue's ready messages and consumers, or None if it is missing.

        RabbitMQ reports none of either if the queue's leader is away or slow, so that answer is checked. If the
        leader does not answer, this raises Unavailable, and the connection is lost.
        """
        if (counts := await self._reported_counts(queue)) != (0, 0):
            return counts
        ready = await self._count_at_leader(queue)
        counts = await self._reported_counts(queue)  # A leader that was only slow can now tell its consumers.
        return counts and (max(ready, counts[0]), counts[1])

    async def declare_plain(self, queue: str) -> bool:
        """Declare a durable queue with no arguments. Return False if refused, as when it exists with some."""
        answer = await self._ask_on_own_channel(
            lambda channel, reply: channel.queue_declare(queue, durable=True, callback=reply)
        )
        return not isinstance(answer, Exception)

    async def _reported_counts(self, queue: str) -> tuple[int, int] | None:
        answer = await self._ask_on_own_channel(
            lambda channel, reply: channel.queue_declare(queue, passive=True, callback=reply)
        )
        if _is_not_found(answer):
            return None
        if isinstance(answer, Exception):
            raise Unavailable(f"RabbitMQ cannot describe the queue {queue} ({_describe(answer)}).")
        return answer.method.message_count, answer.method.consumer_count

    async def _count_at_leader(self, queue: str) -> int:
        """Ask for a message, which only the leader can give or deny. It goes back when its channel closes."""

        def get(channel: Channel, reply: Callable[[int], None]) -> None:
            channel.add_callback(lambda _: reply(0), [pika.spec.Basic.GetEmpty])
            channel.basic_get(queue, lambda _, method, *__: reply(method.message_count + 1))

        try:
            answer = await self._ask_on_own_channel(get)
        except Unavailable:
            raise Unavailable(
                f"RabbitMQ cannot count the messages in {queue} ({self.closed.result()}). "
                "The queue may have no leader: start the nodes that are down."
            ) from None
        if isinstance(answer, Exception) and not _is_not_found(answer):
            raise Unavailable(f"RabbitMQ cannot count the messages in {queue} ({_describe(answer)}).")
        return answer if isinstance(answer, int) else 0

    async def _ask_on_own_channel(self, ask: Callable[[Channel, Callable[[Any], None]], object]) -> Any:
        """`ask` gets a channel and a callback. Return the reply, or the error with which the channel was closed."""
        channel = await self.call(lambda callback: self.connection.channel(on_open_callback=callback))
        reply: asyncio.Future[Any] = self._loop.create_future()
        channel.add_on_close_callback(lambda _, reason: None if reply.done() else reply.set_result(reason))
        if channel.is_open:
            ask(channel, reply.set_result)
        answer = await self._wait(reply)
        if channel.is_open:
            channel.close()
        return answer

    def close(self, reason: str = "closed") -> None:
        """The broker takes back every delivery that was not settled."""
        if not self.is_open:
            return
        self._send_acks()
        self.closed.set_result(reason)
        confirms, self._confirms = self._confirms, {}
        for confirm in confirms.values():
            _resolve(confirm, self._lost())
        with suppress(AMQPError):
            self.connection.close()

    async def aclose(self) -> None:
        """Close, and give the last acks a moment to go out."""
        self.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._gone.wait(), 1)

    async def _open(self) -> None:
        await self._wait(self._opened)
        self.channel = await self.call(lambda callback: self.connection.channel(on_open_callback=callback))
        self.connection.add_on_connection_blocked_callback(lambda *_: self._set_blocked(True))
        self.connection.add_on_connection_unblocked_callback(lambda *_: self._set_blocked(False))
        self.channel.add_on_close_callback(lambda _, reason: self.close(_describe(reason)))
        self.channel.add_on_cancel_callback(lambda _: self.close("the broker cancelled a consumer"))
        self.channel.add_on_return_callback(self._on_return)
        await self.call(self.channel.confirm_delivery, self._on_confirm)
        self._expect_confirms(None)

    async def _wait(self, reply: asyncio.Future[Any]) -> Any:
        while self.is_open and not reply.done():
            await asyncio.wait([reply, self.closed], timeout=_CALL_TIMEOUT_S, return_when="FIRST_COMPLETED")
            if not reply.done() and not self.blocked:
                self.close("no answer")
        if not self.is_open:
            raise self._lost()
        return reply.result()

    def _ack_soon(self, tag: int) -> None:
        if not self._acks:
            self._loop.call_soon(self._send_acks)
        self._acks.append(tag)

    def _send_acks(self) -> None:
        """One frame acks a delivery and all before it, which costs the broker one write.

        It must not reach past a delivery that is unsettled, or past one that pika has kept from us.
        """
        tags, self._acks = self._acks, []
        if not (tags and self.is_open and self.channel.is_open):
            return
        reach = min(self._delivered, next(iter(self.unsettled), math.inf))
        if together := [tag for tag in tags if tag <= reach]:
            self.channel.basic_ack(max(together), multiple=len(together) > 1)
        for tag in tags:
            if tag > reach:
                self.channel.basic_ack(tag)

    def _expect_confirms(self, overdue: int | None) -> None:
        """Close if a confirm is overdue. Heartbeats show that the broker lives, but not that its queue does."""
        if overdue in self._confirms and not self.blocked:
            self.close("a publish was never confirmed")
        elif self.is_open:
            oldest = None if self.blocked else next(iter(self._confirms), None)
            self._loop.call_later(_CONFIRM_TIMEOUT_S, self._expect_confirms, oldest)

    def _on_confirm(self, frame: Any) -> None:
        method = frame.method
        error = None if isinstance(method, pika.spec.Basic.Ack) else Nacked("RabbitMQ refused a message.")
        tags = [method.delivery_tag]
        if method.multiple:
            tags = list(takewhile(lambda tag: tag <= method.delivery_tag, self._confirms))
        for tag in tags:
            _resolve(self._confirms.pop(tag, None), error)

    def _on_return(self, _: Channel, method: Any, properties: Any, __: bytes) -> None:
        # The Ack that follows a Return does not mean that the message was delivered.
        error = Unroutable(f"no queue is bound to {method.exchange or method.routing_key}.")
        _resolve(self._confirms.pop(int(properties.correlation_id), None), error)

    def _on_gone(self, _: Any, error: BaseException) -> None:
        self._gone.set()
        self.close(_describe(error))

    def _set_blocked(self, blocked: bool) -> None:
        self.blocked = blocked
        if self._on_blocked:
            self._on_blocked(blocked)

    def _lost(self) -> Unavailable:
        return Unavailable(f"lost RabbitMQ at {self.address} ({self.closed.result()}).")


def addresses(settings: Settings, name: str) -> list[pika.URLParameters]:
    found = []
    # The look-behind keeps a long run of separators from taking quadratic time.
    for url in re.split(r"(?<![,;\s])[,;\s]+(?=amqps?://)", settings.require("amqp_url").strip()):
        try:
            parameters = pika.URLParameters(url) if url.startswith(("amqp://", "amqps://")) else None
        except Exception:  # pika raises many kinds, and their text may quote the password.
            parameters = None
        if parameters is None:
            raise AcklineError(
                "ACKLINE_AMQP_URL is wrong: it should look like amqp://user:password@host:5672/%2F, "
                "with the password percent-encoded and any certificate file readable."
            )
        parameters.socket_timeout, parameters.stack_timeout = 3, 4
        parameters.client_properties = {"connection_name": f"{settings.namespace} {name}"}
        if parameters.heartbeat is None:
            parameters.heartbeat = 10  # pika notices a silent link within 15 to 30 seconds
        found.append(parameters)
        if not parameters.virtual_host:
            # Celery reads a path of `//` as the virtual host `/`, and pika as the one with an empty name.
            # Such a host is rare but can exist, so it stays the first choice.
            found.append(copy.copy(parameters))
            found[-1].virtual_host = unquote(urlsplit(url).path[1:])
    return found


def _is_not_found(answer: object) -> bool:
    return isinstance(answer, ChannelClosedByBroker) and answer.reply_code == 404


def _resolve(confirm: asyncio.Future[None] | None, error: Exception | None) -> None:
    if confirm is None or confirm.done():
        return
    if error:
        confirm.set_exception(error)
        confirm.exception()  # Mark the error as seen, since not every sender waits for its confirm.
    else:
        confirm.set_result(None)


def _describe(error: BaseException) -> str:
    """Give the broker's own words, or else put the cause in plain ones. pika wraps it in layers of reprs."""
    if reply := getattr(error, "reply_text", None):
        return str(reply)[:300]
    text = repr(error)
    for sign, meaning in (
        ("ConnectionRefused", "connection refused"),
        ("ProbableAuthentication", "wrong user or password"),
        ("ProbableAccessDenied", "no access to the virtual host"),
        ("gaierror", "unknown host"),
        ("SSL", "TLS failed; SSL_CERT_FILE names the certificates to trust"),
        ("IncompatibleProtocol", "it does not speak AMQP"),
        ("Timeout", "no answer"),
        ("StreamLost", "connection lost"),
    ):
        if sign in text:
            return meaning
    return text[:300]
