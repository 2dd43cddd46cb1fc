"""RabbitMQ in memory, behind the parts of pika's connection and channel that Ackline uses."""

import asyncio
import itertools
from collections import defaultdict, deque
from dataclasses import dataclass, field
from types import SimpleNamespace

from pika import spec
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByClient, StreamLostError

from ackline_core.amqp.connection import JSON_LINES
from tests.model.scheduler import Lane, UnorderedLane

_WRITE_S = (0, 0.002, 0.02)


@dataclass(eq=False)
class Message:
    key: str
    properties: spec.BasicProperties
    body: bytes
    redelivered: bool = False
    expired: bool = False


@dataclass(eq=False)
class Queue:
    arguments: dict
    ready: deque = field(default_factory=deque)
    consumers: list = field(default_factory=list)


@dataclass(eq=False)
class Consumer:
    channel: "Channel"
    queue: Queue
    tag: str
    room: int


class Broker:
    def __init__(self, scheduler):
        self.scheduler = scheduler
        self.queues = {}
        self.bindings = {}  # Each exchange is a fanout, unless a message names an inbox.
        self.sockets = []
        self.down_until = self.full_until = 0
        self.on_unknown_tag = lambda process: None
        self._work = Lane(scheduler)

    def connect(self, parameters, on_open, on_open_error, on_close):
        """This stands in for pika's AsyncioConnection."""
        socket = Socket(self, asyncio.get_running_loop(), on_close)
        if self.scheduler.time < self.down_until:
            socket.cut()
        socket.send(socket.reply, on_open, socket)
        return socket

    def restart(self, seconds):
        self.down_until = self.scheduler.time + seconds
        for socket in list(self.sockets):
            socket.cut()

    def delete(self, name):
        if queue := self.queues.pop(name, None):
            self.unbind(name)
            while queue.consumers:
                channel = queue.consumers.pop().channel
                channel.socket.tell(channel.listeners["cancel"], None)

    def unbind(self, name):
        for bound in self.bindings.values():
            bound.discard(name)

    def route(self, exchange, message):
        names = sorted(self.bindings[exchange]) if exchange else [message.key]
        if exchange.endswith(".inboxes"):
            names = [name for name in names if name == message.properties.headers["inbox"]]
        return [self.queues[name] for name in names if name in self.queues]

    def put(self, queue, message):
        queue.ready.append(message)
        if ttl_ms := queue.arguments.get("x-message-ttl"):
            self.scheduler.after(ttl_ms / 1000, lambda: setattr(message, "expired", True) or self.wake())
        self.wake()

    def wake(self):
        self._work.add(self._deliver)

    def message_count(self):
        unacked = sum(len(channel.unacked) for socket in self.sockets for channel in socket.channels)
        return unacked + sum(len(queue.ready) for queue in self.queues.values())

    def _deliver(self):
        for queue in [queue for queue in self.queues.values() if queue.ready]:
            # An expired message stays until the queue that it names exists.
            for message in [one for one in queue.ready if one.expired and one.key in self.queues]:
                queue.ready.remove(message)
                self.put(self.queues[message.key], Message(message.key, message.properties, message.body))
            while queue.ready and (free := [one for one in queue.consumers if one.room]):
                consumer = self.scheduler.random.choice(free)
                consumer.channel.deliver(consumer, queue.ready.popleft())


class Socket:
    """One connection. `send` has the broker do something, and `reply` has the client do something."""

    def __init__(self, broker, process, on_close):
        self.broker, self.process = broker, process
        self.up, self.down = Lane(broker.scheduler), Lane(broker.scheduler)
        self.confirms = UnorderedLane(broker.scheduler)
        self.channels = []
        self.loses_unconfirmed = False
        self._on_close = on_close
        self._on_alarm = {True: [], False: []}
        self._is_whole = self._client_listens = True
        broker.sockets.append(self)
        process.sockets.append(self)

    def send(self, call, *args):
        if self._is_whole and self.process.alive:
            self.up.add(call, *args)

    def reply(self, callback, *args, moment=None):
        def arrive():
            if self._client_listens:
                self.process.note(moment)
                callback(*args)

        if self._is_whole:
            self.down.add(self.process.call_soon, arrive)

    def tell(self, callbacks, *args, moment=None):
        self.reply(lambda: [callback(*args) for callback in callbacks], moment=moment)

    def cut(self):
        """Frames and unconfirmed messages may be lost, and each end finds out in its own time."""
        if self._is_whole:
            self.loses_unconfirmed = self.broker.scheduler.random.random() < 0.7
            self.up.cut()
            self.down.cut()
            self._end(StreamLostError())

    def alarm(self, seconds):
        self.tell(self._on_alarm[True], self, None)
        self.up.stall(seconds)
        self.broker.scheduler.after(seconds, lambda: self.tell(self._on_alarm[False], self, None))

    def close(self):
        self._client_listens = False
        if self._is_whole:
            self._end(ConnectionClosedByClient(200, "Normal shutdown"))

    def channel(self, on_open_callback):
        self.send(self.reply, on_open_callback, channel := Channel(self))
        self.channels.append(channel)

    def add_on_connection_blocked_callback(self, callback):
        self._on_alarm[True].append(callback)

    def add_on_connection_unblocked_callback(self, callback):
        self._on_alarm[False].append(callback)

    def _end(self, error):
        self._is_whole = False
        self.up.add(self._forget)
        self.down.add(self.process.call_soon, self._on_close, self, error)

    def _forget(self):
        self.broker.sockets.remove(self)
        for channel in list(self.channels):
            channel.end()


def _is_about_jobs(properties):
    return properties.message_id or properties.content_type == JSON_LINES


def _on_broker(method):
    """The client calls this method, and it runs when its frame reaches the broker."""

    def send(self, *args, callback=None, **options):
        def arrive():
            if not self.has_ended:
                answer = method(self, *args, **options)
                if callback and not self.has_ended:
                    self.socket.reply(callback, SimpleNamespace(method=answer))

        self.socket.send(arrive)

    return send


class Channel:
    def __init__(self, socket):
        self.socket, self._broker = socket, socket.broker
        self.listeners = defaultdict(list)
        self.is_open = True  # This is what the client believes.
        self.has_ended = False
        self.unacked = {}
        self._consumers, self._on_message = {}, {}
        self._unwritten = defaultdict(deque)
        self._prefetch = 0
        self._publishes, self._deliveries, self._consumes = (itertools.count(1) for _ in range(3))

    def add_on_close_callback(self, callback):
        self.listeners["close"].append(callback)

    def add_on_cancel_callback(self, callback):
        self.listeners["cancel"].append(callback)

    def add_on_return_callback(self, callback):
        self.listeners["return"].append(callback)

    def add_callback(self, callback, replies):
        self.listeners[replies[0]].append(callback)

    def close(self):
        self.is_open = False
        self.socket.send(self.end)

    def basic_publish(self, exchange, key, body, properties, mandatory):
        moment = "publish" if _is_about_jobs(properties) else None
        self.socket.process.note(moment)
        self._publish(exchange, Message(key, properties, body), mandatory, moment and "confirm")

    def basic_consume(self, queue, on_message, auto_ack, callback):
        self._on_message[tag := f"consumer-{next(self._consumes)}"] = on_message
        self._consume(queue, tag, callback=callback)

    def basic_cancel(self, tag, callback):
        self.socket.process.note("unsubscribe")
        del self._on_message[tag]
        self._cancel(tag, callback=callback)

    def basic_ack(self, tag, multiple=False):
        self.socket.process.note("ack")
        self._settle(tag, multiple, requeue=False)

    def basic_nack(self, tag, requeue):
        self._settle(tag, False, requeue)

    @_on_broker
    def confirm_delivery(self, on_confirm):
        self.listeners["confirm"].append(on_confirm)

    @_on_broker
    def basic_qos(self, prefetch_count):
        self._prefetch = prefetch_count

    @_on_broker
    def exchange_declare(self, name, kind, durable):
        self._broker.bindings.setdefault(name, set())

    @_on_broker
    def queue_declare(self, name, passive=False, durable=False, arguments=None):
        if passive and name not in self._broker.queues:
            return self._refuse(404, f"NOT_FOUND - no queue '{name}'")
        queue = self._broker.queues.setdefault(name, Queue(arguments or {}))
        self._broker.wake()
        return spec.Queue.DeclareOk(name, len(queue.ready), len(queue.consumers))

    def basic_get(self, name, callback):
        """Ackline only counts with this, and never acks, so the message stays where it is."""

        def arrive():
            if name not in self._broker.queues:
                self._refuse(404, f"NOT_FOUND - no queue '{name}'")
            elif ready := self._broker.queues[name].ready:
                ready[0].redelivered = True
                self.socket.reply(callback, self, spec.Basic.GetOk(message_count=len(ready) - 1))
            else:
                self.socket.tell(self.listeners[spec.Basic.GetEmpty], None)

        self.socket.send(arrive)

    @_on_broker
    def queue_bind(self, queue, exchange, arguments=None):
        if queue not in self._broker.queues:
            return self._refuse(404, f"NOT_FOUND - no queue '{queue}'")
        return self._broker.bindings[exchange].add(queue)

    @_on_broker
    def queue_unbind(self, queue, exchange):
        self._broker.bindings[exchange].discard(queue)

    @_on_broker
    def queue_delete(self, queue):
        self._broker.delete(queue)

    def deliver(self, consumer, message):
        consumer.room -= 1
        self.unacked[tag := next(self._deliveries)] = consumer, message
        method = spec.Basic.Deliver(consumer.tag, tag, message.redelivered)

        def arrive():
            if on_message := self._on_message.get(consumer.tag):
                on_message(self, method, message.properties, message.body)
            else:  # pika itself returns what comes for a consumer that it has cancelled.
                self.basic_nack(tag, requeue=True)

        self.socket.reply(arrive, moment="delivery" if _is_about_jobs(message.properties) else None)

    def end(self):
        if not self.has_ended:
            self.has_ended = True
            self.socket.channels.remove(self)
            for tag in list(self._consumers):
                self._remove_consumer(tag)
            self._release(list(self.unacked), requeue=True)

    @_on_broker
    def _publish(self, exchange, message, mandatory, moment):
        broker, socket, number = self._broker, self.socket, next(self._publishes)
        if exchange and exchange not in broker.bindings:
            self._refuse(404, f"NOT_FOUND - no exchange '{exchange}'")
            return
        queues = broker.route(exchange, message)
        if mandatory and not queues:
            method = spec.Basic.Return(312, "NO_ROUTE", exchange, message.key)
            returned = self, method, message.properties, message.body
            socket.tell(self.listeners["return"], *returned, moment="return")
        # Each queue writes in order, and later frames, such as acks, do not wait for it.
        (unwritten := self._unwritten[tuple(queues)]).append((number, message, moment))
        if queues and socket.confirms.stalled_until < broker.scheduler.time:
            socket.confirms.stall(broker.scheduler.random.choice(_WRITE_S))
        socket.confirms.add(lambda: self._write(queues, *unwritten.popleft()))

    def _write(self, queues, number, message, moment):
        broker, answer = self._broker, spec.Basic.Ack(number)
        if self.socket.loses_unconfirmed:
            return
        for queue in queues:
            if broker.scheduler.time < broker.full_until:
                answer = spec.Basic.Nack(number)
            else:
                broker.put(queue, Message(message.key, message.properties, message.body))
        self.socket.tell(self.listeners["confirm"], SimpleNamespace(method=answer), moment=moment)

    @_on_broker
    def _consume(self, name, tag):
        if not (queue := self._broker.queues.get(name)):
            return self._refuse(404, f"NOT_FOUND - no queue '{name}'")
        self._consumers[tag] = Consumer(self, queue, tag, self._prefetch)
        queue.consumers.append(self._consumers[tag])
        self._broker.wake()
        return spec.Basic.ConsumeOk(tag)

    @_on_broker
    def _cancel(self, tag):
        self._remove_consumer(tag)

    @_on_broker
    def _settle(self, tag, multiple, requeue):
        if tag not in self.unacked:
            self._broker.on_unknown_tag(self.socket.process)
            self._refuse(406, f"PRECONDITION_FAILED - unknown delivery tag {tag}")
        else:
            self._release([one for one in self.unacked if one <= tag] if multiple else [tag], requeue)

    def _release(self, tags, requeue):
        for tag in reversed(tags):
            consumer, message = self.unacked.pop(tag)
            consumer.room += 1
            if requeue:
                message.redelivered = True
                consumer.queue.ready.appendleft(message)
            self._broker.wake()

    def _remove_consumer(self, tag):
        consumer = self._consumers.pop(tag)
        if consumer in consumer.queue.consumers:
            consumer.queue.consumers.remove(consumer)

    def _refuse(self, code, text):
        self.end()
        self.socket.reply(setattr, self, "is_open", False)
        self.socket.tell(self.listeners["close"], self, ChannelClosedByBroker(code, text))
