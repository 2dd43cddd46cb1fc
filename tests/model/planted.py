"""Bugs to plant on purpose. Each shows only when things happen in some order, and names the promise that it breaks."""

import asyncio
from dataclasses import replace

from ackline.consumer.recorder.results import ResultConsumer
from ackline.consumer.worker.execution import Execution
from ackline.consumer.worker.reporter import Reporter
from ackline_core import moves
from ackline_core.amqp.connection import Connection, Delivery
from ackline_core.store import dependencies, lifecycle, outbox, rows
from tests.support.early_ack import ack_unless_acked

BUGS = {}


def breaks(promise):
    return lambda plant: BUGS.setdefault(plant.__name__, (plant, promise))


@breaks("a delivery was settled twice")
def worker_acks_the_older_copy_and_keeps_it(patch):
    adopt = Execution.adopt
    patch.setattr(
        Execution, "adopt", lambda self, job, subscription, _: adopt(self, job, subscription, self._delivery)
    )


@breaks("a job was lost")
def worker_acks_before_its_result_is_confirmed(patch):
    publish_event = Reporter.publish_event

    async def publish_without_waiting(*args, **news):
        asyncio.get_running_loop().create_task(publish_event(*args, **news))
        await asyncio.sleep(0)  # The result still goes out before the ack.

    patch.setattr(Reporter, "publish_event", publish_without_waiting)


@breaks("a job was lost")
def recorder_acks_before_its_commit(patch):
    commit_then_ack = ResultConsumer.commit_then_ack

    async def ack_then_commit(self, batch):
        for delivery in batch:
            delivery.ack()
        return await commit_then_ack(self, batch)

    patch.setattr(ResultConsumer, "commit_then_ack", ack_then_commit)
    patch.setattr(Delivery, "ack", ack_unless_acked)


@breaks("a job was lost")
def returned_message_counts_as_confirmed(patch):
    patch.setattr(Connection, "_on_return", lambda *_: None)


@breaks("a job was lost")
def dispatcher_marks_a_job_as_sent_when_it_releases_it(patch):
    release = lifecycle.release

    def release_and_mark(session, ids):
        release(session, ids)
        outbox.mark_sent(
            session, [(row.id, row.send_round) for row in rows.select_ids(session, ids).values()]
        )

    patch.setattr(lifecycle, "release", release_and_mark)


@breaks("more than one outcome")
def late_result_replaces_the_outcome(patch):
    patch.setattr(moves, "FINISH", replace(moves.FINISH, origins=moves.UNENDED | {moves.Stage.ENDED}))


@breaks("a held job ran early")
def running_dependency_counts_as_a_success(patch):
    statuses = dependencies.statuses

    def hasty(session, ids):
        return {id: status.replace("running", "success") for id, status in statuses(session, ids).items()}

    patch.setattr(dependencies, "statuses", hasty)
    patch.setattr(dependencies, "still_waiting", lambda session, ids: set())
    patch.setattr(dependencies, "inputs", lambda session, job_id: [])  # The worker would notice.


@breaks("a held job ran early")
def lost_queue_sends_held_jobs_too(patch):
    patch.setattr(outbox, "IN_FLIGHT", "stage IS NOT NULL")
    patch.setattr(moves, "RESEND", replace(moves.RESEND, origins=moves.UNENDED))
