"""Says in plain words why a job has not started."""

from collections.abc import Sequence

from ackline.admin.job_types import TypeState
from ackline_core.events import Heartbeat
from ackline_core.messages import TypeOptions
from ackline_core.plurals import counted
from ackline_core.record import Record, WholeGroup

from ..formats import from_now, utc


def why_waiting(job: Record, state: TypeState, workers: Sequence[Heartbeat]) -> list[str]:
    """Return every reason that holds, since mending one would leave the others."""
    takers = [worker for worker in workers if job.type in worker.types]
    found = [gate] if (gate := _gate(job, state.options)) else []
    if state.paused:
        found.append(f"The type {job.type} is paused. Resume it on the overview.")
    if not takers:
        found.append(f"No worker that takes {job.type} jobs has been heard from.")
    if found:
        return found
    if job.status == "retrying":
        return [f"Waiting for attempt {job.attempts + 1}."]
    busy, slots = sum(one.running for one in takers), sum(one.concurrency for one in takers)
    return [f"Waiting for a worker to have room. Busy slots: {busy} of {slots}."]


def _gate(job: Record, options: TypeOptions) -> str | None:
    match job.waiting_for, job.depends_on:
        case "time", _ if job.run_at:
            return f"Waiting until {utc(job.run_at)} ({from_now(job.run_at)})."
        case "jobs", WholeGroup(size=size):
            return f"Waiting for {counted(size, 'job')} of a group to end."
        case "jobs", list(ids):
            return f"Waiting for {counted(len(ids), 'other job')} to end."
        case "turn", _ if job.priority == "low":
            return "Waiting for its turn: jobs of low priority go after the others."
        case "turn", _:
            return "Waiting for its turn: its owner has other jobs ahead of it, and owners share the workers."
        case "limit", _:
            limits = {
                f"{options.max_running} running at once": options.max_running,
                f"{options.max_running_per_owner} running for each owner": options.max_running_per_owner,
                f"starts at {options.rate}": options.rate,
            }
            return f"Waiting for its type's limits: {', '.join(text for text, is_set in limits.items() if is_set)}."
    return None
