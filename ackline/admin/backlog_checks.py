"""The part of `ackline doctor` that says why each type's jobs wait, and what would move them."""

from collections.abc import Iterator, Sequence

from ackline.admin.findings import Finding
from ackline_core.events import Heartbeat
from ackline_core.store.counts import Backlog


def check_backlogs(
    backlogs: Sequence[Backlog], workers: Sequence[Heartbeat], dispatchers: int
) -> Iterator[Finding]:
    for backlog in backlogs:
        yield _state(backlog)
        # Workers of release 0.1 do not list their jobs, and its recorders drop the list.
        old = [beat.worker for beat in workers if backlog.type in beat.types and beat.jobs is None]
        if old and (harm := _harm_of_old_workers(backlog)):
            cause = f"{', '.join(old)}: release 0.1, which {harm}"
            yield Finding(
                "warning", f"old {backlog.type} workers", f"{cause}. Upgrade them and the recorders."
            )
    if not dispatchers and (held := sum(sum(backlog.held.values()) for backlog in backlogs)):
        advice = "Start `ackline recorder`, of release 0.2 or later."
        yield Finding("warning", "held jobs", f"{held} wait in MySQL, and nothing releases them. {advice}")


def _harm_of_old_workers(backlog: Backlog) -> str | None:
    if backlog.options.limited:
        return "does not enforce the type's limits"
    if backlog.paused:
        return "ignores the pause"
    return None


def _state(backlog: Backlog) -> Finding:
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
