"""`ackline doctor`: look at everything, change nothing, and say how to mend what is wrong."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ackline.admin.waits import RECORDER_SILENT_S, is_a_recorder_working
from ackline.consumer.recorder.audit import find_missing
from ackline_core.amqp.connection import Connection
from ackline_core.amqp.topology import Topology
from ackline_core.env_file import systemd_differences
from ackline_core.errors import AcklineError, Unavailable
from ackline_core.events import Lost
from ackline_core.plurals import counted
from ackline_core.settings import UNITS_ENV_FILE, Settings, find_env_file
from ackline_core.storage import Storage
from ackline_core.store import catalog, counts, dead_letters, outbox, rows, type_states
from ackline_core.store.counts import Backlog
from ackline_core.store.database import Database
from ackline_core.store.migrate import check_current
from ackline_core.store.server_settings import ServerSettings, read_server_settings

_LEAST_PACKET_MIB = 16


class Finding(NamedTuple):
    level: Literal["ok", "warning", "error"]
    subject: str
    message: str


@dataclass
class _Expected:
    """What the broker should have. The check of MySQL fills it in, as far as that gets."""

    queues: list[str]
    mysql_answers: bool = False
    recorder_is_silent: bool = False


def examine() -> list[Finding]:
    try:
        settings = Settings.load()
    except AcklineError as error:
        return [Finding("error", "settings", str(error))]
    findings = [Finding("ok", "settings", f"namespace {settings.namespace}")]
    if settings.webhook_hosts and not settings.webhook_secret:
        cause = "ACKLINE_WEBHOOK_HOSTS is set without ACKLINE_WEBHOOK_SECRET"
        findings.append(Finding("warning", "webhooks", f"{cause}. A worker does not start without it."))
    expected = _Expected(Topology(settings.namespace).queues((), ()))
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "settings file": _settings_file,
        "MySQL": lambda: _mysql(settings, expected),
        "RabbitMQ": lambda: iter(asyncio.run(_rabbitmq(settings, expected))),
        "S3": lambda: _s3(settings),
    }
    for subject, check in checks.items():
        try:
            findings.extend(check())
        except AcklineError as error:
            findings.append(Finding("error", subject, str(error)))
    return findings


def _settings_file() -> Iterator[Finding]:
    """A line that systemd reads differently is an error in the units' own file, and a warning elsewhere."""
    if path := find_env_file():
        used_by_units = path.resolve() == UNITS_ENV_FILE.resolve()
        for difference in systemd_differences(path):
            yield Finding("error" if used_by_units else "warning", "settings file", difference)


def _mysql(settings: Settings, expected: _Expected) -> Iterator[Finding]:
    db = Database(settings, timeout_s=5)
    yield from _mysql_settings(db.call(read_server_settings))
    check_current(db)
    db.call(lambda session: rows.select(session, "LIMIT 1"))  # No outcome is recorded unless this works.
    try:
        db.check_writable()
    except Unavailable as error:
        yield Finding("error", "MySQL", str(error))
    expected.queues += [queue for queue in db.call(catalog.queues) if queue not in expected.queues]
    expected.mysql_answers, expected.recorder_is_silent = True, not is_a_recorder_working(db)
    yield from _backlogs(counts.backlogs(db), db.call(type_states.count_dispatchers))
    if overdue := db.call(outbox.count_overdue):
        yield Finding("warning", "outbox", f"{overdue} unsent. Sending them takes RabbitMQ and a recorder.")
    if letters := sum(dead_letters.counts(db).values()):
        yield Finding("warning", "dead letters", f"{letters} on file. See `ackline dlq list`.")


def _mysql_settings(server: ServerSettings) -> Iterator[Finding]:
    yield _version("MySQL", server.version, (8, 0, 19) if "MariaDB" not in server.version else (999,))
    if server.max_allowed_packet < _LEAST_PACKET_MIB * 2**20:
        cause = f"its limit of {server.max_allowed_packet:,} bytes for a statement can refuse valid jobs and results"
        yield Finding("error", "MySQL", f"{cause}. Set max_allowed_packet = {_LEAST_PACKET_MIB}M or more.")
    if server.log_bin and server.binlog_format == "STATEMENT":
        cause = "it cannot log writes as statements under READ COMMITTED, so it refuses them"
        yield Finding("error", "MySQL", f"{cause}. Set binlog_format = ROW.")
    if server.innodb_flush_log_at_trx_commit != 1:
        cause = "a power cut can lose commits"
        yield Finding("warning", "MySQL", f"{cause}. Set innodb_flush_log_at_trx_commit = 1.")
    if server.log_bin and server.sync_binlog != 1:
        cause = "a power cut can lose commits from the binary log, and so from replicas"
        yield Finding("warning", "MySQL", f"{cause}. Set sync_binlog = 1.")


async def _rabbitmq(settings: Settings, expected: _Expected) -> list[Finding]:
    topology, queues = Topology(settings.namespace), expected.queues
    broker = await Connection.connect(settings, "doctor")
    try:
        version = (broker.connection.server_properties or {}).get("version", "0")
        findings = [_version("RabbitMQ", version, (3, 10))]
        if missing := await topology.missing(broker, queues):
            advice = "Run `ackline init`; a recorder then sends the lost jobs again."
            return [*findings, Finding("error", "queues", f"missing: {', '.join(missing)}. {advice}")]
        findings.append(Finding("ok", "queues", f"{len(queues)} checked"))
        waiting, recorders = await broker.inspect(topology.results) or (0, 0)
        if recorders and expected.recorder_is_silent:
            cause = f"{recorders} connected, but none has been heard from for {RECORDER_SILENT_S} s"
            findings.append(Finding("warning", "recorders", f"{cause}. Restart `ackline recorder`."))
        elif recorders:
            findings.append(Finding("ok", "recorders", f"{recorders} running; messages waiting: {waiting}"))
        else:
            findings.append(Finding("warning", "recorders", "none is running. Start `ackline recorder`."))
        if expected.mysql_answers:
            findings += await _lost_jobs(Database(settings), broker, topology)
        return [*findings, await _bindings(broker, topology, queues)]
    finally:
        await broker.aclose()


async def _lost_jobs(db: Database, broker: Connection, topology: Topology) -> list[Finding]:
    """Look as the audit does. A second look, after the workers' next heartbeats, clears jobs that just started."""
    if lost := await find_missing(db, broker, topology):
        await asyncio.sleep(catalog.HEARTBEAT_S + 1)
        lost &= await find_missing(db, broker, topology)
    ids = ", ".join(sorted(job.id for job in lost)[:20])
    cause = f"{len(lost)} are in no queue and on no worker: {ids}{', …' * (len(lost) > 20)}"
    return [Finding("warning", "lost jobs", f"{cause}. A recorder's audit sends them again.")] if lost else []


async def _bindings(broker: Connection, topology: Topology, queues: list[str]) -> Finding:
    """AMQP cannot list bindings, so each fanout gets a message that means nothing, to see if it comes back."""
    nothing = Lost(queues=[]).encode()
    try:
        await broker.call(broker.channel.exchange_declare, topology.finished, passive=True)
        for fanout in filter(topology.has_fanout, queues):
            await asyncio.wait_for(broker.publish(fanout, topology.results, nothing), 3)
    except TimeoutError:
        cause = "a memory or disk alarm; free some" if broker.blocked else "no quorum; start the other nodes"
        return Finding("error", "RabbitMQ", f"it confirms nothing: {cause}.")
    except Unavailable as error:
        cause = str(error) if broker.is_open else f"{broker.closed.result()}."
        advice = (
            "Grant the broker's user this permission." if "ACCESS_REFUSED" in cause else "Run `ackline init`."
        )
        return Finding("error", "bindings", f"{cause} {advice}")
    return Finding("ok", "bindings", "every fanout reaches a queue")


def _s3(settings: Settings) -> Iterator[Finding]:
    bucket = settings.require("s3_bucket")
    Storage(settings, timeout_s=3).probe()
    yield Finding("ok", "S3", f"bucket {bucket} answers")


def _version(server: str, version: str, least: tuple[int, ...]) -> Finding:
    if tuple(map(int, re.findall(r"\d+", version)[:3])) >= least:
        return Finding("ok", server, f"version {version}")
    return Finding(
        "error", server, f"version {version} will not do. Use MySQL 8.0.19 and RabbitMQ 3.10, or later."
    )


def _backlogs(backlogs: Sequence[Backlog], dispatchers: int) -> Iterator[Finding]:
    for backlog in backlogs:
        yield _backlog(backlog)
        if backlog.too_big:
            cause = f"no live worker could ever fit {counted(backlog.too_big, 'job')}"
            yield Finding("warning", f"{backlog.type} jobs", f"{cause}. {backlog.problem}")
    if not dispatchers and (held := sum(sum(backlog.held.values()) for backlog in backlogs)):
        cause = f"{held} wait in MySQL, and nothing releases them"
        yield Finding(
            "warning", "held jobs", f"{cause}. Start `ackline recorder`, and let it write to MySQL."
        )


def _backlog(backlog: Backlog) -> Finding:
    subject = f"{backlog.type} jobs"
    state = f"{backlog.queued} queued, {backlog.running} running, {backlog.retrying} retrying"
    if backlog.held:
        state += f" (waiting for {', '.join(f'{gate}: {count}' for gate, count in backlog.held.items())})"
    state += f"; workers: {backlog.workers}"
    if backlog.paused:
        return Finding("warning", subject, f"{state}. The type is paused: `ackline resume {backlog.type}`.")
    if not backlog.workers and backlog.queued + backlog.running + backlog.retrying:
        return Finding(
            "warning", subject, f"{state}. Start `ackline worker`, and a recorder to hear from it."
        )
    return Finding("ok", subject, state)
