"""`ackline init`: make the tables, queues and bucket, and register the job types."""

import asyncio
from collections.abc import Iterable
from contextlib import closing

from ackline.consumer import registry
from ackline_core.amqp.connection import Connection
from ackline_core.amqp.topology import Topology
from ackline_core.errors import Conflict
from ackline_core.record import WEBHOOK_TYPE, now
from ackline_core.settings import Settings
from ackline_core.storage import Storage
from ackline_core.store import catalog, job_states, type_states
from ackline_core.store.database import Database
from ackline_core.store.migrate import is_upgrade, migrate
from ackline_core.store.server_settings import read_server_settings


def initialize(settings: Settings, modules: Iterable[str]) -> list[str]:
    """Safe to repeat. Returns the names of the job types."""
    types = registry.load([*settings.imports, *modules])
    topology = Topology(settings.namespace)
    with closing(Database(settings)) as quick:
        # A silent server should fail here, and not after the long timeout that a migration needs.
        quick.call(read_server_settings)
        if quick.call(is_upgrade):
            _check_all_stopped(settings, quick)
    with closing(Database(settings, timeout_s=3600)) as db:
        migrate(db)
        known = db.call(catalog.queues)
        new = [
            queue
            for queue in topology.queues([*types, WEBHOOK_TYPE], settings.retry_delays)
            if queue not in known
        ]

        async def declare() -> None:
            broker = await Connection.connect(settings, "init")
            try:
                await topology.declare(broker, [*known, *new], new)
            finally:
                await broker.aclose()

        asyncio.run(declare())
        schemas = {name: job_type.schema() for name, job_type in types.items()}
        db.transaction(lambda session: catalog.register(session, schemas, new, now()))
        options = {name: job_type.options for name, job_type in types.items()}
        db.transaction(lambda session: type_states.announce(session, options, now()))
    Storage(settings, timeout_s=4).make_bucket()
    return sorted(types)


def _check_all_stopped(settings: Settings, db: Database) -> None:
    """A daemon of an earlier release cannot work with the new tables.

    No new one starts on the old tables, so whoever reads the queues or runs a job is of an earlier release.
    """

    async def count_consumers() -> int:
        broker = await Connection.connect(settings, "init")
        try:
            found = [await broker.inspect(queue) for queue in queues]
        finally:
            await broker.aclose()
        return sum(consumers for _, consumers in filter(None, found))

    queues = db.call(catalog.queues)
    if asyncio.run(count_consumers()) or db.call(
        lambda session: job_states.count_running(session, db.table_prefix)
    ):
        raise Conflict(
            "a worker or a recorder of an earlier release is still running. "
            "Stop them all, and run `ackline init` again."
        )
